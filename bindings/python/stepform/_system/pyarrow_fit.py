"""From version 26, pyarrow needs NumPy 2 and does not tell pip, which may put it beside NumPy 1."""

import importlib

import numpy as np


def pyarrow_problem() -> str | None:
    """Why the installed pyarrow cannot run beside this NumPy, and the cure."""
    if not np.__version__.startswith("1."):
        return None
    try:
        importlib.import_module("pyarrow")
    except ImportError as error:
        return f"{error}. To keep NumPy {np.__version__}, run: pip install 'pyarrow<26'"
    return None

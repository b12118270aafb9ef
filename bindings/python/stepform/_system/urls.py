"""What a URL must not be taken for, and must not show. host/corpus/urls.hpp has its parts."""

import os
import re
from pathlib import Path

from stepform._core import DataError, is_url, without_secrets

__all__ = ["on_disk", "without_secrets"]


def on_disk(location: str | os.PathLike[str]) -> Path:
    """The path of what is only ever local, such as statistics or an output. A URL is refused."""
    if is_url(text := os.fspath(location)) or re.match(r"(\w+::)*(https?|ftp):/", text):
        raise DataError(f"{without_secrets(text)}: this must be a local path, and not a URL")
    return Path(text).expanduser()

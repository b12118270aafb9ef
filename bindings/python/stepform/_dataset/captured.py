"""What a user's function depends on beside its arguments, so that a cache knows when it changes."""

import functools
import hashlib
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace

import numpy as np

_PLAIN = (type(None), bool, int, float, str, bytes, range, slice, PurePath, np.generic)


def captured(value: object, seen: dict[int, object]) -> object:
    """The code and plain values that `value` reaches outside installed packages, as JSON.

    A function's results on a sample would miss a change that only some episodes show.
    """
    if isinstance(value, _PLAIN):
        return repr(value)
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return [value.shape, value.dtype.str, hashlib.sha256(value.tobytes()).hexdigest()]
    if id(value) in seen and not isinstance(value, tuple):
        return None
    seen[id(value)] = value  # Holding it keeps its id from being used again.
    parts = [captured(part, seen) for part in _parts(value)]
    # A set's order differs from process to process.
    return sorted(parts, key=repr) if isinstance(value, set | frozenset) else parts


def _parts(value: object) -> Iterator[object]:
    if isinstance(value, dict):
        yield from value.items()
    elif isinstance(value, list | tuple | set | frozenset):
        yield from value
    elif isinstance(value, functools.partial):
        yield from (value.func, value.args, value.keywords)
    elif isinstance(value, MethodType):
        yield from (value.__func__, value.__self__)
    elif isinstance(value, CodeType):
        yield from (value.co_code, value.co_consts, value.co_names)
    elif isinstance(value, FunctionType):
        if _is_users(value.__module__):
            yield from (value.__code__, value.__defaults__, value.__kwdefaults__)
            yield from _named_by(value)
    elif isinstance(value, type):
        for kind in value.__mro__:
            if _is_users(kind.__module__):
                yield {n: v for n, v in vars(kind).items() if n == "__call__" or n[:2] != "__"}
    elif _has_settings(value):
        yield from (type(value), _own(value))


def _named_by(function: FunctionType) -> Iterator[object]:
    """Its closure and the globals that it names."""
    names = [*_names_in(function.__code__)]
    values = [function.__globals__.get(name) for name in names]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # It is not bound yet.
            values.append(cell.cell_contents)
    for value in values:
        yield [*map(vars(value).get, names)] if _is_read_by_name(value, names) else value


def _is_read_by_name(value: object, names: list[str]) -> bool:
    """Whether only the named attributes count: a job's settings also hold its rank and its name."""
    if isinstance(value, ModuleType):
        return _is_users(value.__name__)
    if callable(value) or any(hasattr(type(value), n) and n not in _own(value) for n in names):
        return False
    return _has_settings(value) and not _own(value).keys().isdisjoint(names)


def _has_settings(value: object) -> bool:
    return isinstance(value, Namespace | SimpleNamespace) or _is_users(type(value).__module__)


def _own(value: object) -> dict[str, object]:
    return getattr(value, "__dict__", {})


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)


def _is_users(module: str | None) -> bool:
    file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
    is_standard = (module or "").partition(".")[0] in {*sys.stdlib_module_names, "stepform"}
    return not is_standard and not {"site-packages", "dist-packages"} & {*PurePath(file).parts}

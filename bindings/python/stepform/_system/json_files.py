"""JSON within limits, whose errors name the file."""

import itertools
import json
import re
from pathlib import Path
from typing import Any, TypeAlias

from stepform._core import DataError

Json: TypeAlias = Any  # As a file had it: nothing about it is known before it is checked.

# The largest correlation takes half of this.
MAX_BYTES = 4 << 30
# As in C++. Python parses deeper values than it can pickle or write again.
_MAX_DEPTH = 100
_NO_STRUCTURE = bytes(set(range(256)).difference(b'"[]{}'))


def parse_json(text: bytes, name: object) -> Json:
    try:
        return json.loads(text)
    except RecursionError:
        raise DataError(f"{name}: this JSON is nested too deeply") from None
    except ValueError as error:
        raise DataError(f"{name}: this is not valid JSON: {error}") from None


def read_within_limit(path: Path) -> bytes:
    if path.stat().st_size > MAX_BYTES:
        raise DataError(f"{path}: a JSON file may have at most {MAX_BYTES >> 30} GiB")
    return path.read_bytes()


def read_json(path: Path) -> Json:
    text = read_within_limit(path)
    value = parse_json(text, path)
    marks = re.sub(rb"\\.", b"", text).translate(None, _NO_STRUCTURE)
    brackets = b"".join(marks.split(b'"')[::2])  # Those outside strings.
    if _MAX_DEPTH + 1 in itertools.accumulate(1 if mark in b"[{" else -1 for mark in brackets):
        raise DataError(f"{path}: this JSON is nested too deeply")
    return value

"""JSON within limits, whose errors name the file."""

import json
import re
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from stepform._core import DataError

Json: TypeAlias = Any  # As a file had it: nothing about it is known before it is checked.

# The largest correlation takes half of this.
MAX_BYTES = 4 << 30
MAX_DEPTH = 100

_STRING = re.compile(rb'"[^"]*"?')
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_BRACKETS = bytes(set(range(256)).difference(b"[{]}"))


def parse_json(text: bytes, name: object) -> Json:
    unescaped = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    steps = np.frombuffer(_STRING.sub(b"", unescaped).translate(_STEPS, _NOT_BRACKETS), np.int8)
    # Deeper text passes through the limit, long before the sum wraps round.
    if steps.cumsum(dtype=np.int8).max(initial=0) > MAX_DEPTH:
        raise DataError(f"{name}: this is nested more than {MAX_DEPTH} deep")
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise DataError(f"{name}: this is not valid JSON: {error}") from None


def read_within_limit(path: Path) -> bytes:
    if path.stat().st_size > MAX_BYTES:
        raise DataError(f"{path}: a JSON file may have at most {MAX_BYTES >> 30} GiB")
    return path.read_bytes()


def read_json(path: Path) -> Json:
    return parse_json(read_within_limit(path), path)

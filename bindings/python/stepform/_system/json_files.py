"""JSON within limits, whose errors name the file."""

import json
from pathlib import Path
from typing import Any, TypeAlias

from stepform._core import DataError

Json: TypeAlias = Any  # As a file had it: nothing about it is known before it is checked.

# The largest correlation takes half of this.
MAX_BYTES = 4 << 30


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
    return parse_json(read_within_limit(path), path)

"""JSON whose errors name the file."""

import json
from pathlib import Path
from typing import Any

from stepform._core import DataError


def parse_json(text: bytes, name: object) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise DataError(f"{name}: this is not valid JSON: {error}") from None


def read_json(path: Path) -> Any:
    return parse_json(path.read_bytes(), path)

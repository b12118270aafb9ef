"""Statistics files."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from stepform._core import DataError
from stepform._norm_stats import NormStats


def load_stats(path: str | os.PathLike[str]) -> dict[str, NormStats]:
    """Read openpi's `norm_stats.json`, given the file or its folder."""
    file = Path(path)
    if file.is_dir():
        file /= "norm_stats.json"
    try:
        document = json.loads(file.read_bytes())
    except (ValueError, RecursionError) as error:
        raise DataError(f"{file}: this is not valid JSON: {error}") from None
    keys = document.get("norm_stats") if isinstance(document, Mapping) else None
    if not isinstance(keys, Mapping):
        raise DataError(f"{file}: there is no 'norm_stats' object")
    stats = {}
    for key, fields in keys.items():
        try:
            stats[key] = NormStats(**fields)
        except (TypeError, ValueError) as error:
            raise DataError(f"{file}: key '{key}': {error}") from None
    return stats

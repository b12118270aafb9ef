"""openpi's norm_stats.json: statistics by role, with every field."""

from collections.abc import Mapping
from pathlib import Path

from stepform._formats.document import Document, fields_of

FILE = "norm_stats.json"


def updated(file: Path, stats: Mapping[str, object]) -> list[Document]:
    document = Document.to_update(file, "openpi")
    document.keys.update({key: fields_of(value) for key, value in stats.items()})
    return [document]

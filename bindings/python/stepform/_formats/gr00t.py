"""GR00T's meta/stats.json, of single frames by column, and relative_stats.json, by joint group.

GR00T computes again, and overwrites, any entry that lacks the right fingerprint. It trusts any that
has it, so a fingerprint must never outlive the numbers that it was written for.
"""

import hashlib
import json
import warnings
from collections.abc import Mapping
from pathlib import Path

from stepform._formats.document import FINGERPRINTS_KEY, Document, fields_of
from stepform._formats.lerobot import pooled_fields
from stepform._layout import Feature
from stepform._norm_stats import PER_TIMESTAMP
from stepform._options import Options
from stepform._specs.relative_groups import GR00T_FORMS, RelativeGroup
from stepform._system.json_files import read_json

RELATIVE_FILE = "relative_stats.json"
QUANTILES = (0.01, 0.99)
EMBODIMENT = "new_embodiment"


def is_relative_file(path: Path) -> bool:
    return path.name.startswith("relative_stats")


def _fingerprint(facts: Mapping[str, object]) -> str:
    compact = json.dumps(facts, sort_keys=True, separators=(",", ":"))
    return "sha256:" + hashlib.sha256(compact.encode()).hexdigest()


def column_fingerprint(name: str, feature: Feature | None) -> str | None:
    """GR00T summarizes only the columns that info.json declares as floats."""
    if feature is None or "float" not in feature.dtype:
        return None
    return _fingerprint({"feature": name, "dtype": feature.dtype, "shape": feature.shape})


def group_fingerprint(group: RelativeGroup, chunk: Options, embodiment: str) -> str:
    # GR00T's deltas are from a history's last state, so these numbers fit none that ends earlier.
    history = chunk.history if chunk.history[-1:] == [0] else [0]
    return _fingerprint(
        {
            "action_delta_indices": [*chunk.steps],
            "action_key": group.name,
            "embodiment_tag": embodiment,
            "format": GR00T_FORMS[group.rotation] if group.rotation else "DEFAULT",
            "rep": "RELATIVE",
            "state_delta_indices": history,
            "state_key": None if group.state_name == group.name else group.state_name,
            "type": "EEF" if group.rotation else "NON_EEF",
        }
    )


def updated(file: Path, stats: Mapping[str, object]) -> list[Document]:
    """Keys with only per-timestamp fields go to the relative file."""
    documents: dict[Path, Document] = {}
    for key, value in stats.items():
        pooled = pooled_fields(value)
        steps = {
            name.removeprefix(PER_TIMESTAMP): values
            for name, values in fields_of(value).items()
            if name.startswith(PER_TIMESTAMP) and values is not None
        }
        is_relative = is_relative_file(file) or bool(steps and not pooled)
        if is_relative and not steps:
            raise ValueError(f"{file} holds per-timestamp fields, and '{key}' has none")
        target = file.with_name(RELATIVE_FILE) if is_relative > is_relative_file(file) else file
        if target not in documents:
            documents[target] = Document.to_update(target, "gr00t")
        document, fields = documents[target], steps if is_relative else pooled
        # GR00T has no count. One that is there is LeRobot's, which cannot merge without it.
        if getattr(value, "_column", None) is None and "count" not in document.entries.get(key, {}):
            fields.pop("count", None)
        document.replace(key, fields)
        fingerprint = getattr(value, "_fingerprint", None)
        if not is_relative:
            fingerprint = column_fingerprint(key, _declared(file, key)) or fingerprint
        _set_fingerprint(document, key, fingerprint)
    return list(documents.values())


def _declared(file: Path, column: str) -> Feature | None:
    """From the info.json beside `file`, which is the one that GR00T will read."""
    info = file.with_name("info.json")
    try:
        feature = read_json(info)["features"][column]
        return Feature(feature["dtype"], tuple(feature["shape"]))
    except (FileNotFoundError, LookupError, TypeError):
        return None


def _set_fingerprint(document: Document, key: str, fingerprint: str | None) -> None:
    others = {name: text for name, text in document.fingerprints.items() if name != key}
    if fingerprint is not None:
        document.top.pop(FINGERPRINTS_KEY, None)  # So that it stays the last key.
        document.top[FINGERPRINTS_KEY] = others | {key: fingerprint}
    elif key in document.fingerprints:
        document.top[FINGERPRINTS_KEY] = others
        warnings.warn(
            f"{document.file}: it is not known what the new '{key}' was made for, so it has no "
            "fingerprint, and GR00T will compute it again; write_stats records one",
            stacklevel=4,
        )

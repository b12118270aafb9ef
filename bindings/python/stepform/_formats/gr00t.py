"""GR00T's meta/stats.json, of single frames by column, and relative_stats.json, by joint group.

GR00T computes again, and overwrites, any entry that lacks the right fingerprint. It trusts any that
has it, so a fingerprint must never outlive the numbers that it was written for.
"""

import hashlib
import json
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from stepform import _stats
from stepform._arguments import Edge, Format
from stepform._formats import groups, lerobot
from stepform._formats.document import FINGERPRINTS_KEY, Document, FileFormat, fields_of
from stepform._formats.groups import FORMS, RelativeGroup
from stepform._formats.matching import joined
from stepform._layout import Column, Feature, Layout
from stepform._messages import logger, option, refuse, setting
from stepform._options import USUAL_QUANTILES, Options
from stepform._stats import PER_TIMESTAMP, NormStats, RoleStats

RELATIVE_FILE = "relative_stats.json"
# The built-in embodiment whose groups have a `state_key` even where it is their own name.
_DROID = "oxe_droid_relative_eef_relative_joint"


class Gr00t(FileFormat):
    name: Format = "gr00t"
    file_name = lerobot.FILE
    is_by_column = True
    has_groups = True
    edge: Edge = "drop"
    embodiment = "new_embodiment"

    def quantiles(self, file: Path) -> set[float]:
        """A file that LeRobot shares keeps that tool's too."""
        entries = Document.to_update(file, self.name).entries.values()
        kept = {_stats.quantile_of(name) for fields in entries for name in fields}
        return {*USUAL_QUANTILES, *(quantile for quantile in lerobot.QUANTILES if quantile in kept)}

    def check(self, file: Path, options: Options, layout: Layout, reading: Collection[str]) -> None:
        lerobot.check_columns(file, self.name, layout, "prepare" in reading)
        lerobot.check_joints(file, layout, options)
        names = [*reading, "hold_window"] if options.hold_window > 1 else reading
        is_summed = options.summing and options.stride > 1
        names = [*names, *["fps"] * bool(options.fps), *["summed"] * bool(is_summed)]
        if names:
            _refuse_other_values(file, " and ".join(map(option, names)), options)

    def group_keys(
        self,
        options: Options,
        layout: Layout,
        misfits: Callable[[Options], set[int]],
        count: Callable[[Options], NormStats],
        tag: str | None,
    ) -> tuple[Options, dict[str, NormStats]]:
        """Chunks of absolute actions get the keys of every group that could be relative."""
        relative = []
        if options.changes_actions:
            relative = groups.relative_groups(layout, options)
            options = groups.paired_by_groups(options, relative).changed(per_timestamp=True)
        elif options.per_timestamp:
            raise ValueError(
                f"{option('per_timestamp')} needs {option('delta')} in GR00T's format, where only "
                "relative groups have per-timestamp fields"
            )
        elif options.horizon > 1:
            relative = groups.subtractable_groups(layout, options.chunk, misfits)
        if not relative:
            return options, {}
        paired = groups.paired_by_groups(options, relative)
        return options, _by_group(count(paired), relative, paired, tag)

    def updated(self, file: Path, stats: Mapping[str, object]) -> list[Document]:
        """Keys with only per-timestamp fields go to the relative file."""
        documents: dict[Path, Document] = {}
        for key, value in stats.items():
            pooled = lerobot.pooled_fields(value)
            steps = {
                name.removeprefix(PER_TIMESTAMP): values
                for name, values in fields_of(value).items()
                if name.startswith(PER_TIMESTAMP) and values is not None
            }
            is_relative = is_relative_file(file) or bool(steps and not pooled)
            if is_relative and not steps:
                raise ValueError(f"{file} holds per-timestamp fields, and '{key}' has none")
            is_apart = is_relative and not is_relative_file(file)
            target = file.with_name(RELATIVE_FILE) if is_apart else file
            if target not in documents:
                documents[target] = Document.to_update(target, self.name)
            document, fields = documents[target], steps if is_relative else pooled
            # GR00T has no count. One that is there is LeRobot's, which cannot merge without it.
            if getattr(value, "_column", None) is None and "count" not in document.entries.get(
                key, {}
            ):
                fields.pop("count", None)
            document.keys[key] = fields
            fingerprint = getattr(value, "_fingerprint", None)
            if not is_relative:
                # By the info.json beside the file, which is the one that GR00T will read.
                column = lerobot.declared_column(lerobot.dataset_info(file), Column(key, ()))
                fingerprint = column_fingerprint(key, column.feature) or fingerprint
            _set_fingerprint(document, key, fingerprint)
        return list(documents.values())


class Gr00tN16(Gr00t):
    """The same files for N1.6, which fails on fingerprints, and N1.5, which fails on a count."""

    def updated(self, file: Path, stats: Mapping[str, object]) -> list[Document]:
        documents = super().updated(file, stats)
        for document in documents:
            document.top.pop(FINGERPRINTS_KEY, None)
            for fields in document.entries.values():
                fields.pop("count", None)
        return documents


def keys_of_groups(stats: RoleStats, file: Path) -> dict[str, NormStats]:
    """The keys of relative_stats.json for a fitted recipe, if GR00T would count as it did."""
    options, record = stats.record.options, stats.record
    relative = groups.relative_groups(record.layout, options)
    if (paired := groups.paired_by_groups(options, relative)) != options:
        raise ValueError(
            "GR00T subtracts from each group the state group of its name, and this recipe does "
            f"not: fit it with {setting('state_index', paired.state_index)}"
        )
    if options.edge != "drop" and options.horizon > 1:
        _refuse_other_values(file, f"{setting('edge', options.edge)} for drop", options)
    # The parts' own fields, and not those that a model gets, whose quantiles may be min and max.
    actions = joined(stats.origin.parts["actions"], Options())
    return _by_group(actions, relative, options, record.embodiment)


def _by_group(
    actions: NormStats, relative: Sequence[RelativeGroup], chunk: Options, tag: str | None
) -> dict[str, NormStats]:
    stats = {}
    for group in relative:
        stats[group.name] = _stats.of_dimensions(_stats.only_per_timestamp(actions), group.actions)
        stats[group.name]._fingerprint = _group_fingerprint(group, chunk, tag)
    return stats


def _refuse_other_values(file: Path, cause: str, options: Options) -> None:
    problem = (
        f"{file}: GR00T trusts this file, and trains on every frame as it is stored, but these "
        f"statistics are made with {cause}: leave that out, or use the openpi format"
    )
    refuse("trainer_file", problem, options.accept)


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


def _group_fingerprint(group: RelativeGroup, chunk: Options, embodiment: str | None) -> str:
    # GR00T's deltas are from a history's last state, so these numbers fit none that ends earlier.
    history = chunk.history if chunk.history[-1:] == [0] else [0]
    has_state_key = group.state_name != group.name or embodiment == _DROID
    return _fingerprint(
        {
            "action_delta_indices": [*chunk.steps],
            "action_key": group.name,
            "embodiment_tag": embodiment,
            "format": FORMS[group.rotation] if group.rotation else "DEFAULT",
            "rep": "RELATIVE",
            "state_delta_indices": history,
            "state_key": group.state_name if has_state_key else None,
            "type": "EEF" if group.rotation else "NON_EEF",
        }
    )


def _set_fingerprint(document: Document, key: str, fingerprint: str | None) -> None:
    others = {name: text for name, text in document.fingerprints.items() if name != key}
    if fingerprint is not None:
        document.top.pop(FINGERPRINTS_KEY, None)  # So that it stays the last key.
        document.top[FINGERPRINTS_KEY] = others | {key: fingerprint}
    elif key in document.fingerprints:
        document.top[FINGERPRINTS_KEY] = others
        logger.info(
            "%s: it is not known what the new '%s' was made for, so it has no fingerprint, and "
            "GR00T will compute it again",
            document.file,
            key,
        )

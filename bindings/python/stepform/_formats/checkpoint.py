"""What a trained policy's files say. This also reads the simplest: OpenVLA's, and flat ones."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from stepform import _stats
from stepform._arguments import CONVENTIONS, FUNCTIONS, MODES, ROLES, Format
from stepform._core import DataError
from stepform._formats.document import stats_in
from stepform._formats.matching import recorded
from stepform._layout import Layout
from stepform._messages import option, printable
from stepform._options import Options
from stepform._record import UNKNOWN_FUNCTION, Record
from stepform._stats import NormStats, Origin, StatsByKey
from stepform._system.json_files import Json

OPENVLA_FILE = "dataset_statistics.json"


@dataclass(frozen=True)
class Checkpoint:
    """A policy's statistics, with the options that its files state, imply and leave open."""

    file: Path
    stats: Mapping[str, NormStats]
    said: Mapping[str, object]  # The options that the files state.
    usual: Mapping[str, object] = field(default_factory=dict)  # Those that hold unless told.
    unsaid: Mapping[str, str] = field(default_factory=dict)  # Those to ask for, each with a hint.
    layout: Layout = field(default_factory=Layout)
    role_keys: Mapping[str, str] = field(default_factory=dict)  # Where there is no layout.
    format: Format = "openpi"
    embodiment: str | None = None

    def as_stats(self, given: Mapping[str, object], *, to_use: bool) -> StatsByKey:
        """With a record, if all is known. `to_use` refuses those of which something is unsaid."""
        name = printable(self.file)
        missing = [f"{option(o)} ({hint})" for o, hint in self.unsaid.items() if o not in given]
        if missing and to_use:
            raise DataError(
                f"{name}: nothing here says how the policy used these statistics: give "
                + "; ".join(missing)
            )
        decided = {**self.usual, **given, **self.said}
        chunk = Options.of(decided).chunk
        lacks_state = bool(self.role_keys) and "state" not in self.role_keys
        is_sized = not (lacks_state and (chunk.delta_names or chunk.needs_state))
        if not is_sized:  # The data's state is subtracted, and is not normalized.
            decided |= {"state": given.get("state"), "state_mode": "identity"}
        record = self._record(Options.of(decided)) if is_sized and not missing else None
        origin = Origin(
            str(self.file), self.format, record, decided, True, role_keys=self.role_keys
        )
        return recorded(self.stats, origin)

    def _record(self, options: Options) -> Record:
        if self.layout.actions:
            chunk = self.layout.with_flags(options.chunk, prepared=False)
            options = options.with_chunk(chunk).changed(**vars(self.layout.names))
            widths = chunk.model_widths(*(self.layout.width(role) for role in ROLES))
        else:
            widths = {"state": 0} | {
                r: _stats.width_of(self.stats[k]) for r, k in self.role_keys.items()
            }
            widths = options.model_widths(widths["actions"] - options.added_width, widths["state"])
            options = options.changed(actions=None)
        unknown = dict.fromkeys(FUNCTIONS, UNKNOWN_FUNCTION)
        tag = self.embodiment if self.format == "gr00t" else None
        return Record(options, self.layout, widths, 0, unknown, self.format, tag, is_of_frames=True)


def checked_stats(file: Path, key: str, fields: Mapping[str, Json], prefix: str = "") -> NormStats:
    stats, fault = stats_in(fields, prefix)
    if not _stats.arrays_of(stats):
        raise DataError(f"{file}: key '{key}': {fault or 'it has no mean, std or the like'}")
    return stats


def chosen(file: Path, names: Collection[str], kind: str, embodiment: str | None) -> str:
    """`kind` is what the tool calls them."""
    if embodiment is None and len(names) == 1:
        return next(iter(names))
    if embodiment is None or embodiment not in names:
        problem = f"several {kind}s" if embodiment is None else f"no {kind} '{embodiment}'"
        raise DataError(
            f"{file} has {problem}: choose with {option('embodiment')} among {', '.join(names)}"
        )
    return embodiment


def is_openvla(top: Json) -> bool:
    """Whether each key is a dataset's, with its "action" and maybe its "proprio"."""

    def is_dataset(entry: Json) -> bool:
        action = entry.get("action") if isinstance(entry, dict) else None
        return isinstance(action, dict) and any(
            _stats.is_statistic(name) and isinstance(value, list) for name, value in action.items()
        )

    return isinstance(top, dict) and bool(top) and all(map(is_dataset, top.values()))


def read_openvla(file: Path, top: Json, embodiment: str | None) -> Checkpoint:
    name = chosen(file, top, "dataset", embodiment)
    stats = {
        key: checked_stats(file, f"{name}/{key}", fields)
        for key, fields in top[name].items()
        if isinstance(fields, dict)
    }
    # A policy that takes no state has zeros there, of the actions' width.
    has_state = "proprio" in stats and any(
        v.any() for v in _stats.arrays_of(stats["proprio"]).values()
    )
    return Checkpoint(
        file,
        stats,
        said={"convention": "openvla", "mask": _stats.own_mask(stats["action"])},
        usual={"mode": "quantile", "state": None if has_state else ()},
        role_keys={"actions": "action"} | ({"state": "proprio"} if has_state else {}),
        embodiment=name,
    )


def is_flat(top: Json) -> bool:
    """Whether the actions' fields lie at the top, under no key."""
    return (
        isinstance(top, dict)
        and any(
            _stats.is_statistic(name) and isinstance(value, list) for name, value in top.items()
        )
        and not any(isinstance(v, dict) and any(map(_stats.is_statistic, v)) for v in top.values())
    )


def read_flat(file: Path, top: Json) -> Checkpoint:
    stats = checked_stats(file, "actions", top)
    mask = _stats.own_mask(stats)
    return Checkpoint(
        file,
        {"actions": stats},
        said={} if mask is None else {"mask": mask},
        usual={"state": ()},
        unsaid={"mode": ", ".join(MODES), "convention": ", ".join(CONVENTIONS)},
        role_keys={"actions": "actions"},
    )

"""What a trained policy's files say. This also reads those that have their statistics by role."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from stepform import _stats
from stepform._arguments import CONVENTIONS, FUNCTIONS, MODES, ROLES, Format
from stepform._core import DataError
from stepform._formats.document import OPENPI_KEY, stats_in, with_usual_names
from stepform._formats.matching import recorded
from stepform._layout import Layout
from stepform._messages import option, printable
from stepform._options import Options
from stepform._record import UNKNOWN_FUNCTION, Record
from stepform._stats import NormStats, Origin, StatsByKey
from stepform._system.json_files import Json

# What to ask for where a file does not say how its trainer scales.
SCALING_HINTS = {"mode": ", ".join(MODES), "convention": ", ".join(CONVENTIONS)}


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
                f"{name}: there is no recipe here, and nothing says how the policy used these "
                f"statistics: give {'; '.join(missing)}. {option('for', 'policy')} sets those that "
                "a trainer's preset has"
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
    stats, fault = stats_in(with_usual_names(fields), prefix)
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


def _has_fields(entry: Json) -> bool:
    fields = with_usual_names(entry) if isinstance(entry, dict) else {}
    return any(_stats.is_statistic(name) and isinstance(v, list) for name, v in fields.items())


def is_openvla(top: Json) -> bool:
    """Whether each key is a dataset's, with its "action". A config.json has them under one key."""
    datasets = top.get(OPENPI_KEY, top) if isinstance(top, dict) else None
    entries = datasets.values() if isinstance(datasets, dict) and datasets else [None]
    return all(isinstance(entry, dict) and _has_fields(entry.get("action")) for entry in entries)


def read_openvla(file: Path, top: Json, embodiment: str | None) -> Checkpoint:
    datasets = top.get(OPENPI_KEY, top)
    name = chosen(file, datasets, "dataset", embodiment)
    entries = {key: fields for key, fields in datasets[name].items() if isinstance(fields, dict)}
    stats = {key: checked_stats(file, f"{name}/{key}", fields) for key, fields in entries.items()}
    roles = {"actions": "action"}
    for key in stats.keys() & {"proprio", "state"}:
        # A policy that takes no state has zeros there, of the actions' width.
        if any(values.any() for values in _stats.arrays_of(stats[key]).values()):
            roles["state"] = key
    mask = _stats.own_mask(stats["action"])
    usual = {"mode": "quantile", "convention": "openvla", "state": None if "state" in roles else ()}
    # Others write this file too, and scale otherwise: starVLA has a "state", Octo has "p01", and
    # OpenVLA-OFT has a mask for joints, which leaves no gripper out.
    is_foreign = "state" in entries or "q01" not in entries["action"] or all(mask or [False])
    unsaid = SCALING_HINTS if is_foreign else {}
    return Checkpoint(file, stats, {"mask": mask}, usual, unsaid, role_keys=roles, embodiment=name)


def is_flat(top: Json) -> bool:
    """Whether the actions' fields lie at the top, under no key."""
    return _has_fields(top) and not any(map(_has_fields, top.values()))


def read_flat(file: Path, top: Json) -> Checkpoint:
    stats = {"actions": checked_stats(file, "actions", top)}
    said = {"mask": mask} if (mask := _stats.own_mask(stats["actions"])) else {}
    roles = {"actions": "actions"}
    return Checkpoint(file, stats, said, {"state": ()}, SCALING_HINTS, role_keys=roles)


def of_openpi(file: Path, stats: StatsByKey) -> Checkpoint:
    """openpi's own file says nothing of the config that it was made for."""
    unsaid = {
        "mode": "mean_std for pi0, and else quantile",
        "horizon": "the model's action_horizon",
        "delta": "the mask of the config's DeltaActions, if any",
    }
    if _stats.steps_of(stats["actions"]):
        unsaid["per_timestamp"] = "whether each step has its own fields"
    usual = {} if "state" in stats else {"state": ()}
    return Checkpoint(file, stats, {}, usual, unsaid, role_keys=stats.origin.role_keys)

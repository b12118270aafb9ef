"""What a trained policy's files say, whichever tool wrote them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from stepform._arguments import FUNCTIONS, ROLES, Format
from stepform._core import DataError
from stepform._formats.document import stats_in
from stepform._formats.matching import recorded
from stepform._layout import Layout
from stepform._messages import option, printable
from stepform._options import Options
from stepform._record import UNKNOWN_FUNCTION, Record
from stepform._stats import NormStats, Origin, StatsByKey, arrays_of, width_of
from stepform._system.json_files import Json


@dataclass(frozen=True)
class Checkpoint:
    """A reader gets the user's options too, since the columns may be among what only they say."""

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

    def _record(self, job: Options) -> Record:
        if self.layout.actions:
            chunk = self.layout.with_flags(job.chunk, prepared=False)
            job = job.with_chunk(chunk).changed(**vars(self.layout.names))
            widths = chunk.model_widths(*(self.layout.width(role) for role in ROLES))
        else:
            widths = {"state": 0} | {r: width_of(self.stats[k]) for r, k in self.role_keys.items()}
            job.model_widths(widths["actions"] - job.added_width, widths["state"])
            job = job.changed(actions=None)
        unknown = dict.fromkeys(FUNCTIONS, UNKNOWN_FUNCTION)
        tag = self.embodiment if self.format == "gr00t" else None
        return Record(job, self.layout, widths, 0, unknown, self.format, tag, is_of_frames=True)


def checked_stats(file: Path, key: str, fields: Mapping[str, Json], prefix: str = "") -> NormStats:
    stats, fault = stats_in(fields, prefix)
    if not arrays_of(stats):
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


def steps_as_options(steps: list[int]) -> dict[str, object]:
    """The chunk whose steps lie at these distances from its frame."""
    stride = steps[1] - steps[0] if len(steps) > 1 else 1
    if steps[0] > 0 or stride < 1 or steps != list(range(steps[0], steps[-1] + 1, stride)):
        raise ValueError(f"a chunk's steps must be even, and start at 0 or before, unlike {steps}")
    return {"horizon": len(steps), "first_step": steps[0], "stride": stride}

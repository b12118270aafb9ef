"""What a run knows of a mixture: its sources, which must agree, as one."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from stepform._core import DataError
from stepform._dataset.doubts import Doubts
from stepform._dataset.identity import Identity, of_source
from stepform._dataset.layout import Metadata
from stepform._dataset.mixture import Mixture
from stepform._dataset.source import Source, warn_of_left_out_column
from stepform._episodes import Episodes
from stepform._layout import Column, Layout
from stepform._messages import arising_in, option
from stepform._options import Options
from stepform._record import MixtureRecord
from stepform.corpus import LeRobotCorpus, Summary


@dataclass(frozen=True)
class Member:
    """A source whose weight is not 0."""

    name: str
    share: float
    data: Episodes | Source


class Mixed:
    def __init__(
        self,
        mixture: Mixture,
        opened: Callable[[object, Summary, Doubts], Episodes | Source],
        summary: Summary,
    ) -> None:
        self._record = mixture._record
        self.summary = summary
        self.doubts = Doubts()
        self.members: list[Member] = []
        for source, name, share in zip(
            mixture.sources, mixture._names, mixture._shares, strict=True
        ):
            if share > 0:
                with arising_in(name):
                    self.members.append(Member(name, share, opened(source, Summary(), self.doubts)))

    def _datasets(self) -> Iterator[tuple[str, Source]]:
        return ((m.name, m.data) for m in self.members if isinstance(m.data, Source))

    @cached_property
    def layouts(self) -> dict[str, Layout]:
        """By name, of the sources that are not arrays."""
        layouts, widths, corpora = {}, {}, []
        for member in self.members:
            if isinstance(member.data, Episodes):
                widths[member.name] = member.data._widths
                continue
            with arising_in(member.name):
                layout = layouts[member.name] = member.data.named_layout
            corpora += member.data.sources.corpora[:1]  # It has compared its own.
            if member.data.reading.prepare is None:  # Else the first pass tells.
                widths[member.name] = [layout.width("actions"), layout.width("state")]
        _check_widths(widths)
        if layouts:
            Metadata(corpora).warn_of_disagreements(next(iter(layouts.values())))
        return layouts

    @property
    def layout(self) -> Layout:
        return next(iter(self.layouts.values()), Layout())

    @property
    def record(self) -> MixtureRecord:
        columns = tuple(dict.fromkeys(layout.names for layout in self.layouts.values()))
        return dataclasses.replace(self._record, columns=columns if len(columns) > 1 else ())

    def settled(self, settle: Callable[[Layout], Options]) -> Options:
        """The job that `settle` makes of every source. Columns that differ stay unnamed."""
        jobs = {}
        for name, layout in self.layouts.items():
            with arising_in(name):
                jobs[name] = settle(layout)
        if not jobs:
            return settle(Layout())
        (first_name, first), *others = jobs.items()
        columns = dict(vars(first.columns))
        for name, job in others:
            if job.pairs != first.chunk.pairs:
                raise DataError(
                    f"{name}: the names in {option('delta')} are of other dimensions than in "
                    f"{first_name}, and the sources are pooled by position: reorder them with "
                    f"{option('prepare')}, and give the dimensions by number"
                )
            columns |= {
                role: None for role, own in vars(job.columns).items() if own != columns[role]
            }
        return first.changed(**columns)

    def identity(self) -> Identity | None:
        """None unless each source has one."""
        own = [found for _, data in self._datasets() if (found := of_source(data))]
        if len(own) < len(self.members):
            return None
        numbers = [number for number, share in enumerate(self._record.shares) if share > 0]
        columns = [found.options["columns"] for found in own]
        return Identity(
            own[0].options | {"columns": columns, "weights": self._record.shares},
            {
                f"source {number}'s {unit}": facts
                for number, found in zip(numbers, own, strict=True)
                for unit, facts in found.units.items()
            },
        )

    def count(self) -> None:
        """Adds up what the sources have read."""
        summaries = [data.summary for _, data in self._datasets()]
        self.summary.skipped = {k: v for own in summaries for k, v in own.skipped.items()}
        for name in vars(self.summary).keys() - {"skipped"}:
            setattr(self.summary, name, sum(getattr(own, name) for own in summaries))
        self.summary.frames += sum(
            m.data.num_frames for m in self.members if isinstance(m.data, Episodes)
        )

    def side_columns(self) -> tuple[Column, ...]:
        """Those that every source has, in one shape."""
        found = {member.name: dict[str, Column]() for member in self.members}
        for name, data in self._datasets():
            with arising_in(name):
                found[name] = {column.name: column for column in data.side_columns()}
        kept = []
        for key in dict.fromkeys(key for own in found.values() for key in own):
            column = next(own[key] for own in found.values() if key in own)
            unlike = [
                n for n, own in found.items() if key not in own or own[key].shape != column.shape
            ]
            if unlike:
                fault = f"{unlike[0]} has no such column of shape {list(column.shape)}"
                warn_of_left_out_column(key, fault)
            else:
                kept.append(column)
        return tuple(kept)

    def of_columns(self, columns: Sequence[Column]) -> "Mixed":
        """As a Source's, with some of the `side_columns`."""
        other = copy.copy(self)
        other.members = [
            dataclasses.replace(member, data=data.of_columns(columns))
            for member, (_, data) in zip(self.members, self._datasets(), strict=True)
        ]
        other.layouts = {name: data.layout for name, data in other._datasets()}
        return other

    def owner_of(self, folder: Path) -> str | None:
        """The source that has this as its own meta folder."""
        for name, data in self._datasets():
            for corpus in data.sources.corpora:
                root = corpus._folder if isinstance(corpus, LeRobotCorpus) else None
                if root is not None and (root / "meta").resolve() == folder.resolve():
                    return name
        return None


def _check_widths(widths: dict[str, list[int]]) -> None:
    def describe(name: str) -> str:
        actions, state = widths[name]
        return f"actions of width {actions} and " + (
            f"a state of width {state}" if state else "no state"
        )

    first = next(iter(widths), "")
    for name in widths:
        if widths[name] != widths[first]:
            raise DataError(
                f"{name} has {describe(name)}, but {first} has {describe(first)}. A mixture pools "
                f"its sources dimension by dimension: make them agree with {option('prepare')}, "
                f"{option('actions')} or {option('state')}, or give each its own statistics"
            )

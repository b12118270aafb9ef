"""How statistics were made. It travels with them, as plain values: a stored format."""

import dataclasses
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from stepform._arguments import FORMATS, FUNCTIONS, ROLES, Format, check_choice, integer, shares
from stepform._layout import Column, Feature, Group, Layout
from stepform._options import OPTION_NAMES, ColumnSpec, Options

VERSION = 1
UNKNOWN_FUNCTION = ""
MASK = "a mask"  # In place of the name of `starts`. Any function may have made it.
# Stored recipes of joint groups may have this as their `prepare`, with or without a trainer's own.
_PICKING = "stepform._reading.groups:Picking"
# Every record has these. An option that is added later has its default where a record lacks it.
_FIRST_OPTIONS = (
    *("actions", "state", "horizon", "first_step", "hold_window", "delta", "state_index", "edge"),
    *("mode", "convention", "per_timestamp", "quantiles", "clip", "min_spread", "pad_to"),
)


class NewerRecordError(ValueError):
    pass


@dataclass(frozen=True)
class MixtureRecord:
    sources: tuple[str, ...]  # What they were called. Nothing is ever read by these names.
    weights: tuple[float, ...]
    columns: tuple[ColumnSpec, ...] = ()  # Those of its sources, where they are not all the same.

    @property
    def shares(self) -> tuple[float, ...]:
        return shares(self.weights, self.sources)

    @property
    def places(self) -> list[str]:
        """The sources, alike however a shell completed their paths."""
        return [*map(os.path.normpath, self.sources)]

    def weighs_as(self, other: "MixtureRecord") -> bool:
        """Sources are paired by name where that is possible, and else in their order."""
        mine, theirs = (dict(zip(m.places, m.shares, strict=True)) for m in (self, other))
        if mine.keys() == theirs.keys() and len(mine) == len(self.sources) == len(other.sources):
            return all(math.isclose(share, theirs[name]) for name, share in mine.items())
        then, now = ([*filter(None, m.shares)] for m in (self, other))
        return len(then) == len(now) and all(map(math.isclose, then, now))

    def to_plain(self) -> dict[str, object]:
        columns = {"columns": [*map(vars, self.columns)]} if self.columns else {}
        return {"sources": self.sources, "weights": self.weights, **columns}

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> "MixtureRecord":
        sources = tuple(map(str, plain["sources"]))
        shares(plain["weights"], sources)
        columns = tuple(ColumnSpec(**own) for own in plain.get("columns", ()))
        return cls(sources, tuple(map(float, plain["weights"])), columns)


@dataclass(frozen=True)
class Record:
    job: Options
    layout: Layout
    widths: Mapping[str, int]  # The statistics', by role. The state's is 0 where there is none.
    frames: int = 0  # Those that start a chunk. 0 if that is not known.
    functions: Mapping[str, str] = field(default_factory=dict)  # The names of those that ran.
    format: Format = "openpi"  # Of the file that it was recorded with.
    embodiment: str | None = None  # The tag in GR00T's fingerprints.
    mixture: MixtureRecord | None = None
    is_of_frames: bool = False  # Whether absolute actions were counted singly, whatever the chunk.
    # What `prepare` and `starts` give on made-up episodes, where that is known.
    function_outputs: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    prepare_changes_values: bool = False  # Not if it only drops frames, or if that is not known.

    @property
    def model_layout(self) -> Layout:
        return self.layout.for_model(self.job.chunk)

    def keyed_layout(self, layout: Layout) -> Layout:
        """That which names the keys for this data. A mixture's sources all take the first's."""
        if self.mixture and layout.names in (self.layout.names, *self.mixture.columns):
            return self.layout
        return layout

    def to_plain(self) -> dict[str, object]:
        return {
            "version": VERSION,
            "format": self.format,
            "embodiment": self.embodiment,
            "options": self.job.to_plain(),
            "prepare": None,
            **self.functions,
            **({"function_outputs": dict(self.function_outputs)} if self.function_outputs else {}),
            **({"prepare_changes_values": True} if self.prepare_changes_values else {}),
            **({"mixture": self.mixture.to_plain()} if self.mixture else {}),
            "widths": dict(self.widths),
            "frames": self.frames,
            "layout": dataclasses.asdict(self.layout),
        } | ({"is_of_frames": True} if self.is_of_frames else {})

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> "Record":
        """Raises ValueError, TypeError or LookupError for what `to_plain` did not write."""
        if integer(plain["version"], "version") > VERSION:
            raise NewerRecordError(f"it is of version {plain['version']}")
        if unknown := set(plain["options"]).difference(OPTION_NAMES):
            raise NewerRecordError(f"it has the option '{min(unknown)}'")
        if missing := [name for name in _FIRST_OPTIONS if name not in plain["options"]]:
            raise KeyError(missing[0])
        check_choice(plain["format"], "format", FORMATS)
        plain = {"starts": None, **plain}  # It is recorded only where there is one.
        functions = {name: plain[name] for name in FUNCTIONS if plain[name] is not None}
        if plain["prepare"] == _PICKING:
            functions["prepare"] = UNKNOWN_FUNCTION
        for name in (*functions, "embodiment"):
            if not isinstance(plain[name], str | None):
                raise TypeError(f"{name} must be text, not {plain[name]!r}")
        layout = plain["layout"]
        columns = {role: tuple(_column(**c) for c in layout[role]) for role in ROLES}
        return cls(
            Options.of(plain["options"]),
            Layout(
                columns["actions"],
                columns["state"],
                tuple(layout["available"]),
                tuple(Group(**group) for group in layout["groups"]),
                layout["groups_problem"],
                layout.get("fps"),
                tuple(layout.get("pooled_fps", ())),
            ),
            {role: integer(plain["widths"][role], "a width") for role in ROLES},
            integer(plain["frames"], "frames"),
            functions,
            plain["format"],
            plain["embodiment"],
            MixtureRecord.from_plain(plain["mixture"]) if "mixture" in plain else None,
            bool(plain.get("is_of_frames")),
            {f: tuple(map(float, v)) for f, v in dict(plain.get("function_outputs", {})).items()},
            bool(plain.get("prepare_changes_values")),
        )


def _column(
    name: str, shape: list[int], dimension_names: list[str], feature: Mapping[str, Any] | None
) -> Column:
    declared = None if feature is None else Feature(feature["dtype"], tuple(feature["shape"]))
    return Column(name, tuple(shape), tuple(dimension_names), declared)

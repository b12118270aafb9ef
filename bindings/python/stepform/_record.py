"""How statistics were made. It travels with them, as plain values: a stored format."""

import dataclasses
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from stepform import _core
from stepform._arguments import FORMATS, FUNCTIONS, ROLES, Format, Role, check_choice, shares
from stepform._core import DataError
from stepform._layout import Column, Feature, Group, Layout
from stepform._options import ColumnSpec, Options
from stepform._system.urls import without_secrets

UNKNOWN_FUNCTION = ""
MASK = "a mask"  # In place of the name of `starts`. Any function may have made it.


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
        sources = tuple(without_secrets(str(source)) for source in plain["sources"])
        shares(plain["weights"], sources)
        columns = tuple(ColumnSpec(**own) for own in plain.get("columns", ()))
        return cls(sources, tuple(map(float, plain["weights"])), columns)


@dataclass(frozen=True)
class Record:
    """The options, the data and the functions that statistics were made with."""

    options: Options
    layout: Layout
    widths: Mapping[str, int]  # The statistics', by role. The state's is 0 where there is none.
    frames: int = 0  # Those that start a chunk. 0 if that is not known.
    functions: Mapping[str, str] = field(default_factory=dict)  # The names of those that ran.
    format: Format = "openpi"  # Of the file that it was recorded with.
    embodiment: str | None = None  # The tag in a file's fingerprints.
    mixture: MixtureRecord | None = None
    is_of_frames: bool = False  # Whether absolute actions were counted singly, whatever the chunk.
    # What `prepare` and `starts` give on made-up episodes, where that is known.
    function_outputs: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    prepare_changes_values: bool = False  # Not if it only drops frames, or if that is not known.
    prepare_changes_rate: bool = False  # As where it keeps every third frame.
    version: int = _core.RECIPE_VERSION  # Of the file or pickle that it was read from.

    @property
    def fps(self) -> float | None:
        """The rate of a chunk's frames, if that is known."""
        return None if self.prepare_changes_rate else self.options.fps or self.layout.fps

    @property
    def model_layout(self) -> Layout:
        return self.layout.for_model(self.options.chunk)

    def keyed_layout(self, layout: Layout) -> Layout:
        """The layout whose columns name the keys for some data: in a mixture, the first's."""
        if self.mixture and layout.names in (self.layout.names, *self.mixture.columns):
            return self.layout
        return layout

    def names(self, role: Role) -> tuple[str, ...] | None:
        """Of the role's stored dimensions, if each has one. A scalar's is its column's."""
        columns = self.layout.columns(role)
        names = [name for column in columns for name in column.dimension_names or [column.name]]
        return tuple(names) if 0 < len(names) == self.layout.width(role) else None

    def to_plain(self) -> dict[str, object]:
        """The fields of a recipe's file."""
        fields = {
            "version": _core.RECIPE_VERSION,
            "options": self.options.to_plain(),
            "widths": dict(self.widths),
            "frames": self.frames,
            "fps": self.fps,
            "action_names": self.names("actions"),
            "state_names": self.names("state"),
            "prepare_changes_values": self.prepare_changes_values,
            "format": self.format,
            "embodiment": self.embodiment,
            **dict.fromkeys(FUNCTIONS),
            **self.functions,
            "function_outputs": dict(self.function_outputs),
            "mixture": self.mixture and self.mixture.to_plain(),
            "is_of_frames": self.is_of_frames,
            "layout": dataclasses.asdict(self.layout),
        }
        return _core.Recipe(fields).fields()

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> "Record":
        """Use it inside `reading_recipe`, which words what it raises."""
        _core.Recipe(dict(plain))  # It checks the version and the fields that serving needs.
        check_choice(plain["format"], "format", FORMATS)
        functions = {name: plain[name] for name in FUNCTIONS if plain[name] is not None}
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
                bool(layout.get("fps_is_measured")),
            ),
            {role: plain["widths"][role] for role in ROLES},
            plain["frames"],
            functions,
            plain["format"],
            plain["embodiment"],
            plain["mixture"] and MixtureRecord.from_plain(plain["mixture"]),
            bool(plain["is_of_frames"]),
            {f: tuple(map(float, v)) for f, v in dict(plain["function_outputs"]).items()},
            bool(plain["prepare_changes_values"]),
            prepare_changes_rate=plain.get("fps") is None and layout.get("fps") is not None,
        )


@contextmanager
def reading_recipe(name: object, kind: type[DataError] = DataError) -> Iterator[None]:
    """Turns whatever plain values raise, as they are read, into a refusal that names the recipe."""
    try:
        yield
    except DataError as error:
        raise kind(f"{name}: {str(error).removeprefix(f'{name}: ')}") from None
    except LookupError as error:
        raise kind(f"{name}: this recipe is damaged: it lacks {error}") from None
    except (ValueError, TypeError, AttributeError) as error:
        raise kind(f"{name}: this recipe is damaged: {error}") from None


def _column(
    name: str, shape: list[int], dimension_names: list[str], feature: Mapping[str, Any] | None
) -> Column:
    declared = None if feature is None else Feature(feature["dtype"], tuple(feature["shape"]))
    return Column(name, tuple(shape), tuple(dimension_names), declared)

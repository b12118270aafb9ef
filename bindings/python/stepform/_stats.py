"""Statistics: of one key, of a whole file, and of a recipe."""

from collections.abc import Callable, Collection, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NoReturn, TypeAlias

import numpy as np
from typing_extensions import Self

from stepform import _core
from stepform._arguments import ROLES, Floats, Format, Role, integers, small_array
from stepform._core import Layout
from stepform._core import refuse_misuse as refuse_misuse
from stepform._messages import printable
from stepform._options import CHUNK_OPTIONS, Options
from stepform._record import Record
from stepform._system.json_files import Json

# Each role, and the name that its column has in LeRobot.
LEROBOT_NAMES = {"actions": _core.ACTION_COLUMNS[0], "state": _core.STATE_COLUMNS[0]}
_OTHER_NAME = LEROBOT_NAMES | {column: role for role, column in LEROBOT_NAMES.items()}
PER_TIMESTAMP = "per_timestamp_"
_FROZEN = "a recipe's statistics cannot be changed: give others, or a deep copy, to `with_stats`"
# What a key remembers of where it came from, even once it is taken out of its file or its recipe.
_MEMORIES = ("_chunk", "_column", "_is_stored", "_joints", "_rate", "_state")

Counts: TypeAlias = Literal["chunks", "frames"]


def is_statistic(name: str) -> bool:
    return name.isascii() and _core.is_statistic(name)  # A file's names may be any text.


def quantile_of(name: str) -> float | None:
    """0.01 for "q01", and None for a field that is no quantile."""
    is_quantile = name.startswith("q") and is_statistic(name)
    return float(name[1:].replace("_", ".") + "e-2") if is_quantile else None


def _as_array(name: str, value: object) -> Floats:
    try:
        array = small_array(value)
    except ValueError:
        raise ValueError(f"{name} has rows of different lengths") from None
    if array.dtype.kind not in "biuf" and array.dtype.name != "bfloat16":
        raise ValueError(f"{name} must hold only numbers")
    numbers = array.astype(np.float64)
    is_count = name.endswith("count") and (abs(numbers) < 2**63).all() and not (numbers % 1).any()
    return array.astype(np.int64) if is_count else numbers


def _held(name: str, value: object) -> object:
    return _as_array(name, value) if value is not None and is_statistic(name) else value


class NormStats:
    """Statistics as attributes: `mean`, `std`, `min`, `max`, `count`, quantiles such as `q01`, and
    `per_timestamp_mean` and so on.

    They are held as float64 arrays, and one that is absent reads as None. Fields with any other
    name are kept as they are given. `vars(stats)` lists all that are there.
    """

    __slots__ = ("__dict__", *_MEMORIES, "_fingerprint")
    _chunk: dict[str, object] | None  # The options of the chunk that they were made for, if known.
    _column: str | None  # Their key in a file that is keyed by column, if they come from one.
    _fingerprint: str | None  # And that key's fingerprint there.
    _joints: (
        tuple["_core._Joints", str | None] | None
    )  # The stored ones, and the name of `prepare`.
    _is_stored: bool | None  # Whether they were read from a file.
    _rate: tuple[float, bool] | None  # The fps of the actions' data, and whether it was measured.
    _state: dict[str, Floats] | None  # The mean and std of the state that lay beside the actions.

    def __init__(self, /, **fields: object) -> None:
        # Not through setattr: a file's fields may have any name, "__class__" too.
        vars(self).update({name: _held(name, value) for name, value in fields.items()})

    def __setattr__(self, name: str, value: object) -> None:
        old = vars(self).get(name) if is_statistic(name) else None
        if isinstance(old, np.ndarray) and not old.flags.writeable:
            raise TypeError(_FROZEN)
        super().__setattr__(name, _held(name, value))

    def __getattr__(self, name: str) -> Any:
        if is_statistic(name) or name in self.__slots__:
            return None
        raise AttributeError(f"NormStats has no field {name!r}")

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, NormStats):
            return NotImplemented
        mine, theirs = vars(self), vars(other)
        names = {name for name, value in (*mine.items(), *theirs.items()) if value is not None}
        return all(np.array_equal(mine.get(name, ()), theirs.get(name, ())) for name in names)

    def __repr__(self) -> str:
        shapes = (f"{name}={list(value.shape)}" for name, value in arrays_of(self).items())
        return f"NormStats({', '.join(shapes)})"


def arrays_of(stats: object) -> dict[str, Floats]:
    """The statistics in a NormStats, a mapping, or any object that has them as attributes."""
    if isinstance(stats, Mapping):
        values = {name: value for name, value in stats.items() if is_statistic(str(name))}
    else:
        names = sorted(vars(stats)) if type(stats) is NormStats else dir(stats)
        values = {name: getattr(stats, name) for name in names if is_statistic(name)}
    return {
        name: _as_array(name, value)
        for name, value in values.items()
        if value is not None and not callable(value)
    }


def own_mask(stats: object) -> list[bool] | None:
    """The dimensions that are normalized, where the statistics say so, as OpenVLA's do."""
    mask = stats.get("mask") if isinstance(stats, Mapping) else getattr(stats, "mask", None)
    return None if mask is None else [bool(flag) for flag in _as_array("mask", mask).flat]


def native_fields(stats: NormStats) -> dict[str, Floats]:
    """As the native module takes them, with their own mask."""
    mask = own_mask(stats)
    return _numbers(stats) | ({} if mask is None else {"mask": np.array(mask, np.float64)})


def _numbers(stats: NormStats) -> dict[str, Floats]:
    held = {name: v for name, v in vars(stats).items() if v is not None and is_statistic(name)}
    return {name: np.asarray(v, np.float64, order="C") for name, v in held.items()}


def by_dimension(stats: NormStats) -> dict[str, Floats]:
    """The fields that have the dimensions as their last axis: all but the counts."""
    return {name: values for name, values in arrays_of(stats).items() if not name.endswith("count")}


def _mapped(stats: NormStats, change: Callable[[Floats], Floats]) -> NormStats:
    changed = {name: change(values) for name, values in by_dimension(stats).items()}
    return NormStats(**arrays_of(stats) | changed)


def of_dimensions(stats: NormStats, chosen: Sequence[int]) -> NormStats:
    """A range may reach past the last dimension."""
    index = slice(chosen.start, chosen.stop) if isinstance(chosen, range) else chosen
    return _mapped(stats, lambda values: values[..., index])


def padded(stats: NormStats, width: int) -> NormStats:
    """Widened with zeros, std too, as openpi's own files are."""
    added = (0, max(width - width_of(stats), 0))
    return _mapped(stats, lambda values: np.pad(values, [(0, 0)] * (values.ndim - 1) + [added]))


def only_pooled(stats: NormStats) -> NormStats:
    return NormStats(**{f: v for f, v in vars(stats).items() if not f.startswith(PER_TIMESTAMP)})


def only_per_timestamp(stats: NormStats) -> NormStats:
    return NormStats(**{f: v for f, v in vars(stats).items() if f.startswith(PER_TIMESTAMP)})


def width_of(stats: NormStats) -> int:
    fields = by_dimension(stats).values()
    return max((values.shape[-1] if values.ndim else 1 for values in fields), default=0)


def made_for(stats: NormStats) -> Options | None:
    """The chunk that the statistics were taken over, if they remember it."""
    return None if stats._chunk is None else Options.of(stats._chunk).chunk


def remember(stats: NormStats, options: Options) -> None:
    """Makes the statistics remember that they were taken over this chunk."""
    stats._chunk = options.counted().to_plain(CHUNK_OPTIONS)


def copy_of(stats: object) -> NormStats:
    """The statistics of any object, with what it remembers if it is a NormStats."""
    made = NormStats(**arrays_of(stats))
    for name in _MEMORIES if isinstance(stats, NormStats) else ():
        setattr(made, name, getattr(stats, name))
    return made


def check_rate(stats: NormStats, layout: Layout, options: Options) -> None:
    """Refuses data at another rate than that of the actions' statistics, if they depend on it."""
    if stats._rate and (options.changes_actions or options.per_timestamp or options.summing):
        made_at = Layout(fps=stats._rate[0], fps_is_measured=stats._rate[1])
        _core.check_rates(layout, made_at, options, "the data", "that of the statistics")


def key_for(column: str, keys: Collection[str], available: Collection[str]) -> str | None:
    """A column's own key. Its other name stands in only if the data has no column of that name."""
    if column in keys:
        return column
    other = _OTHER_NAME.get(column)
    return other if other in keys and other not in available else None


@dataclass(frozen=True)
class Part:
    """The statistics of some of a role's dimensions, and the values that they were taken over.

    Most parts have one row of dimensions. One that pools the rows of a matrix column has several.
    `rows` is None for a part that is for all the dimensions, however many.
    """

    key: str
    stats: NormStats
    rows: tuple[Sequence[int], ...] | None = None
    counts: Counts = "chunks"
    is_relative: bool = False  # It has each step's own fields, beside parts that may be pooled.

    def native(self) -> _core.StatsPart:
        fields, rows = _numbers(self.stats), self.rows or ()
        return _core.StatsPart(self.key, fields, rows, self.counts == "frames", self.is_relative)

    def to_plain(self) -> dict[str, object]:
        rows = self.rows and [list(row) for row in self.rows]
        stats = {name: values.tolist() for name, values in arrays_of(self.stats).items()}
        return vars(self) | {"stats": stats, "rows": rows}

    @classmethod
    def from_plain(cls, plain: Json) -> "Part":
        rows = tuple(integers(row, "a row") for row in plain["rows"])
        stats = NormStats(**plain["stats"])
        return cls(plain["key"], stats, rows, plain["counts"], plain["is_relative"])


@dataclass(frozen=True)
class Origin:
    """What is known of where statistics came from. Pickles name these fields."""

    file: str | None = None
    format: Format = "openpi"
    record: Record | None = None
    options: Mapping[str, object] = field(default_factory=dict)  # Those that the file states.
    is_checkpoint: bool = False
    faults: Mapping[str, str] = field(default_factory=dict)  # What is wrong with a key.
    role_keys: Mapping[str, str] = field(default_factory=dict)  # Where the keys are not columns.
    parts: Mapping[Role, Sequence[Part]] = field(default_factory=dict)  # Of a role's own key.
    # For each format, the keys of its file that do not follow from a recipe's own statistics.
    for_files: Mapping[str, Mapping[str, NormStats]] = field(default_factory=dict)
    # The info.json and modality.json of the dataset that has the file, if it has no record.
    metadata: Mapping[str, Json] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return printable(self.file or "the statistics")

    @property
    def layout(self) -> Layout | None:
        """That of the data which they were made from, if it is known."""
        return self.record.layout if self.record else None

    def native(self) -> _core.Origin:
        roles, dataset = dict(self.role_keys), dict(self.metadata)
        return _core.Origin(self.name, self.format, self.record, self.is_checkpoint, roles, dataset)


class StatsByKey(dict[str, NormStats]):
    """Statistics under a file's keys. "actions" and "state" also name the usual columns."""

    origin = Origin()

    @classmethod
    def of(cls, stats: Mapping[str, NormStats], origin: Origin) -> Self:
        keyed = cls(stats)
        keyed.origin = origin
        return keyed

    def with_joints(self) -> Self:
        """Makes each role remember its joints, and the actions their rate and their state."""
        if (record := self.origin.record) is not None:
            own: dict[Role, NormStats] = {}
            for role in ROLES:
                columns = record.layout.columns(role)
                is_by_role = role in self.keys() or role in self.origin.role_keys
                key = role if is_by_role or len(columns) != 1 else columns[0].name
                if key in self and (is_by_role or len(columns) == 1):
                    own[role] = self[key]
                    own[role]._joints = record.layout.joints(role), record.functions.get("prepare")
            if "actions" in own and record.layout.fps and not record.prepare_changes_rate:
                own["actions"]._rate = record.layout.fps, record.layout.fps_is_measured
            if len(own) == len(ROLES) and not record.options.changes_state:
                fields = _numbers(own["state"]).items()
                own["actions"]._state = {n: v for n, v in fields if n in ("mean", "std")}
        return self

    def native(self) -> _core.KeyedStats:
        origin = self.origin
        keys = [
            _core.StatsKey(k, _numbers(v), bool(v._column), made_for(v), origin.faults.get(k, ""))
            for k, v in self.items()
        ]
        parts = {role: [part.native() for part in some] for role, some in origin.parts.items()}
        return _core.KeyedStats(origin.native(), keys, parts, isinstance(self, RoleStats))

    def _actual(self, key: str) -> str:
        if self.origin.role_keys.get(key) in self.keys():
            return self.origin.role_keys[key]
        return (key in ROLES and key_for(key, self.keys(), ())) or key

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and super().__contains__(self._actual(key))

    def __getitem__(self, key: str) -> NormStats:
        return super().__getitem__(self._actual(key))

    def __setitem__(self, key: str, value: NormStats) -> None:
        super().__setitem__(self._actual(key), value)

    def __delitem__(self, key: str) -> None:
        super().__delitem__(self._actual(key))

    # dict's own versions of these would pass the methods above by.
    get = Mapping.get  # type: ignore[assignment]
    update = MutableMapping.update
    setdefault = MutableMapping.setdefault

    def pop(self, key: str, /, *default: object) -> Any:
        return super().pop(self._actual(key), *default)

    def copy(self) -> "StatsByKey":
        return StatsByKey.of(self, self.origin)

    def __ior__(self, other: Mapping[str, NormStats]) -> Self:  # type: ignore[override]
        self.update(other)
        return self

    def __or__(self, other: Mapping[str, NormStats]) -> "StatsByKey":  # type: ignore[override]
        return self.copy().__ior__(other)

    def __reduce__(self) -> tuple[object, ...]:
        record = self.origin.record
        origin = vars(self.origin) | {"record": record and record.to_plain()}
        return _unpickled, (type(self), dict(self), origin)


def _unpickled(kind: type[StatsByKey], stats: Mapping[str, NormStats], origin: Json) -> StatsByKey:
    """Stored pickles name this function."""
    record = origin["record"] and Record.from_plain(origin["record"])
    return kind.of(stats, Origin(**origin | {"record": record}))


class RoleStats(StatsByKey):
    """A recipe's own statistics: "actions" and any "state", of just the widths in its record."""

    @classmethod
    def fitted(
        cls, stats: Mapping[str, NormStats], record: Record, plain_parts: Json = None
    ) -> "RoleStats":
        """From statistics by role, which may be padded, and what `plain_parts` gave for them."""
        counts: Counts = "chunks"
        if record.is_of_frames and not record.options.changes_actions:
            counts = "frames"
        roles = [role for role in ROLES if record.widths[role]]
        parts = {role: [Part(role, stats[role], None, counts)] for role in roles}
        parts |= {role: [*map(Part.from_plain, some)] for role, some in (plain_parts or {}).items()}
        return cls.cut(stats, Origin(format=record.format, record=record, parts=parts))

    @classmethod
    def from_plain(cls, plain: Json) -> "RoleStats":
        """From what `Recipe.to_dict` gave. Use it inside `reading_recipe`."""

        def held(keys: Json) -> dict[str, NormStats]:
            return {key: NormStats(**fields) for key, fields in keys.items()}

        record = Record.from_plain(plain)
        stats = cls.fitted(held(plain["stats"]), record, plain["parts"])
        return stats.changed(for_files={f: held(keys) for f, keys in plain["for_files"].items()})

    @classmethod
    def cut(cls, stats: Mapping[str, NormStats], origin: Origin) -> "RoleStats":
        """`origin` has the record, and the parts of each role."""
        assert origin.record is not None
        roles: dict[str, NormStats] = {}
        for role in origin.parts:
            narrow = of_dimensions(stats[role], range(origin.record.widths[role]))
            roles[role] = NormStats(**vars(stats[role]) | vars(narrow))
            for name in filter(is_statistic, vars(narrow)):
                getattr(roles[role], name).flags.writeable = False
        remember(roles["actions"], origin.record.options)
        origin = replace(origin, role_keys={role: role for role in roles})
        return cls.of(roles, origin).with_joints()

    @property
    def record(self) -> Record:
        assert self.origin.record is not None
        return self.origin.record

    def changed(self, **origin: Any) -> "RoleStats":
        """The same numbers, with other fields in their origin."""
        return self.cut(self, replace(self.origin, **origin))

    def numbers(self) -> dict[str, dict[str, Floats]]:
        """By role, as the native module takes them."""
        return {role: native_fields(stats) for role, stats in self.items()}

    def plain_parts(self) -> dict[str, Json]:
        """As JSON can hold them, of the roles that are not one part."""
        roles = self.origin.parts.items()
        return {role: [p.to_plain() for p in some] for role, some in roles if some[0].rows}

    def _refuse_change(self, *_: object, **__: object) -> NoReturn:
        raise TypeError(_FROZEN)

    __setitem__ = __delitem__ = pop = popitem = clear = _refuse_change


def keyed(stats: Mapping[str, NormStats]) -> StatsByKey:
    """From a mapping of any objects that have the fields."""
    if isinstance(stats, RoleStats):
        return stats
    if not isinstance(stats, Mapping):
        raise TypeError(f"stats must be as load_stats gives them, not {type(stats).__name__}")
    values = {
        k: v if isinstance(v, NormStats) else NormStats(**arrays_of(v)) for k, v in stats.items()
    }
    if isinstance(stats, StatsByKey):
        return StatsByKey.of(values, stats.origin)
    is_by_column = any(value._column for value in values.values())
    return StatsByKey.of(values, Origin(format="lerobot" if is_by_column else "openpi"))

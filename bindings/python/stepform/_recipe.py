"""A recipe, as users hold it. host/recipe checks it and serves it."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, InitVar, dataclass, field
from functools import cached_property
from typing import Any

from numpy import ndarray
from typing_extensions import Unpack

from stepform import _core, _migrations, tracing
from stepform._arguments import ROLES, Format, Location, freeze
from stepform._arrays.arrays import Array, SameKind, needs_dispatcher, to_numpy
from stepform._chunker import Chunker
from stepform._dataset import Dataset, ReadOptions, RunOptions, collective, refuse_mixture
from stepform._formats import PRESETS, usual_format, with_preset
from stepform._formats.document import fields_of
from stepform._formats.load import read_recipe
from stepform._formats.matching import as_recorded, held, joints_of, refuse_forgotten_scaling
from stepform._formats.save import save_recipe
from stepform._jobs.adopt import adopt_for_serving, normalizers, read_chunker
from stepform._jobs.statistics import recipe_stats
from stepform._options import OPTION_NAMES, SCALING_OPTIONS, OptionFields, Options
from stepform._record import Record, reading_recipe
from stepform._rules import Rules
from stepform._stats import NormStats, RoleStats, StatsByKey, native_fields
from stepform._tokens import Tokenizer, beside, tokenizer_of


@dataclass(frozen=True)
class Recipe(OptionFields):
    """How a dataset becomes a model's tensors, and a model's output becomes commands again.

    `actions` and `state` name the columns. The chunk is as `Chunker` cuts it, and the scaling as
    `Normalizer` has it, with zeros up to `pad_to`. The manual's page on recipes has every option.

    `fit` gives a recipe with `stats`. `with_stats` gives one with statistics from elsewhere.
    `format` is that of its trainer's file: `fit` counts as that trainer does, and `save` writes it.
    """

    _: KW_ONLY
    tokens: Tokenizer | None = None
    state_tokens: Tokenizer | None = None
    stats: Mapping[str, NormStats] | None = field(default=None, repr=False, hash=False)
    format: Format = field(default="openpi", repr=False, compare=False)
    # `dataclasses.replace` hands on the `fps` that a recipe reports, which need not be its option.
    _rates: InitVar[tuple[float | None, float | None]] = (None, None)

    def __post_init__(self, rates: tuple[float | None, float | None]) -> None:
        if vars(self)["fps"] is rates[0]:
            freeze(self, fps=rates[1])
        freeze(self, **self._options.values)
        freeze(self, tokens=tokenizer_of(self.tokens), state_tokens=tokenizer_of(self.state_tokens))
        if self.stats is not None:
            refuse_forgotten_scaling(self.stats, self._options, vars(self)["_left_out"])
            freeze(self, _left_out=(), stats=held(self.stats, self._options))
        fps = self._options.fps
        if isinstance(self.stats, RoleStats):
            fps = None if self._record.prepare_changes_rate else fps or self._record.fps
        freeze(self, _rates=(fps and fps + 0.0, self._options.fps))  # An object of its own.

    @classmethod
    def _of(
        cls, options: Options, stats: Mapping[str, NormStats] | None, format: Format = "openpi"
    ) -> "Recipe":
        return cls(**options.values, stats=stats, format=format)  # type: ignore[arg-type]

    @classmethod
    def for_policy(cls, name: str, **options: object) -> "Recipe":
        """A recipe with the format, mode, convention, edge, clipping and padding of a trainer.

        `name` is such as "openpi/pi05" or "lerobot/act". The options add to those, or replace them.
        """
        chosen = with_preset(name, options)
        for scaling, usual in Options().to_plain(SCALING_OPTIONS).items():
            chosen.setdefault(scaling, usual)  # A preset leaves nothing out.
        return cls(**chosen, format=PRESETS[name]["format"])

    @collective
    def fit(self, source: object, **options: Unpack[RunOptions]) -> "Recipe":
        """A new recipe, with the exact statistics of a source or of `Episodes`.

        The options are those of `compute_stats` that say what is read and how the work runs.
        """
        with tracing.span("stepform.fit", horizon=self.horizon):
            earlier = self.stats if isinstance(self.stats, StatsByKey) else StatsByKey()
            like = _core.joints_to_refit(earlier.origin.layout, self._options)
            dataset = Dataset(source, self._options, options, like=like)
            stats = recipe_stats(dataset, earlier, self.format)
        return self._of(dataset.options, stats, self.format)

    def with_stats(
        self, stats: Mapping[str, NormStats], source: object, **options: Unpack[ReadOptions]
    ) -> "Recipe":
        """A new recipe, with statistics from elsewhere, matched to the columns of a source.

        Use it for a policy that is trained already. `check_stats` tells whether they fit the data.
        If their own recipe has another scaling than the default, such as a `mode`, say which holds.
        """
        refuse_forgotten_scaling(stats, self._options, vars(self)["_left_out"])
        return self._of(*adopt_for_serving(source, stats, self._options, options), self.format)

    def check_features(
        self,
        features: Mapping[str, object],
        fps: float | None = None,
        *,
        actions: str = "action",
        state: str = "observation.state",
    ) -> None:
        """Raises DataError unless a robot's or another loader's values can be encoded as they come.

        `features` has each column's "shape" and any "names", as LeRobot's meta/info.json does. The
        two named columns must have the recipe's widths and joints, in its order and at its rate.
        """
        columns = {"actions": actions, "state": state}
        _core.check_features(self._record, self._options, dict(features), fps, columns)

    def save(
        self,
        path: Location,
        format: Format | None = None,
        *,
        embodiment: str | None = None,
        accept: Sequence[str] = (),
    ) -> None:
        """Write the statistics as `save_stats` does, and the recipe with them.

        `embodiment` is the tag for a format that has one, by default "new_embodiment". A format
        whose trainer would normalize otherwise than the recipe is refused.
        """
        format = format or usual_format(self.format, self._options)
        save_recipe(self._role_stats, self._serving.accepting(accept), path, format, embodiment)

    def chunker(
        self, source_or_episodes: object, *, dtype: object = None, **options: Unpack[ReadOptions]
    ) -> Chunker:
        """Cuts training batches. The options are those of `read_episodes`."""
        refuse_mixture(
            source_or_episodes,
            "train on a mixture with ChunkLoader([recipe.chunker(s) for s in mixture.sources], "
            "batch_size, weights=mixture.weights)",
        )
        like = joints_of(self._stats.origin, self._options)
        dataset = Dataset(source_or_episodes, self._options, options, like=like)
        return read_chunker(dataset, self._stats, dtype)

    def encode_state(self, state: SameKind) -> SameKind:
        """A robot's state `[..., S]` as the model saw states in training: normalized and padded.

        It also takes a history `[..., K, S]`, and needs one if that is relative to the present.
        """
        if type(state) is not ndarray and needs_dispatcher(state):
            return self._recorded("EncodeState", state)
        return self._codec.encode_state(state)

    def decode_state(self, y: SameKind) -> SameKind:
        """The inverse of `encode_state`. A value that `clip` bounded comes back as that bound.

        A state with relative parts, sines or cosines has none, and is refused.
        """
        if type(y) is not ndarray and needs_dispatcher(y):
            return self._recorded("_DecodeState", y)
        return self._codec.decode_state(y)

    def encode_actions(
        self, chunks: SameKind, state: Array | None = None, step: int = 0
    ) -> SameKind:
        """Stored chunks `[..., steps, width]` as a Chunker gives them: a model's targets.

        `state` and `step` are as in `decode_actions`, of which this is the inverse.
        """
        if type(chunks) is not ndarray and needs_dispatcher(chunks, state):
            return self._recorded("EncodeActions", chunks, state, step)
        return self._codec.encode_actions(chunks, state, step)

    def decode_actions(self, y: SameKind, state: Array | None = None, step: int = 0) -> SameKind:
        """The robot's commands for a model's chunks `[..., steps, width]`, with the padding cut.

        `state` `[..., S]` is the robot's own, not encoded, and is needed by relative actions. With
        `state_steps` it may be the history `[..., K, S]`, whose state at offset 0 is used. The
        commands are float32, whatever precision the model has, or float64 for float64. The first
        row of `y` is step `step` of the chunk, and rows past the horizon are cut.
        """
        if type(y) is not ndarray and needs_dispatcher(y, state):
            return self._recorded("DecodeActions", y, state, step)
        return self._codec.decode_actions(y, state, step)

    def encode_state_tokens(self, state: SameKind) -> SameKind:
        """The "state_tokens" that a batch would have for a robot's own state."""
        return beside(_core.encode_state_tokens(self._codec, to_numpy(state)), state)

    def encode_tokens(self, chunks: SameKind, state: Array | None = None) -> SameKind:
        """The "action_tokens" that a batch would have for stored chunks."""
        state = None if state is None else to_numpy(state)
        return beside(_core.encode_tokens(self._codec, to_numpy(chunks), state), chunks)

    def decode_tokens(self, ids: SameKind, state: Array | None = None) -> SameKind:
        """The commands for a model's ids, as `decode_actions` gives them. It works on the host.

        FAST's sequences may be padded with -1. Ids that are not exactly one chunk are refused.
        """
        state = None if state is None else to_numpy(state)
        return beside(_core.decode_tokens(self._codec, to_numpy(ids), state), ids)

    @property  # type: ignore[misc]
    def fps(self) -> float | None:
        """The rate that the robot must run at: that option, or else the rate of the fitted data.

        None if that is not known, or if `prepare` changes it.
        """
        reported: float | None = vars(self)["_rates"][0]
        return reported

    @fps.setter
    def fps(self, given: float | None) -> None:
        freeze(self, fps=given)

    @property
    def action_names(self) -> tuple[str, ...] | None:
        """The names of the commands' dimensions, in order, if the data had them."""
        return self.stats.record.names("actions") if isinstance(self.stats, RoleStats) else None

    @property
    def state_names(self) -> tuple[str, ...] | None:
        """The same for the state."""
        return self.stats.record.names("state") if isinstance(self.stats, RoleStats) else None

    @property
    def stored_widths(self) -> dict[str, int]:
        """The widths of the robot's own "actions" and "state". The state's is 0 if it has none."""
        return self._serving.stored_widths(self._record.widths)

    @property
    def model_widths(self) -> dict[str, int]:
        """The same for the model's rows, with their padding."""
        options, widths = self._serving, dict(self._record.widths)
        for role, name in zip(ROLES, ("slots", "state_slots"), strict=True):
            slots, pad_to = getattr(options, name) or (), options.track(role).pad_to or 0
            widths[role] = widths[role] and _core.padded_width(widths[role], slots, pad_to, name)
        return widths

    def to_dict(self) -> dict[str, Any]:
        """The whole recipe, with its statistics, as values that JSON can hold."""
        if self.stats is None:
            return {"version": _core.RECIPE_VERSION, "options": self._options.stored()}
        stats = self._role_stats
        for_files = stats.origin.for_files.items()
        return self._fields | {
            "stats": {role: fields_of(own) for role, own in stats.items()},
            "parts": stats.plain_parts(),
            "for_files": {f: {k: fields_of(v) for k, v in keys.items()} for f, keys in for_files},
        }

    @classmethod
    def from_dict(cls, plain: Mapping[str, Any]) -> "Recipe":
        """The recipe that `to_dict` gave these values for. Raises DataError for any others."""
        with reading_recipe("the dict"):
            if plain.keys() == {"version", "options"} and plain["version"] == _core.RECIPE_VERSION:
                return cls(**plain["options"])
            stats = RoleStats.from_plain(plain)
            return cls._of(stats.record.options, stats)

    @cached_property
    def _options(self) -> Options:
        return Options.of(vars(self))

    @property
    def _stats(self) -> StatsByKey:
        if not isinstance(self.stats, StatsByKey):
            raise ValueError("this recipe has no statistics: use the one that `fit` returns")
        return self.stats

    @property
    def _role_stats(self) -> RoleStats:
        if not isinstance(stats := self._stats, RoleStats):
            raise ValueError(
                "these statistics do not say which columns and widths they are for: give them to "
                "`with_stats`, with the data"
            )
        return stats

    @property
    def _record(self) -> Record:
        """With no data at hand, this says what the data was."""
        return self._role_stats.record

    @cached_property
    def _serving(self) -> Options:
        """The options with their deltas as flags. Refuses those that the statistics do not suit."""
        options = as_recorded(self._role_stats, self._options)[0]
        normalizers(self._role_stats, options)
        if self._record.version > 1:  # Those of version 1 serve as they always did.
            Rules(options, stats=self._role_stats).check_serving()
        return options

    @property
    def _fields(self) -> dict[str, Any]:
        return dataclasses.replace(self._record, options=self._serving).to_plain()

    @cached_property
    def _native(self) -> _core.Recipe:
        stats = {role: native_fields(own) for role, own in self._role_stats.items()}
        return _core.Recipe(self._fields | {"stats": stats})

    @cached_property
    def _codec(self) -> _core.Codec:
        return _core.Codec(self._native)

    @cached_property
    def _modules(self) -> dict[str, object]:
        return {}

    def _recorded(self, module: str, x: SameKind, *rest: Array) -> SameKind:
        """A call that Torch must record, for a gradient or a graph, is that of a module."""
        from stepform import nn

        result: SameKind = nn.call_module(self, module, x, *rest)
        return result

    def __reduce__(self) -> tuple[object, ...]:
        rest: dict[str, object] = {"format": self.format}
        if left_out := vars(self)["_left_out"]:
            rest["_left_out"] = left_out
        if isinstance(self.stats, RoleStats):
            return Recipe.from_dict, (self.to_dict(),), rest
        return _unpickled, (self._options.values, self.stats), rest  # Only data can match these.


def _unpickled(options: Mapping[str, object], stats: Mapping[str, NormStats] | None) -> Recipe:
    """Stored pickles name this function."""
    return Recipe._of(*_migrations.pickled_recipe(Options.of(options), stats))


def load_recipe(
    path: Location, *, embodiment: str | None = None, policy: str | None = None, **options: object
) -> Recipe:
    """Read the recipe that `stepform stats` or `Recipe.save` recorded, or that of a checkpoint.

    `path` is its file or folder. `embodiment` chooses among a checkpoint's embodiments or datasets.
    The options are a `Recipe`'s: they say what a checkpoint does not, and else change the recipe.
    `policy` gives those of a preset, as `Recipe.for_policy` does.
    Raises DataError if there is none, or if it is damaged, stale or from a newer stepform.
    """
    if unknown := options.keys() - OPTION_NAMES:
        raise TypeError(f"there is no option '{min(unknown)}'")
    return Recipe._of(*read_recipe(path, embodiment, with_preset(policy, options)))

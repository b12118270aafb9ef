"""A job and its statistics together, as users hold them."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property

from typing_extensions import Unpack

from stepform import tracing
from stepform._arguments import (
    Format,
    Location,
    Role,
    freeze,
)
from stepform._arrays.arrays import Array, SameKind
from stepform._arrays.tracks import Track
from stepform._chunker import Chunker
from stepform._dataset import Dataset, ReadOptions, RunOptions
from stepform._formats.load import read_recipe
from stepform._formats.matching import as_recorded, held
from stepform._formats.save import save_recipe
from stepform._jobs.adopt import adopt, normalizers
from stepform._jobs.read import read_chunker
from stepform._jobs.stats_files import recipe_stats
from stepform._messages import accepted_causes
from stepform._normalizer import Normalizer
from stepform._options import OPTION_NAMES, OptionFields, Options
from stepform._record import Record
from stepform._stats import NormStats, RoleStats, StatsByKey, keyed


@dataclass(frozen=True)
class Recipe(OptionFields):
    """How a dataset becomes a model's tensors, and a model's output becomes commands again.

    `actions` and `state` name the columns. The chunk is as `Chunker` cuts it, and `edge` says which
    of its steps the statistics count. The rest is what the model sees, as `Normalizer` has it, then
    widened with zeros to `pad_to`. `delta` may also name dimensions, joint groups or columns.

    Mode "identity" leaves values as they are. The state takes `mode` and `quantiles`, unless it has
    a `state_mode` or `state_quantiles`. `mask` flags the action dimensions that are normalized, and
    `mean_std_on` and `state_mean_std_on` those that take mode "mean_std" whatever the rest do.

    `fit` gives a recipe with `stats`. `with_stats` gives one with statistics from elsewhere.
    """

    _: KW_ONLY
    stats: Mapping[str, NormStats] | None = field(default=None, repr=False, hash=False)

    def __post_init__(self) -> None:
        freeze(self, **self._job.values)
        if self.stats is not None:
            freeze(self, stats=held(self.stats, self._job))

    @classmethod
    def _of(cls, job: Options, stats: Mapping[str, NormStats] | None) -> "Recipe":
        return dataclasses.replace(cls(), **job.values, stats=stats)  # type: ignore[arg-type]

    def fit(self, source: object, **options: Unpack[RunOptions]) -> "Recipe":
        """A new recipe, with the exact statistics of a source or of `Episodes`.

        The options are those of `compute_stats` that say what is read and how the work runs.
        """
        with tracing.span("stepform.fit", horizon=self.horizon):
            earlier = None if self.stats is None else self._stats.origin.record
            like = earlier.layout if earlier and (self.delta or self.relative) else None
            dataset = Dataset(source, self._job, options, like=like)
            stats = recipe_stats(dataset, None if self.stats is None else self._stats)
        return self._of(dataset.options, stats)

    def with_stats(
        self, stats: Mapping[str, NormStats], source: object, **options: Unpack[ReadOptions]
    ) -> "Recipe":
        """A new recipe, with statistics from elsewhere, matched to the columns of a source.

        Use it for a policy that is trained already. `check_stats` tells whether they fit the data.
        """
        dataset = Dataset(source, self._job, options, like=keyed(stats).origin.layout)
        return self._of(*adopt(dataset, stats))

    def save(
        self,
        path: Location,
        format: Format = "openpi",
        *,
        embodiment: str | None = None,
        accept: Sequence[str] = (),
    ) -> None:
        """Write the statistics as `save_stats` does, and the recipe with them.

        `embodiment` is the tag that GR00T trains the data under, by default "new_embodiment". A
        format whose trainer would normalize otherwise than the recipe is refused.
        """
        job = self._serving[0]
        job = job.changed(accept=(*job.accept, *accepted_causes(accept)))
        save_recipe(self._role_stats, job, path, format, embodiment)

    def chunker(
        self, source_or_episodes: object, *, dtype: object = None, **options: Unpack[ReadOptions]
    ) -> Chunker:
        """Cuts training batches. The options are those of `read_episodes`."""
        return read_chunker(source_or_episodes, self._job, self._stats, dtype, options)

    def encode_state(self, state: SameKind) -> SameKind:
        """A robot's state `[..., S]` as the model saw states in training: normalized and padded.

        Each row is encoded alone, so this also takes a history `[..., K, S]`.
        """
        return self._track("state").encode(state)

    def encode_actions(
        self, chunks: SameKind, state: Array | None = None, step: int = 0
    ) -> SameKind:
        """Stored chunks `[..., steps, width]` as a Chunker gives them: a model's targets.

        `state` and `step` are as in `decode_actions`, of which this is the inverse.
        """
        return self._track("actions").encode(chunks, state, step)

    def decode_actions(self, y: SameKind, state: Array | None = None, step: int = 0) -> SameKind:
        """The robot's commands for a model's chunks `[..., steps, width]`, with the padding cut.

        `state` `[..., S]` is the robot's own, not encoded, and is needed by relative actions. With
        `state_steps` it may be the history `[..., K, S]`, whose state at offset 0 is used. The
        commands are float32, whatever precision the model has, or float64 for float64. The first
        row of `y` is step `step` of the chunk, and rows past the horizon are cut.
        """
        return self._track("actions").decode(y, state, step)

    @cached_property
    def _job(self) -> Options:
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
    def _serving(self) -> tuple[Options, dict[Role, Normalizer]]:
        job = as_recorded(self._role_stats, self._job)[0]
        return job, normalizers(self._role_stats, job)

    @cached_property
    def _tracks(self) -> dict[Role, Track]:
        job, made = self._serving
        return {
            role: Track(own._native, job, role, self._record.widths) for role, own in made.items()
        }

    def _track(self, role: Role) -> Track:
        if role not in self._tracks:
            raise ValueError("this recipe has no state")
        return self._tracks[role]

    def __reduce__(self) -> tuple[object, ...]:
        return _unpickled, (self._job.values, self.stats)


def _unpickled(options: Mapping[str, object], stats: Mapping[str, NormStats] | None) -> Recipe:
    """Stored pickles name this function."""
    return Recipe._of(Options.of(options), stats)


def load_recipe(path: Location, *, embodiment: str | None = None, **options: object) -> Recipe:
    """Read the recipe that `stepform stats` or `Recipe.save` recorded, or that of a checkpoint.

    `path` is its file or folder. `embodiment` chooses among a checkpoint's embodiments or datasets.
    The options are a `Recipe`'s: they say what a checkpoint does not, and else change the recipe.
    Raises DataError if there is none, or if it is damaged, stale or from a newer stepform.
    """
    if unknown := options.keys() - OPTION_NAMES:
        raise TypeError(f"there is no option '{min(unknown)}'")
    return Recipe._of(*read_recipe(path, embodiment, options))

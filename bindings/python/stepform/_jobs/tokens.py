"""What a recipe's tokens make of a whole dataset. host/tokens measures it."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

from stepform import _core
from stepform._arrays.arrays import Array
from stepform._chunker import Chunker
from stepform._dataset import Dataset, Shard
from stepform._episodes import Episodes
from stepform._formats.matching import Match, joined
from stepform._messages import table
from stepform._normalizer import Normalizer

ChunkerFor = Callable[[Episodes], Chunker]


@dataclass
class TokenReport:
    """The tokens of a chunk, and how far they move each dimension, in the robot's units."""

    mean_tokens: float
    most_tokens: int
    names: list[str]
    rms_error: list[float]
    largest_error: list[float]

    def lines(self) -> list[str]:
        errors = zip(self.names, self.rms_error, self.largest_error, strict=True)
        rows = [(name, f"{rms:.3g}", f"{largest:.3g}") for name, rms, largest in errors]
        title = f"tokens: {self.mean_tokens:.1f} a chunk, and at most {self.most_tokens}"
        return [title, *table([("dimension", "rms error", "largest error"), *rows]), ""]


def _survey(make: ChunkerFor, with_errors: bool, _: Shard, episodes: Episodes) -> dict[str, Array]:
    return make(episodes)._native.survey_tokens(episodes.start_rows(), with_errors)


def surveys(
    dataset: Dataset, make: ChunkerFor, with_errors: bool = False
) -> list[tuple[int, dict[str, Array]]]:
    """Each shard's source and findings. Under a key of a batch's ids is the most in one chunk."""
    found = dataset.shards().on_host().anew().map(functools.partial(_survey, make, with_errors))
    return [(shard.source, own) for shard, own in found]


def token_report(dataset: Dataset, matched: Match, width: int) -> TokenReport:
    """Of every chunk of the model's `width`. In a mixture, each source counts by its share."""
    options = matched.options
    scaling = Normalizer._of(joined(matched.parts["actions"], options), options, "actions", width)
    chunk = options.chunk.changed(tokens=options.tokens)
    found = surveys(dataset, functools.partial(Chunker._of, chunk=chunk, actions=scaling), True)
    names = dataset.schema().labels("actions", width - options.added_width)
    return TokenReport(names=names, **_core.pooled_survey(found, dataset.shards().shares))

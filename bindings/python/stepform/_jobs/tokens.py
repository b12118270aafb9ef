"""What a recipe's tokens make of a whole dataset. host/tokens measures it."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from stepform._arrays.arrays import Array
from stepform._chunker import Chunker
from stepform._core import DataError
from stepform._dataset import Dataset, Shard
from stepform._episodes import Episodes
from stepform._formats.matching import Match, joined
from stepform._normalizer import Normalizer
from stepform._stats import NormStats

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
        width = max(map(len, ["dimension", *self.names]))
        errors = zip(self.names, self.rms_error, self.largest_error, strict=True)
        return [
            f"tokens: {self.mean_tokens:.1f} a chunk, and at most {self.most_tokens}",
            f"{'dimension':{width}}  rms error  largest error",
            *(f"{name:{width}} {rms:10.3g} {largest:14.3g}" for name, rms, largest in errors),
            "",
        ]


def _survey(make: ChunkerFor, with_errors: bool, _: Shard, episodes: Episodes) -> dict[str, Array]:
    return make(episodes)._native.survey_tokens(episodes.start_rows(), with_errors)


def token_report(
    dataset: Dataset, matched: Match, exact: Mapping[str, NormStats]
) -> TokenReport | None:
    """Of every chunk, if the actions have tokens. In a mixture, each source counts by its share."""
    if (options := matched.options).tokens is None:
        return None
    stats, width = joined(matched.parts["actions"], options), exact["actions"].mean.size
    scaling = Normalizer._of(stats, options, "actions", width)
    chunk = options.chunk.changed(tokens=options.tokens)
    make = functools.partial(Chunker._of, chunk=chunk, actions=scaling)
    shards = dataset.shards().on_host()
    found = [
        (shard.source, own) for shard, own in shards.map(functools.partial(_survey, make, True))
    ]
    sources = [source for source, _ in found]
    chunks, total, longest, squares, largest = (
        np.array([own[name] for _, own in found]) for name in found[0][1]
    )
    weights = np.take(shards.shares, sources) / np.bincount(sources, chunks).clip(1)[sources]
    return TokenReport(
        float(weights @ total[:, 0]),
        int(longest[:, 0].max()),
        dataset.schema().labels("actions", squares.shape[1]),
        np.sqrt(weights @ squares).tolist(),
        largest.max(axis=0).tolist(),
    )


def longest_sequences(
    dataset: Dataset, make: ChunkerFor, batch: Mapping[str, Array]
) -> dict[str, Array]:
    """For each key of FAST's ids, an empty array as long as the longest. That takes a pass."""
    keys = {
        i: f"{r}_tokens" for i, r in enumerate(("action", "state")) if f"{r}_token_counts" in batch
    }
    task = functools.partial(_survey, make, False)
    found = (
        [own["longest"] for _, own in dataset.shards().on_host().anew().map(task)] if keys else []
    )
    return {key: np.empty((0, max(own[i] for own in found)), np.int32) for i, key in keys.items()}


def lengthened(ids: Array, row_bytes: int) -> Array:
    """With -1 after each row, up to that size."""
    if (lacking := (row_bytes - ids[0].nbytes) // ids.itemsize) < 0:
        raise DataError("the tokens grew since they were measured: prepare must not be random")
    return np.pad(ids, [(0, 0), (0, lacking)], constant_values=-1) if lacking else ids

"""Several sources that count by their weights, whatever their sizes."""

import os
from collections.abc import Iterable, Mapping

from stepform._arguments import Weights, shares
from stepform._episodes import Episodes
from stepform._messages import printable
from stepform._record import MixtureRecord
from stepform._system.urls import without_secrets
from stepform.corpus import Corpus


class Mixture:
    """A source for statistics and checks, in which each of `sources` counts by its weight.

    Each cell's distribution is the sum of the sources' own, with the weights scaled to sum to 1, so
    a source's size does not matter. A source is `Episodes`, or anything that `read_episodes` takes.
    One of weight 0 is not read. Batches in the same proportions come from
    `ChunkLoader([recipe.chunker(s) for s in mixture.sources], size, weights=mixture.weights)`.
    """

    def __init__(self, sources: Iterable[object], weights: Weights) -> None:
        if isinstance(sources, str | bytes | Mapping) or not isinstance(sources, Iterable):
            raise TypeError(f"sources must be a list, not a {type(sources).__name__}")
        self._sources = tuple(sources)
        labels = tuple(map(_label, self._sources))
        self._names = [f"source {place} ({label})" for place, label in enumerate(labels)]
        self._shares = shares(weights, self._names)
        self._record = MixtureRecord(labels, tuple(map(float, weights)))

    @property
    def sources(self) -> tuple[object, ...]:
        return self._sources

    @property
    def weights(self) -> tuple[float, ...]:
        """As they were given."""
        return self._record.weights

    def __repr__(self) -> str:
        return f"Mixture([{', '.join(self._record.sources)}], weights={list(self.weights)})"


def weighted(source: object) -> list[tuple[object, str, float]]:
    """The sources that count, with their names and shares. A single source has no name."""
    if not isinstance(source, Mixture):
        return [(source, "", 1.0)]
    each = zip(source.sources, source._names, source._shares, strict=True)
    return [(own, name, share) for own, name, share in each if share > 0]


def mixture_record(source: object) -> MixtureRecord | None:
    return source._record if isinstance(source, Mixture) else None


def refuse_mixture(source: object, advice: str) -> None:
    """For work on frames, which a weight says nothing of."""
    if isinstance(source, Mixture):
        raise TypeError(f"weights are only for statistics, checks and loaders: {advice}")


def _label(source: object) -> str:
    if isinstance(source, Mixture):
        raise TypeError("a Mixture cannot hold another: list all the sources, with a weight each")
    if isinstance(source, str | os.PathLike):
        return without_secrets(printable(source))
    if isinstance(source, Corpus):
        return without_secrets(getattr(source, "label", type(source).__name__))
    if isinstance(source, list | tuple) and source:
        return _label(source[0]) + f" and {len(source) - 1} more" * (len(source) > 1)
    if isinstance(source, Episodes):
        return f"Episodes of {source.num_frames} frames"
    return type(source).__name__

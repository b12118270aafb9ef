"""The order of an epoch's frames. Stored loader states rely on every number that is drawn here.

Frames are rows of the sources laid end to end. An order follows from the seed and the epoch's
number alone, so any rank can make it, and a resume needs only a position in it.
"""

from collections.abc import Sequence
from fractions import Fraction
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from stepform import _core

Rows: TypeAlias = NDArray[np.int64]


class Shuffler:
    """Without a seed it leaves things in order."""

    def __init__(self, seed: int | None) -> None:
        self.shuffles = seed is not None
        high, low = divmod(seed or 0, 2**32)
        self._seed = [high % 2**32, low]
        # Only the legacy generator promises the same stream in every NumPy.
        self._random = np.random.RandomState(0)

    def __call__(self, rows: Rows, *occasion: int) -> None:
        """In place, as `RandomState.shuffle` would."""
        if self.shuffles:
            self._random.seed([*self._seed, *occasion])
            words = self._random.get_state(legacy=False)["state"]["key"]
            _core.shuffle_rows(rows, words.tobytes())


def quotas(total: int, weights: Sequence[float]) -> list[int]:
    """`total` rows, shared out by weight. No source's quota falls when `total` grows."""
    counts, weight_left = [], sum(map(Fraction, weights))
    for weight in map(Fraction, weights):
        counts.append(total * weight // weight_left if weight else 0)
        total, weight_left = total - counts[-1], weight_left - weight
    return counts


def mixed_order(
    sources: Sequence[Rows], weights: Sequence[float], shuffle: Shuffler, epoch: int
) -> Rows:
    """Each source has its quota of the epoch, and goes on from where the last epoch left it."""
    size = sum(rows.size for rows in sources)
    begins, ends = quotas(epoch * size, weights), quotas((epoch + 1) * size, weights)
    drawn = []
    for number, (rows, begin, end) in enumerate(zip(sources, begins, ends, strict=True)):
        if begin < end:
            laps = range(begin // rows.size, (end - 1) // rows.size + 1)
            whole = np.tile(rows, (len(laps), 1))
            for lap, own in zip(laps, whole, strict=True):
                shuffle(own, lap, number + 1)
            drawn.append(whole.reshape(-1)[begin % rows.size :][: end - begin])

    # The source of each row: at random, or without shuffling spread evenly.
    counts = [rows.size for rows in drawn]
    turns = np.repeat(np.arange(len(drawn)), counts)
    if shuffle.shuffles:
        shuffle(turns, epoch, 0)
    else:
        moments = np.concatenate([(np.arange(count) + 0.5) / count for count in counts])
        turns = turns[np.argsort(moments, kind="stable")]
    _core.take_turns(turns, drawn)
    return turns


def share_of_rank(rows: Rows, first_round: int, rank: int, world_size: int) -> Rows:
    """One row of each round of `world_size`, for an order in which sources take turns.

    With a fixed seat, a rank could meet one source every time. So the seats turn by the golden
    ratio from round to round, which falls in step with no pattern.
    """
    rounds = np.arange(rows.size // world_size)
    turns = (first_round + rounds) * 0x9E3779B9 % 2**32 * world_size >> 32
    share: Rows = rows[rounds * world_size + (rank + turns) % world_size]
    return share

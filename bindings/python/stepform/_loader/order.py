"""The order of an epoch's frames. Stored loader states rely on every number that is drawn here.

Frames are rows of the sources laid end to end. An order follows from the seed and the epoch's
number alone, so any rank can make it, and a resume needs only a position in it.
"""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from stepform import _core

Rows: TypeAlias = NDArray[np.int64]


def seed_key(seed: int) -> list[int]:
    return [seed // 2**32 % 2**32, seed % 2**32]


def quotas(total: int, weights: Sequence[float]) -> list[int]:
    """`total` rows, shared out by weight. No source's quota falls when `total` grows."""
    counts, weight_left = [], sum(map(Fraction, weights))
    for weight in map(Fraction, weights):
        counts.append(total * weight // weight_left if weight else 0)
        total, weight_left = total - counts[-1], weight_left - weight
    return counts


def epoch_order(frames: Rows, order_key: Mapping[str, Any], epoch: int) -> Rows:
    """In a mixture each source has its quota, and goes on from where the last epoch left it."""
    key = seed_key(order_key["seed"]) if order_key["shuffle"] else []
    if "sources" not in order_key:
        order: Rows = frames.copy()
        _core.shuffle_rows(order, key and [*key, epoch])
        return order
    sizes = order_key["sources"]
    weights = order_key["weights"] or sizes
    begins, ends = (quotas(number * frames.size, weights) for number in (epoch, epoch + 1))
    return _core.mixed_order(frames, sizes, begins, ends, key, epoch)

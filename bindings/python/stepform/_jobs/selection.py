"""Some of the dimensions of episodes, as episodes of their own."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stepform._arguments import Role
from stepform._arrays.arrays import to_numpy
from stepform._episodes import Episodes
from stepform._options import Options


@dataclass(frozen=True)
class Selection:
    """Turns `rows` of a role's dimensions into actions. None is all of them, as one row.

    Each row gives a copy of every episode, so the statistics pool the rows, as trainers do for a
    matrix column. No pose or angle may lie in them.
    """

    role: Role
    rows: tuple[Sequence[int], ...] | None
    of_chunk: Options

    @property
    def chunk(self) -> Options:
        """The chunk that gives, of the selected episodes, the values that `of_chunk` gave."""
        if self.role == "state":
            return Options()
        if self.rows is None:
            return self.of_chunk
        places = range(len(self.rows[0]) if self.of_chunk.pairs else 0)
        return dataclasses.replace(self.of_chunk, relative=()).with_pairs({p: p for p in places})

    def __call__(self, episodes: Episodes) -> Episodes:
        values = episodes.actions if self.role == "actions" else episodes.state
        starts = episodes.starts
        if self.rows is None and self.role == "actions":
            return episodes
        if self.rows is None:
            return Episodes(values, None, episodes.offsets, starts=starts)
        values, bounds = to_numpy(values), episodes._host_offsets
        chunk = self.of_chunk if self.role == "actions" else Options()
        stored = chunk.stored_dimensions(values.shape[1])
        if max(map(max, self.rows)) >= len(stored):
            raise ValueError("prepare changed the width, so statistics cannot be keyed by column")
        rows = [[stored[dimension] for dimension in row] for row in self.rows]
        bases = None
        if pairs := chunk.pairs:
            # A dimension that is no delta subtracts the column of zeros, which changes no bit.
            state = np.pad(to_numpy(episodes.state), [(0, 0), (0, 1)])
            bases = np.concatenate([state[:, [pairs.get(d, -1) for d in row]] for row in rows])
        return Episodes(
            np.concatenate([values[:, row] for row in rows]),
            bases,
            np.concatenate([[0], *(bounds[1:] + n * bounds[-1] for n in range(len(self.rows)))]),
            episode_index=np.tile(episodes.episode_index, len(self.rows)),
            starts=None if starts is None else np.tile(starts, len(self.rows)),
        )

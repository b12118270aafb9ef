"""Whether a file's NaN or infinity would reach a chunk, which is what makes the file bad.

It would not from a frame that is not read, from a row that hold-last skips, or if `prepare` removes
it. The last two work on whole episodes, which may lie in several files.
"""

import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stepform._arguments import Prepare
from stepform._chunker import Chunker
from stepform._dataset.columns import Columns
from stepform._dataset.prepare import prepared
from stepform._dataset.reading import Reading
from stepform._dataset.survey import EpisodeSet
from stepform._episodes import Episodes
from stepform._options import Options


@dataclass(frozen=True)
class FiniteCheck:
    columns: Columns
    prepare: Prepare | None
    chunk: Options

    def __call__(self, parts: Sequence[EpisodeSet]) -> str | None:
        """What to add to the place of a file's first NaN, if its episodes fail. Else None."""
        for part in parts:
            stored = Reading(part.files, self.columns, part.episodes).load().episodes
            for number, rows in zip(
                stored.episode_index, itertools.pairwise(stored.offsets), strict=True
            ):
                state = None if stored.state is None else stored.state[slice(*rows)]
                episode = Episodes(stored.actions[slice(*rows)], state, episode_index=[number])
                # What `prepare` makes of good values is not the file's fault.
                if self.prepare and _is_finite(episode, Options()):
                    continue
                try:
                    episode = prepared(episode, self.prepare) if self.prepare else episode
                except (ValueError, ArithmeticError) as error:  # As libraries refuse NaN.
                    return f", and preparing episode {number} raised {error!r}"
                if not _is_finite(episode, self.chunk):
                    return f", and episode {number} has such a value in its chunks"
        return None


def _is_finite(episode: Episodes, chunk: Options) -> bool:
    read = [
        episode.actions[:: max(chunk.hold_window, 1)],
        0 if episode.state is None else episode.state,
    ]
    if chunk.relative:
        frames = dataclasses.replace(chunk.single_frames(), relative=chunk.relative)
        read.append(Chunker._of(episode, frames)(np.arange(episode.num_frames))["actions"])
    return all(np.isfinite(values).all() for values in read)

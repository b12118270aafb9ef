"""Chunks with a stride or a state history, against the same chunks with neither."""

import functools
from collections.abc import Iterator

import numpy as np

import pose_cases
import stepform as sf
import sweep
from gather_chunks_cases import EPISODE, FRAMES, Draws
from sweep import HORIZON
from timing import Call, Case

MADE_UP = ["unknown_statistics"]


def cases(device: str, quick: bool) -> Iterator[Case]:
    batch = 256 if device == "cpu" else 65536
    for width in (32,) if quick else (*sweep.widths(device, quick), None):
        if width is None:
            episodes, labels = pose_cases.recording(FRAMES), {"chunks": batch}
            make = functools.partial(sf.Chunker, relative=pose_cases.RELATIVE)
        else:
            actions, state = sweep.RANDOM.standard_normal((2, FRAMES, width), np.float32)
            episodes = sf.Episodes(actions, state, np.arange(0, FRAMES + 1, EPISODE))
            labels = {"chunks": batch, "width": width}
            make = functools.partial(sf.Chunker, delta=[True] * width)
        normalizer = sweep.make_normalizer(width or pose_cases.MODEL_WIDTH)
        make = functools.partial(
            make, episodes.to(device), HORIZON, actions=normalizer, accept=MADE_UP
        )
        draw = Draws(FRAMES, batch, device)
        for name, chunker in (
            ("stride 2", make(stride=2)),
            ("three state steps", make(state_steps=(-4, -2, 0))),
        ):
            work = f"{'Chunker' if width else 'poses'} with {name}"
            yield Case(
                work, labels, _cuts(chunker, draw), {}, {"plain chunks": _cuts(make(), draw)}
            )


def _cuts(chunker: sf.Chunker, draw: Draws) -> Call:
    return lambda: chunker(draw())

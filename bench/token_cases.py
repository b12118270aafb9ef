"""FAST against SciPy with `tokenizers`, and bins against NumPy."""

import functools
import os
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.fft import dct, idct
from tokenizers import Tokenizer

import stepform as sf
from statistics_cases import real_robot
from sweep import HORIZON, RANDOM
from timing import Call, Case

CHUNKS = 256
Floats = NDArray[np.float32]


def _smooth(chunks: int, width: int) -> Floats:
    """A place, a speed and a little noise: about 5 tokens for each dimension, as robots have."""
    place, speed = RANDOM.uniform(-0.6, 0.6, (2, chunks, 1, width))
    noise = RANDOM.normal(0, 0.002, (chunks, HORIZON, width)).cumsum(1)
    x: Floats = (place + speed**3 * np.linspace(0, 2, HORIZON)[:, None] + noise).astype(np.float32)
    return x


class _Peer:
    """The reference's steps, without its Python loop over the values."""

    def __init__(self, fast: sf.FastTokenizer) -> None:
        self.scale, self.min_token = fast.scale, fast.min_token
        with tempfile.TemporaryDirectory() as folder:
            fast.save(folder)
            self.bpe = Tokenizer.from_file(f"{folder}/tokenizer.json")

    def encode(self, x: Floats) -> NDArray[np.int32]:
        coefficients = np.rint(dct(x.astype(np.float64), axis=1, norm="ortho") * self.scale)
        points = (coefficients - self.min_token).astype("<u4")
        texts = [chunk.tobytes().decode("utf-32-le") for chunk in points]
        rows = [encoding.ids for encoding in self.bpe.encode_batch_fast(texts)]
        ids = np.full((len(rows), max(map(len, rows))), -1, np.int32)
        for padded, row in zip(ids, rows, strict=True):
            padded[: len(row)] = row
        return ids

    def decode(self, rows: list[list[int]]) -> object:
        points = np.frombuffer("".join(self.bpe.decode_batch(rows)).encode("utf-32-le"), "<i4")
        coefficients = (points + self.min_token).reshape(len(rows), HORIZON, -1)
        return idct(coefficients / self.scale, axis=1, norm="ortho")


def _recorded(episodes: Any, chunks: int) -> Floats:
    """Chunks of a recording, between about -1 and 1."""
    low, high = np.quantile(episodes.actions, [0.01, 0.99], axis=0)
    rows = RANDOM.integers(episodes.num_frames - HORIZON, size=(chunks, 1)) + np.arange(HORIZON)
    x = 2 * (episodes.actions[rows] - low) / (high - low + 1e-6) - 1
    return np.asarray(x.clip(-1, 1), np.float32)


def _fast_cases(data: str, chunks: Callable[[int], Floats]) -> Iterator[Case]:
    fast, x = sf.FastTokenizer.fit(chunks(1000)), chunks(CHUNKS)
    ids, counts = fast.encode(x)
    rows = [row[:count].tolist() for row, count in zip(ids, counts, strict=True)]
    peer, labels, name = _Peer(fast), {"data": data, "width": x.shape[2]}, "SciPy and tokenizers"
    encoders: dict[str, Call] = {name: functools.partial(peer.encode, x)}
    yield Case("FAST encode", labels, lambda: fast.encode(x)[0], encoders, tolerance=0, rounds=5)
    decoders: dict[str, Call] = {name: functools.partial(peer.decode, rows)}
    yield Case("FAST decode", labels, lambda: fast.decode(ids, counts)[0], decoders)
    edges, bins = np.linspace(-1, 1, 257)[:-1], sf.BinTokenizer()
    yield Case("bins", labels, lambda: bins.encode(x), {"NumPy": lambda: np.digitize(x, edges) - 1})


def cases(device: str, quick: bool) -> Iterator[Case]:
    os.environ["RAYON_NUM_THREADS"] = str(sf.get_num_threads())  # Those of `tokenizers`.
    if device == "cpu":
        for width in (32,) if quick else (7, 32):
            yield from _fast_cases("made up", functools.partial(_smooth, width=width))
        if (robot := real_robot()) is not None:
            yield from _fast_cases("a real robot", functools.partial(_recorded, robot))

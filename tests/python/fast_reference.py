"""FAST as its definition has it, with SciPy and `tokenizers`."""

import json

import numpy as np
import tokenizers
from scipy.fft import dct, idct

import stepform as sf


class Reference:
    def __init__(self, fast, folder):
        fast.save(folder)
        self.bpe = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        config = json.loads((folder / "processor_config.json").read_text())
        self.scale, self.min_token = config["scale"], config["min_token"]

    def coefficients(self, x):
        return np.rint(dct(x.astype(np.float64), axis=1, norm="ortho") * self.scale)

    def encode(self, x):
        points = np.maximum(self.coefficients(x) - self.min_token, 0).astype("<u4")
        texts = [chunk.tobytes().decode("utf-32-le") for chunk in points]
        return [encoding.ids for encoding in self.bpe.encode_batch(texts)]

    def round_trip(self, x):
        return idct(self.coefficients(x) / self.scale, axis=1, norm="ortho")


def rows(ids, counts):
    return [row[:count].tolist() for row, count in zip(ids, counts, strict=True)]


def smooth_chunks(count, horizon, width, seed=0):
    random = np.random.default_rng(seed)
    steps = random.normal(0, 0.03, (count, horizon, width)).cumsum(1)
    return (random.uniform(-0.8, 0.8, (count, 1, width)) + steps).astype(np.float32)


def small_fast(horizon=8, width=3, **options):
    return sf.FastTokenizer.fit(smooth_chunks(60, horizon, width), 400, **options)

"""What `doctor` runs on each GPU and on the CPU: a call for every family of kernels."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

import stepform as sf
from stepform import _core
from stepform._arrays import arrays
from stepform._arrays.arrays import Array
from stepform._options import Options

_DELTA = [True] * 14
# With every family of rotation, and as wide for the model as it is stored.
_RELATIVE = (
    sf.Pose(0, "euler_xyz", to="rot6d_rows"),
    sf.Pose(6, "rot6d_cols", to="rotvec", frame="world", state_rotation="quat_wxyz"),
    sf.Angle(15),
)


@dataclass(frozen=True)
class Case:
    name: str
    run: Callable[[int], list[Array]]  # On a device.
    needs_torch: bool = False
    needs_ops: bool = False


class _Calls:
    """Odd sizes reach the kernels' edge handling."""

    def __init__(self, with_torch: bool) -> None:
        random = np.random.default_rng(0)
        self.x = random.normal(size=(9, 50, 23)).astype(np.float32)
        self.mean, self.std = random.normal(size=(50, 23)), random.uniform(0.5, 2, (50, 23))
        stats = sf.NormStats(per_timestamp_mean=self.mean, per_timestamp_std=self.std)
        self.normalizer = sf.Normalizer(stats, per_timestamp=True)
        rows = self.x.reshape(-1, 23), self.x[::-1].reshape(-1, 23)
        self.episodes = sf.Episodes(*rows, [0, 30, 200, 450])
        self.with_torch = with_torch

    def data(self, dtype: str, device: int) -> Array:
        if not self.with_torch:
            return arrays.to_device(self.x.astype(dtype), device)
        import torch

        return arrays.to_device(torch.from_numpy(self.x).to(getattr(torch, dtype)), device)

    def hold_last(self, device: int) -> list[Array]:
        return [sf.hold_last(self.data(dtype, device), 10) for dtype in ("float32", "float16")]

    def strided_hold_last(self, device: int) -> list[Array]:
        return [sf.hold_last(self.data("float32", device).transpose(1, 2), 10)]

    def affine(self, dtype: str, device: int) -> list[Array]:
        return [self.normalizer.normalize(self.data(dtype, device))]

    def strided_affine(self, dtype: str, device: int) -> list[Array]:
        y, state = self.data(dtype, device), arrays.to_device(self.x[:, 0], device)
        return [self.normalizer.unnormalize(y, state=state, delta=_DELTA, width=14)]

    def gather(self, dtype: str, hold_window: int, device: int) -> list[Array]:
        chunker = sf.Chunker(
            self.episodes.to(arrays.device_name(device)),
            50,
            delta=_DELTA,
            hold_window=hold_window,
            actions=self.normalizer,
            pad_to=32,
            dtype=dtype,
        )
        return list(chunker(np.arange(0, 450, 7)).values())

    def strides_and_history(self, device: int) -> list[Array]:
        """In the dense kernel, the general one, and the one for poses."""
        episodes = self.episodes.to(arrays.device_name(device))
        plain = Options(horizon=20, first_step=-3, stride=3, state_steps=(-4, -2, 0))
        chunks = plain, replace(plain, hold_window=2), replace(plain, relative=_RELATIVE)
        batches = (sf.Chunker._of(episodes, chunk)(np.arange(0, 450, 29)) for chunk in chunks)
        return [part for batch in batches for part in batch.values()]

    def mixed_batches(self, device: int) -> list[Array]:
        """Their actions, state and flags have rows that move 16, 4 and 1 bytes at a time."""
        episodes = self.episodes.to(arrays.device_name(device))
        chunkers = [sf.Chunker(episodes, 4, delta=delta) for delta in (None, _DELTA)]
        loader = sf.ChunkLoader(chunkers, 301, weights=[1, 2], rank=0, world_size=1)
        return [part for batch in loader for part in batch.values()]

    def statistics(self, device: int) -> list[Array]:
        name = arrays.device_name(device)
        found = sf.compute_stats(self.episodes, horizon=8, delta=_DELTA, device=name)["actions"]
        return [found.q01, found.max, found.per_timestamp_q99]

    def mixture_statistics(self, device: int) -> list[Array]:
        """One source has runs of starts, and gaps between them."""
        rows = self.x.reshape(-1, 23)[:, :3]
        gapped = sf.Episodes(rows, rows[::-1], [0, 30, 450], starts=np.arange(450) % 7 < 4)
        mixture = sf.Mixture([gapped, sf.Episodes(2 * rows[:90], rows[:90])], [1, 2])
        name = arrays.device_name(device)
        found = [
            sf.compute_stats(source, horizon=2, delta=[True] * 2, device=name)["actions"]
            for source in (gapped, mixture)
        ]
        return [field for each in found for field in (each.q01, each.per_timestamp_q99)]

    def poses(self, dtype: str, device: int) -> list[Array]:
        y, state = self.data(dtype, device), arrays.to_device(self.x[:, 0], device)
        episodes = self.episodes.to(arrays.device_name(device))
        chunker = sf.Chunker(
            episodes,
            50,
            relative=_RELATIVE,
            actions=self.normalizer,
            dtype=dtype,
            accept=["rotation"],  # Random rows are not of length 1.
        )
        rotations = arrays.to_device(self.x[..., :4].astype(dtype), device)
        return [
            *chunker(np.arange(0, 450, 7)).values(),
            self.normalizer.unnormalize(y, state=state, relative=_RELATIVE),
            sf.convert_rotation(rotations, "quat_xyzw", "euler_ZYX"),
        ]

    def pose_statistics(self, device: int) -> list[Array]:
        episodes = sf.Episodes(self.x[0, :, :6], self.x[1, :, :6], [0, 20, 50])
        name = arrays.device_name(device)
        found = sf.compute_stats(episodes, horizon=2, relative=_RELATIVE[:1], device=name)
        return [found["actions"].q01, found["actions"].per_timestamp_q99]

    def pose_gradient(self, device: int) -> list[Array]:
        y, state = self.data("float32", device).requires_grad_(), self.data("float32", device)[:, 0]
        self.normalizer.unnormalize(y, state=state.detach(), relative=_RELATIVE).sum().backward()
        return [y.grad]

    def statistics_in_shards(self, device: int) -> list[Array]:
        """A GPU takes shards by histograms."""
        rows = self.x.reshape(-1, 23)[:, :3]
        shard = sf.Episodes(rows, None, [0, 30, 450]).to(arrays.device_name(device))
        options = Options(horizon=2).native_stats((0.01, 0.99), 1 << 20)
        engine = _core.StatsEngine(3, 0, options, device)
        while not engine.done:
            engine.add(shard, lambda frames: None)
            engine.end_pass()
        found = engine.result()["actions"]
        return [found["q01"], found["max"], found["per_timestamp_q99"]]

    def products(self, device: int) -> list[Array]:
        chunks = self.x[:, :3].astype(np.float64)
        given = chunks, self.mean[:3], self.x[:, :3, 0] > 1, np.zeros((69, 69))
        placed = [arrays.to_device(np.ascontiguousarray(x), device) for x in given]
        _core.add_products(*placed)
        return placed[-1:]

    def bins(self, device: int) -> list[Array]:
        bins = sf.BinTokenizer("openvla")
        ids = [bins.encode(self.data(dtype, device)) for dtype in ("float32", "float16", "float64")]
        return [*ids, bins.decode(ids[0])]

    def custom_op(self, device: int) -> list[Array]:
        import torch

        name = arrays.device_name(device)
        tensors = [arrays.as_tensor(array, name) for array in (self.x, self.mean, self.std)]
        return [torch.ops.stepform.normalize(*tensors)]


def cases(with_torch: bool) -> Iterator[Case]:
    """Without Torch there are no strided arrays on a GPU, and no bfloat16 ones on the CPU."""
    calls = _Calls(with_torch)
    yield Case("hold_last", calls.hold_last)
    yield Case("strided hold_last", calls.strided_hold_last, needs_torch=True)
    for dtype in ("float32", "float16", "bfloat16", "float64"):
        families = {
            "affine": functools.partial(calls.affine, dtype),
            "strided affine": functools.partial(calls.strided_affine, dtype),
            "dense gather": functools.partial(calls.gather, dtype, 1),
            "general gather": functools.partial(calls.gather, dtype, 3),
        }
        if dtype == "float64":
            del families["dense gather"]  # There is none.
        for name, run in families.items():
            yield Case(f"{name}, {dtype}", run, needs_torch=dtype == "bfloat16")
    for dtype in ("float32", "float64"):
        yield Case(f"poses, {dtype}", functools.partial(calls.poses, dtype))
    yield Case("strides and state history", calls.strides_and_history)
    yield Case("batches of a mixture", calls.mixed_batches)
    yield Case("statistics", calls.statistics)
    yield Case("statistics of starts and mixtures", calls.mixture_statistics)
    yield Case("pose statistics", calls.pose_statistics)
    yield Case("pose gradient", calls.pose_gradient, needs_torch=True, needs_ops=True)
    yield Case("statistics in shards", calls.statistics_in_shards)
    yield Case("correlation", calls.products)
    yield Case("bins", calls.bins)
    yield Case("tables, as a custom op", calls.custom_op, needs_torch=True, needs_ops=True)

"""What `doctor` runs on each GPU and on the CPU: a call for every family of kernels."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

import stepform as sf
from stepform import _core
from stepform._arrays import arrays
from stepform._arrays.arrays import Array, device_name, to_device
from stepform._options import Options

_DELTA = [True] * 14
# With every family of rotation, and as wide for the model as it is stored.
_RELATIVE = (
    sf.Pose(0, "euler_xyz", to="rot6d_rows"),
    sf.Pose(6, "rot6d_cols", to="rotvec", frame="world", state_rotation="quat_wxyz"),
    sf.Angle(15),
)


class Case(NamedTuple):
    name: str
    run: Callable[[int], list[Array]]  # On a device.
    needs_torch: bool = False
    needs_ops: bool = False


def cases(with_torch: bool) -> Iterator[Case]:
    """Without Torch there are no strided arrays on a GPU, and no bfloat16 ones on the CPU."""
    if with_torch:
        import torch

    # Odd sizes reach the kernels' edge handling.
    random = np.random.default_rng(0)
    x = random.normal(size=(9, 50, 23)).astype(np.float32)
    mean, std = random.normal(size=(50, 23)), random.uniform(0.5, 2, (50, 23))
    stats = sf.NormStats(per_timestamp_mean=mean, per_timestamp_std=std)
    scaling = sf.Normalizer(stats, per_timestamp=True)
    wide = sf.Episodes(x.reshape(-1, 23), x[::-1].reshape(-1, 23), [0, 30, 200, 450])
    rows = wide.actions[:, :3]

    def data(dtype: str, device: int) -> Array:
        values = torch.from_numpy(x).to(getattr(torch, dtype)) if with_torch else x.astype(dtype)
        return to_device(values, device)

    def hold_last(device: int) -> list[Array]:
        return [sf.hold_last(data(dtype, device), 10) for dtype in ("float32", "float16")]

    def strided_hold_last(device: int) -> list[Array]:
        return [sf.hold_last(data("float32", device).transpose(1, 2), 10)]

    def affine(dtype: str, device: int) -> list[Array]:
        return [scaling.normalize(data(dtype, device))]

    def strided_affine(dtype: str, device: int) -> list[Array]:
        y, state = data(dtype, device), to_device(x[:, 0], device)
        return [scaling.unnormalize(y, state=state, delta=_DELTA, width=14)]

    def gather(chunk: Options, dtype: str, device: int) -> list[Array]:
        chunker = sf.Chunker._of(wide.to(device_name(device)), chunk, scaling, None, dtype)
        return list(chunker(np.arange(0, 450, 7)).values())

    def poses(dtype: str, device: int) -> list[Array]:
        y, state = data(dtype, device), to_device(x[:, 0], device)
        rotations = to_device(x[..., :4].astype(dtype), device)
        return [
            *gather(Options(horizon=50, relative=_RELATIVE), dtype, device),
            scaling.unnormalize(y, state=state, relative=_RELATIVE),
            sf.convert_rotation(rotations, "quat_xyzw", "euler_ZYX"),
        ]

    def strides_and_history(device: int) -> list[Array]:
        """In the dense kernel, the general one, and the one for poses."""
        plain = Options(horizon=20, first_step=-3, stride=3, state_steps=(-4, -2, 0))
        chunks = plain, replace(plain, hold_window=2), replace(plain, relative=_RELATIVE)
        return [part for chunk in chunks for part in gather(chunk, "float32", device)]

    def mixed_batches(device: int) -> list[Array]:
        """Their actions, state and flags have rows that move 16, 4 and 1 bytes at a time."""
        chunkers = [sf.Chunker(wide.to(device_name(device)), 4, delta=d) for d in (None, _DELTA)]
        loader = sf.ChunkLoader(chunkers, 301, weights=[1, 2], rank=0, world_size=1)
        return [part for batch in loader for part in batch.values()]

    def statistics(sources: list[object], options: dict[str, Array], device: int) -> list[Array]:
        each = [sf.compute_stats(s, device=device_name(device), **options) for s in sources]
        return [vars(s["actions"])[f] for s in each for f in ("q01", "max", "per_timestamp_q99")]

    def pose_gradient(device: int) -> list[Array]:
        y, state = data("float32", device).requires_grad_(), data("float32", device)[:, 0]
        scaling.unnormalize(y, state=state.detach(), relative=_RELATIVE).sum().backward()
        return [y.grad]

    def statistics_in_shards(device: int) -> list[Array]:
        """A GPU takes shards by histograms."""
        shard = sf.Episodes(rows, None, [0, 30, 450]).to(device_name(device))
        options = Options(horizon=2).native_stats((0.01, 0.99), 1 << 20)
        engine = _core.StatsEngine(3, 0, options, device)
        while not engine.done:
            engine.add(shard, lambda frames: None)
            engine.end_pass()
        return [engine.result()["actions"][f] for f in ("q01", "max", "per_timestamp_q99")]

    def products(device: int) -> list[Array]:
        given = x[:, :3].astype(np.float64), mean[:3], x[:, :3, 0] > 1, np.zeros((69, 69))
        placed = [to_device(np.ascontiguousarray(array), device) for array in given]
        _core.add_products(*placed)
        return placed[-1:]

    def bins(device: int) -> list[Array]:
        bins = sf.BinTokenizer("openvla")
        ids = [bins.encode(data(dtype, device)) for dtype in ("float32", "float16", "float64")]
        return [*ids, bins.decode(ids[0])]

    def custom_op(device: int) -> list[Array]:
        tensors = [arrays.as_tensor(array, device_name(device)) for array in (x, mean, std)]
        return [torch.ops.stepform.normalize(*tensors)]

    yield Case("hold_last", hold_last)
    yield Case("strided hold_last", strided_hold_last, needs_torch=True)
    dense = Options(horizon=50, delta=_DELTA, pad_to=32)
    families: dict[str, Callable[[str, int], list[Array]]] = {
        "affine": affine,
        "strided affine": strided_affine,
        "dense gather": functools.partial(gather, dense),
        "general gather": functools.partial(gather, replace(dense, hold_window=3)),
    }
    for dtype in ("float32", "float16", "bfloat16", "float64"):
        for name, run in families.items():
            if (name, dtype) != ("dense gather", "float64"):  # There is none.
                yield Case(f"{name}, {dtype}", functools.partial(run, dtype), dtype == "bfloat16")
    for dtype in ("float32", "float64"):
        yield Case(f"poses, {dtype}", functools.partial(poses, dtype))
    yield Case("strides and state history", strides_and_history)
    yield Case("batches of a mixture", mixed_batches)
    # This source has runs of starts, and gaps between them.
    gapped = sf.Episodes(rows, rows[::-1], [0, 30, 450], starts=np.arange(450) % 7 < 4)
    mixture = sf.Mixture([gapped, sf.Episodes(2 * rows[:90], rows[:90])], [1, 2])
    posed = sf.Episodes(x[0, :, :6], x[1, :, :6], [0, 20, 50])
    counted: dict[str, tuple[list[object], dict[str, Array]]] = {
        "statistics": ([wide], {"horizon": 8, "delta": _DELTA}),
        "statistics of starts and mixtures": (
            [gapped, mixture],
            {"horizon": 2, "delta": _DELTA[:2]},
        ),
        "pose statistics": ([posed], {"horizon": 2, "relative": _RELATIVE[:1]}),
    }
    for name, arguments in counted.items():
        yield Case(name, functools.partial(statistics, *arguments))
    yield Case("pose gradient", pose_gradient, needs_torch=True, needs_ops=True)
    yield Case("statistics in shards", statistics_in_shards)
    yield Case("correlation", products)
    yield Case("bins", bins)
    yield Case("tables, as a custom op", custom_op, needs_torch=True, needs_ops=True)

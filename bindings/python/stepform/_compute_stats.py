"""Exact statistics of episodes' chunks."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from stepform import _arrays, _core
from stepform._arrays import HOST
from stepform._dimensions import Booleans, Integers, native_delta
from stepform._episodes import Episodes
from stepform._norm_stats import NormStats
from stepform._normalizer import choose
from stepform._progress import progress_bar
from stepform._read import Reading
from stepform._shards import Budget, Shards, shards_of_episodes, shards_of_files

# With fewer values than this, the CPU is done about as soon as CUDA has started.
_VALUES_WORTH_A_GPU = 1 << 31


@dataclass(frozen=True)
class Counting:
    """Which values enter the statistics."""

    horizon: int = 1
    first_step: int = 0
    delta: Booleans | None = None
    state_index: Integers | None = None
    hold_window: int = 1
    edge: str = "repeat"

    def native(self, quantiles: Sequence[float] = (), workspace: int = 0) -> _core.StatsOptions:
        return _core.StatsOptions(
            _core.ChunkWindow(self.horizon, self.first_step, self.hold_window),
            native_delta(self.delta, self.state_index),
            choose(_core.Edge, "edge", self.edge),
            [float(quantile) for quantile in quantiles],
            workspace,
        )


def compute_stats(
    source_or_episodes: Any,
    *,
    horizon: int = 1,
    first_step: int = 0,
    delta: Booleans | None = None,
    state_index: Integers | None = None,
    hold_window: int = 1,
    edge: str = "repeat",
    quantiles: Sequence[float] = (0.01, 0.99),
    device: Any = "auto",
    memory: int | str | None = None,
    progress: bool = False,
    **read_options: Any,
) -> dict[str, NormStats]:
    """Exact count, mean, std, min, max and quantiles of the "actions", and of the "state" if any.

    The actions' statistics are those of every frame's chunk, pooled and per timestamp. `edge` says
    what counts where a chunk runs past its episode: "repeat" all of it, "drop" none of it, "mask"
    the steps inside. `read_options` are those of `read_episodes`. Files that take more than
    `memory` (4 GiB) are read in several passes, with the same result.
    """
    counting = Counting(horizon, first_step, delta, state_index, hold_window, edge)
    for quantile in quantiles:
        _core.quantile_field(quantile)  # Like the next line, it fails before anything is read.
    counting.native()
    budget = Budget.of(memory)
    source = source_or_episodes
    if not isinstance(source, Episodes):
        source = Reading.of(source, **read_options)
    elif given := [name for name, value in read_options.items() if value is not None]:
        raise TypeError(f"{', '.join(given)} can be given only with a source to read")
    shards, chosen = open_shards(source, counting, device, budget, progress)
    return run_passes(shards, counting, quantiles, chosen, budget, progress)


def open_shards(
    source: Episodes | Reading, counting: Counting, device: Any, budget: Budget, progress: bool
) -> tuple[Shards, int]:
    """The shards, and the device that they come on."""
    automatic = device == "auto"
    chosen = HOST if automatic else _arrays.parse_device(device)
    if isinstance(source, Reading):
        source.require_finite = counting.hold_window <= 1  # Rows that hold-last skips may be blank.
        shards = shards_of_files(source, chosen, budget.on(chosen), progress)
        if not automatic or shards.whole is None:
            return shards, chosen
        source = shards.whole
    if automatic:
        chosen = _arrays.device_of(source.actions)
        values = source.num_frames * counting.horizon * source.actions.shape[1]
        if chosen == HOST and values >= _VALUES_WORTH_A_GPU and _core.backends().cuda_devices:
            chosen = _arrays.parse_device("cuda")
    return shards_of_episodes(source, chosen, budget.on(chosen)), chosen


class _Passes:
    """Makes the engine from the first shard, since `prepare` decides the widths."""

    def __init__(self, options: _core.StatsOptions, device: int, guesses: bool) -> None:
        self._arguments = (options, device)
        self._guesses = guesses
        self.engine: Any = None
        self.advance: Callable[[int], object]

    def add(self, shard: Episodes) -> None:
        if self.engine is None:
            widths = (shard.actions.shape[1], shard.state_width)
            self.engine = _core.StatsEngine(*widths, *self._arguments)
            if self._guesses:
                self.engine.guess(shard)
        self.engine.add(shard, self.advance)


def run_passes(
    shards: Shards,
    counting: Counting,
    quantiles: Sequence[float],
    device: int,
    budget: Budget,
    progress: bool,
) -> dict[str, NormStats]:
    options = counting.native(quantiles, budget.on(device).workspace)
    passes = _Passes(options, device, guesses=shards.whole is not None)
    for number in itertools.count(1):
        with progress_bar(progress, f"Pass {number}", shards.frames, " frames") as passes.advance:
            shards.each(passes.add)
        passes.engine.end_pass()
        if passes.engine.done:
            break

    results = passes.engine.result()
    for fields in results.values():
        fields |= {name: v.astype(int) for name, v in fields.items() if name.endswith("count")}
    return {key: NormStats(**fields) for key, fields in results.items()}

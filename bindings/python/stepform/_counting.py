"""Which values enter the statistics."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from stepform import _core
from stepform._dimensions import Booleans, Integers, native_delta
from stepform._normalizer import choose


@dataclass(frozen=True)
class Counting:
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

    def chunk_options(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "edge"}

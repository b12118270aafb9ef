"""Which values enter the statistics."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from stepform import _core
from stepform._options import Booleans, Integers, choose, native_delta, native_window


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
            native_window(self.horizon, self.first_step, self.hold_window),
            native_delta(self.delta, self.state_index),
            choose(_core.Edge, "edge", self.edge),
            [float(quantile) for quantile in quantiles],
            workspace,
        )

    @property
    def needs_finite_rows(self) -> bool:
        """Rows that hold-last skips may be blank."""
        return self.hold_window <= 1

    def chunk_options(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "edge"}

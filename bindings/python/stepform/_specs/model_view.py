"""How a model sees chunks: normalized by which formula, and padded to what width."""

from collections.abc import Sequence
from dataclasses import dataclass

from stepform import _core
from stepform._specs.arguments import (
    CONVENTIONS,
    MODES,
    Convention,
    Mode,
    check_choice,
    freeze,
    integer,
)

USUAL_QUANTILES = (0.01, 0.99)


@dataclass(frozen=True)
class ModelView:
    mode: Mode = "mean_std"
    convention: Convention = "openpi"
    per_timestamp: bool = False
    quantiles: Sequence[float] = USUAL_QUANTILES
    clip: float | None = None
    min_spread: float | None = None
    pad_to: int | None = None

    def __post_init__(self) -> None:
        check_choice(self.mode, "mode", MODES)
        check_choice(self.convention, "convention", CONVENTIONS)
        freeze(
            self,
            per_timestamp=bool(self.per_timestamp),
            quantiles=tuple(map(float, self.quantiles)),
            clip=None if self.clip is None else float(self.clip),
            min_spread=None if self.min_spread is None else float(self.min_spread),
            pad_to=None if self.pad_to is None else integer(self.pad_to, "pad_to"),
        )
        # Checked here, so that a recipe is refused before its statistics take hours.
        if len(self.quantiles) != 2 or not 0 <= self.quantiles[0] < self.quantiles[1] <= 1:
            raise ValueError(f"quantiles must be a low and a high one, not {self.quantiles!r}")
        if self.clip is not None and not self.clip > 0:
            raise ValueError(f"clip must be more than 0, not {self.clip}")
        if self.min_spread is not None and not self.min_spread >= 0:
            raise ValueError(f"min_spread must be 0 or more, not {self.min_spread}")
        if self.pad_to is not None and not 1 <= self.pad_to <= _core.MAX_WIDTH:
            raise ValueError(f"pad_to must be from 1 to {_core.MAX_WIDTH}, not {self.pad_to}")

    def fields(self, mode: Mode | None = None) -> tuple[str, str]:
        """The two statistics that a mode, by default this view's, normalizes with."""
        low, high = map(_core.quantile_field, self.quantiles)
        pairs = {"mean_std": ("mean", "std"), "quantile": (low, high), "min_max": ("min", "max")}
        return pairs[mode or self.mode]

    def differences(self, recorded: "ModelView") -> list[str]:
        """The options in which this gives a model other numbers than the recorded view does."""
        differs = {name: value != vars(recorded)[name] for name, value in vars(self).items()}
        differs["quantiles"] &= self.mode == "quantile"
        differs["pad_to"] &= None not in (self.pad_to, recorded.pad_to)
        return [name for name, is_other in differs.items() if is_other]

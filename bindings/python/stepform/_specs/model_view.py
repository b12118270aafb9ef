"""How a model sees chunks: normalized by which formula, and padded to what width."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

from stepform import _core
from stepform._specs.arguments import (
    CONVENTIONS,
    RECIPE_MODES,
    Booleans,
    Convention,
    RecipeMode,
    Role,
    booleans,
    check_choice,
    freeze,
    integer,
)

USUAL_QUANTILES = (0.01, 0.99)
# Those that hold a flag for each dimension. Dimensions past the last flag count as false.
FLAG_OPTIONS = ("mask", "mean_std_on", "state_mean_std_on")
# Those that are None unless the state, or some dimensions, are treated apart.
FINER_OPTIONS = (*FLAG_OPTIONS, "state_mode", "state_quantiles", "eps")


def _pair(quantiles: Sequence[float], name: str) -> tuple[float, ...]:
    pair = tuple(map(float, quantiles))
    if len(pair) != 2 or not 0 <= pair[0] < pair[1] <= 1:
        raise ValueError(f"{name} must be a low and a high one, not {pair!r}")
    return pair


def _chosen(flags: Booleans | None) -> set[int] | None:
    return None if flags is None else {d for d, is_set in enumerate(flags) if is_set}


@dataclass(frozen=True)
class ModelView:
    mode: RecipeMode = "mean_std"
    convention: Convention = "openpi"
    per_timestamp: bool = False
    quantiles: Sequence[float] = USUAL_QUANTILES
    clip: float | None = None
    min_spread: float | None = None
    pad_to: int | None = None
    state_mode: RecipeMode | None = None
    state_quantiles: Sequence[float] | None = None
    mask: Booleans | None = None
    mean_std_on: Booleans | None = None
    state_mean_std_on: Booleans | None = None
    eps: float | None = None

    def __post_init__(self) -> None:
        check_choice(self.mode, "mode", RECIPE_MODES)
        if self.state_mode is not None:
            check_choice(self.state_mode, "state_mode", RECIPE_MODES)
        if self.state_quantiles is not None:
            freeze(self, state_quantiles=_pair(self.state_quantiles, "state_quantiles"))
        given = {name: vars(self)[name] for name in FLAG_OPTIONS if vars(self)[name] is not None}
        freeze(self, **{name: booleans(flags, name) for name, flags in given.items()})
        check_choice(self.convention, "convention", CONVENTIONS)
        freeze(
            self,
            per_timestamp=bool(self.per_timestamp),
            quantiles=_pair(self.quantiles, "quantiles"),
            eps=None if self.eps is None else float(self.eps),
            clip=None if self.clip is None else float(self.clip),
            min_spread=None if self.min_spread is None else float(self.min_spread),
            pad_to=None if self.pad_to is None else integer(self.pad_to, "pad_to"),
        )
        # Checked here, so that a recipe is refused before its statistics take hours.
        if self.eps is not None and not 0 < self.eps < math.inf:
            raise ValueError(f"eps must be positive and finite, not {self.eps}")
        if self.eps is not None and self.convention == "gr00t":
            raise ValueError("convention gr00t has no eps")
        if self.clip is not None and not self.clip > 0:
            raise ValueError(f"clip must be more than 0, not {self.clip}")
        if self.min_spread is not None and not self.min_spread >= 0:
            raise ValueError(f"min_spread must be 0 or more, not {self.min_spread}")
        if self.pad_to is not None and not 1 <= self.pad_to <= _core.MAX_WIDTH:
            raise ValueError(f"pad_to must be from 1 to {_core.MAX_WIDTH}, not {self.pad_to}")

    def of_role(self, role: Role) -> "ModelView":
        """With the role's own mode and flags under the plain names."""
        plain = dataclasses.replace(
            self, state_mode=None, state_quantiles=None, state_mean_std_on=None
        )
        if role == "actions":
            return plain
        return dataclasses.replace(
            plain,
            mode=self.state_mode or self.mode,
            quantiles=self.state_quantiles or self.quantiles,
            per_timestamp=False,
            mask=None,
            mean_std_on=self.state_mean_std_on,
        )

    def of_dimensions(self, dimensions: Sequence[int]) -> "ModelView":
        """Of one role, with a flag for each of these dimensions, in their order."""
        chosen = (_chosen(self.mask), _chosen(self.mean_std_on))
        mask, mean_std_on = (None if c is None else [d in c for d in dimensions] for c in chosen)
        return dataclasses.replace(self, mask=mask, mean_std_on=mean_std_on)

    @property
    def modes(self) -> list[RecipeMode]:
        """Of one role: those that it normalizes with."""
        if self.mode == "identity":
            return []
        is_mixed = self.mode != "mean_std" and _chosen(self.mean_std_on)
        return [self.mode, "mean_std"] if is_mixed else [self.mode]

    @property
    def all_quantiles(self) -> list[float]:
        return sorted({*self.quantiles, *(self.state_quantiles or ())})

    def fields(self, mode: RecipeMode | None = None) -> tuple[str, str]:
        """The two statistics that a mode, by default this view's, normalizes with."""
        low, high = map(_core.quantile_field, self.quantiles)
        pairs = {"mean_std": ("mean", "std"), "quantile": (low, high), "min_max": ("min", "max")}
        return pairs.get(mode or self.mode, pairs["mean_std"])

    def differences(self, recorded: "ModelView") -> list[str]:
        """The options in which this gives a model other numbers than the recorded view does."""
        differs = {name: value != vars(recorded)[name] for name, value in vars(self).items()}
        differs["quantiles"] &= self.mode == "quantile"
        for name in FLAG_OPTIONS:
            differs[name] = _chosen(vars(self)[name]) != _chosen(vars(recorded)[name])
        mine, theirs = self.of_role("state"), recorded.of_role("state")
        differs["state_mode"] &= mine.mode != theirs.mode
        differs["state_quantiles"] &= mine.mode == "quantile" and mine.quantiles != theirs.quantiles
        differs["pad_to"] &= None not in (self.pad_to, recorded.pad_to)
        return [name for name, is_other in differs.items() if is_other]

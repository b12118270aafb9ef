"""What to read of a source, and how to run the work on it."""

import inspect
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray

from stepform._arguments import (
    check_choice,
    freeze,
    integer,
    integers,
)

# The state is None where there is none, and either result may be of any kind of array.
Prepare: TypeAlias = Callable[[NDArray[np.float32], Any], tuple[object, object]]
Starts: TypeAlias = Callable[[NDArray[np.float32], NDArray[np.float32] | None], object]
EngineName: TypeAlias = Literal["local", "ray"]
Location: TypeAlias = str | os.PathLike[str]

ENGINE_NAMES: tuple[EngineName, ...] = get_args(EngineName)
CHECKPOINT_SECONDS = 30.0
FUNCTIONS = ("prepare", "starts")


@dataclass(frozen=True)
class ReadSpec:
    """Which frames are read, and what they go through first."""

    episodes: Iterable[int] | None = None
    prepare: Prepare | None = None
    skip_bad: bool = False
    max_frames: int | None = None
    starts: Starts | None = None

    def __post_init__(self) -> None:
        if self.starts is not None and not callable(self.starts):
            raise TypeError(
                "starts must be a function of an episode's (actions, state), not "
                f"{type(self.starts).__name__}: a mask goes to Episodes(starts=)"
            )
        if self.max_frames is not None and integer(self.max_frames, "max_frames") < 1:
            raise ValueError(f"max_frames must be at least 1, not {self.max_frames}")
        if self.episodes is not None:
            freeze(self, episodes=integers(self.episodes, "episodes"))

    @property
    def functions(self) -> dict[str, Prepare | Starts]:
        """The trainer's own code that reading runs, by option."""
        return {name: vars(self)[name] for name in FUNCTIONS if vars(self)[name] is not None}

    @property
    def function_names(self) -> dict[str, str]:
        """As the command line names them. A recipe records these, and never imports them."""
        return {option: _name_of(function) for option, function in self.functions.items()}


def _name_of(function: Callable[..., object]) -> str:
    function = inspect.unwrap(function)  # The command line's wrapper has no name for a partial.
    function = getattr(function, "func", function)
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{named.__module__}:{getattr(named, '__qualname__', '')}"


@dataclass(frozen=True)
class RunSpec:
    """Where and how the work runs. None of it changes a result."""

    device: object = "auto"
    memory: int | str | None = None
    engine: EngineName = "local"
    resume: Location | None = None
    checkpoint_seconds: float = CHECKPOINT_SECONDS
    progress: bool = False

    def __post_init__(self) -> None:
        check_choice(self.engine, "engine", ENGINE_NAMES)

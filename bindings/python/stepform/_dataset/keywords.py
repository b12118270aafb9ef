"""The keywords that say which frames of a source are read, and how the work on them runs."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias, TypedDict, get_args

from stepform._arguments import FUNCTIONS, Location, Prepare, Starts, freeze, integer, integers
from stepform._arrays.gpu_memory import free_memory
from stepform._core import Budget
from stepform.corpus import Summary

EngineName: TypeAlias = Literal["local", "ray", "distributed"]

ENGINE_NAMES: tuple[EngineName, ...] = get_args(EngineName)
CHECKPOINT_SECONDS = 30.0


class FrameOptions(TypedDict, total=False):
    """Keywords that say which frames are read. `read_episodes` describes them."""

    episodes: Iterable[int] | None
    split: str | None
    source_fps: float | Sequence[float] | None
    prepare: Prepare | None
    starts: Starts | None
    skip_bad: bool
    max_frames: int | None
    accept: str | Iterable[str] | None
    summary: Summary | None


class ReadOptions(FrameOptions, total=False):
    """Keywords for reading a source into the memory of a device."""

    device: object
    progress: bool
    cache: Location | None
    memory: int | str | None


class RunOptions(ReadOptions, total=False):
    """Keywords for reading a source and running a job on it. `compute_stats` describes them."""

    engine: EngineName
    resume: Location | None
    checkpoint_seconds: float


@dataclass(frozen=True)
class ReadSpec:
    """Which frames are read, and what they go through first."""

    episodes: Iterable[int] | None = None
    prepare: Prepare | None = None
    skip_bad: bool = False
    max_frames: int | None = None
    starts: Starts | None = None
    split: str | None = None
    source_fps: float | Sequence[float] | None = None  # A list has one for each weighted source.

    def __post_init__(self) -> None:
        if self.split == "" or not isinstance(self.split, str | None):
            raise TypeError(f"split must be a name, such as 'val', not {self.split!r}")
        if self.starts is not None and not callable(self.starts):
            raise TypeError(
                "starts must be a function of an episode's (actions, state), not "
                f"{type(self.starts).__name__}: a mask goes to Episodes(starts=)"
            )
        if self.max_frames is not None:
            freeze(self, max_frames=integer(self.max_frames, "max_frames"))
            if self.max_frames < 1:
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
    cache: Location | None = None

    @property
    def budget(self) -> Budget:
        return Budget(None if self.memory is None else str(self.memory), free_memory)

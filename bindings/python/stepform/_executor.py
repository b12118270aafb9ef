"""The executor, as users hold it. host/recipe does its work."""

from typing import Literal, cast

import numpy as np

from stepform import _core
from stepform._arrays.arrays import Array, SameKind, as_kind_of, to_numpy
from stepform._recipe import Recipe


class Executor:
    """Turns a model's chunks, which overlap and come late, into a command for any moment.

    A tick counts the recipe's frames. Of the chunks that cover one, `merge` takes the newest
    ("replace"), or their mean with weights `exp(-decay * i)` from the oldest on ("ensemble"), or
    fades each in over `blend_steps` ticks ("blend"). Any thread may make any call, and a call that
    is refused changes nothing.
    """

    def __init__(
        self,
        recipe: Recipe,
        merge: Literal["replace", "ensemble", "blend"] = "replace",
        decay: float = 0.01,
        blend_steps: float = 5,
    ) -> None:
        self.recipe = recipe
        self._native = _core.Executor(recipe._native, merge, decay, blend_steps)
        self._dtype = np.dtype(np.float32)

    def observe(self, state: SameKind, tick: float) -> SameKind:
        """Keep the robot's state `[S]` at a whole tick, and return the model's input.

        With `state_steps` that is the history, so observe every tick. Positive steps cannot be
        observed, and their rows are left out. Without a state, give None.
        """
        if state is None:
            self._native.observe_tick(tick)
            return state
        values = to_numpy(state)
        x = np.empty(self._native.observation_shape, "f8" if values.dtype == "f8" else "f4")
        self._native.observe(values, tick, x)
        return cast(SameKind, as_kind_of(x, state))

    def push(self, y: Array, tick: float) -> None:
        """Take the model's chunk `[horizon, width]` for what was observed at `tick`."""
        values = to_numpy(y)
        if values.itemsize == 2 and values.dtype.kind not in "iu":  # It would round the commands.
            values = values.astype(np.float32)
        self._native.push(values, tick)
        self._dtype = values.dtype.newbyteorder("=")

    def push_tokens(self, ids: Array, tick: float) -> None:
        """The same for the ids of a recipe with `tokens`."""
        self.push(_core.chunks_of_tokens(self.recipe._codec, to_numpy(ids)), tick)

    def covers(self, tick: float) -> bool:
        """Whether `command` has one for this tick."""
        return self._native.covers(tick)

    def command(self, tick: float) -> Array:
        """The command `[width]` for a tick, whole or not. Raises IndexError if no chunk covers it.

        It is a NumPy array of float32, or of float64 if the last chunk was.
        """
        command = np.empty(self._native.command_shape, self._dtype)
        self._native.command(tick, command)
        return command

    def prefix(self, tick: float) -> tuple[Array, int]:
        """The commands that are due, as the model's chunk for an observed tick, and their count.

        The later steps repeat the last of those commands. With a count of 0, the chunk is zeros.
        """
        y = np.empty(self._native.chunk_shape, self._dtype)
        return y, self._native.prefix(tick, y)

    def reset(self) -> None:
        """Forget all states and chunks, for a new episode."""
        self._native.reset()

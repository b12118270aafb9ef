"""The executor, as users hold it. host/recipe does its work."""

from typing import Literal, cast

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
        if not isinstance(recipe, Recipe):
            raise TypeError(f"recipe must be a Recipe, as load_recipe gives, not {recipe!r}")
        self.recipe = recipe
        self._native = _core.Executor(recipe._native, merge, decay, blend_steps)

    def observe(self, state: SameKind, tick: float) -> SameKind:
        """Keep the robot's state `[S]` at a whole tick, and return the model's input.

        With `state_steps` that is the history, so observe every tick. Positive steps cannot be
        observed, and their rows are left out. Without a state, give None.
        """
        x = self._native.observe(None if state is None else to_numpy(state), tick)
        return state if state is None else cast(SameKind, as_kind_of(x, state))

    def push(self, y: Array, tick: float) -> None:
        """Take the model's chunk `[horizon, width]` for what was observed at `tick`."""
        self._native.push(to_numpy(y), tick)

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
        return self._native.command(tick)

    def prefix(self, tick: float) -> tuple[Array, int]:
        """The commands that are due, as the model's chunk for an observed tick, and their count.

        The later steps repeat the last of those commands. With a count of 0, the chunk is zeros.
        """
        return self._native.prefix(tick)

    def reset(self) -> None:
        """Forget all states and chunks, for a new episode."""
        self._native.reset()

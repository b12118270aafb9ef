"""Which of the states that a robot gives is the one that its actions are relative to.

TorchScript compiles this module's functions, so they take only numbers and lists of them.
"""

import warnings


def own_step(state_steps: list[int], y_shape: list[int], state_shape: list[int]) -> int:
    """Where the frame's own state lies in a history `[..., K, S]`, or -1 for a state `[..., S]`.

    Only the number of axes tells them apart: `K` may happen to equal the horizon.
    """
    if len(state_steps) == 0 or len(state_shape) < max(len(y_shape), 2):
        return -1
    if len(state_shape) > len(y_shape) or state_shape[-2] != len(state_steps):
        raise ValueError(
            f"state has shape {state_shape}, but y has shape {y_shape}: for each chunk "
            f"[steps, width], give one state [S] or a history [{len(state_steps)}, S]"
        )
    if 0 not in state_steps:
        raise ValueError(
            f"the actions are relative to the present state, which state_steps={state_steps} "
            "leaves out: give that one state for each chunk, in place of the history"
        )
    return state_steps.index(0)


def warn_of_likely_history(horizon: int, y_shape: list[int], state_shape: list[int]) -> None:
    """A state for each row of `y` is allowed, but for a batch of chunks it is seldom meant."""
    if horizon > 1 and len(y_shape) > 2 and y_shape[-2] > 1 and state_shape[:-1] == y_shape[:-1]:
        warnings.warn(
            "state has a row for each step of y, and each step is decoded with its own. If it is a "
            "history, give the recipe state_steps, or give only the present state",
            stacklevel=3,
        )

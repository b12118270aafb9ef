"""A recipe's actions and state, for the modules and the calls that Torch records.

Sizes may be symbols there, so the Codec's rules on shapes are said again. TorchScript compiles
them, so they take only numbers and lists of them.
"""

from collections.abc import Mapping

from stepform import _core
from stepform._arguments import Role
from stepform._arrays.arrays import Array, SameKind, as_tensor
from stepform._arrays.tables import Tables
from stepform._core import DataError
from stepform._options import Options


def check_stored(name: str, width: int, shape: list[int]) -> None:
    if len(shape) == 0 or shape[-1] != width:
        raise ValueError(
            f"{name} must have the width that the robot's has, {width}, and not shape {shape}: "
            "give what is recorded, not encoded or padded"
        )


def steps_left(horizon: int, step: int, per_timestamp: bool, shape: list[int]) -> int:
    """How many rows of a chunk that starts at `step` are real. The rest are a model's padding."""
    if step < 0 or step >= horizon:
        raise ValueError(f"step must be from 0 to {horizon - 1}, not {step}")
    if per_timestamp and len(shape) < 2:
        raise ValueError(f"the actions must be chunks [..., steps, width], not of shape {shape}")
    if horizon == 1 and len(shape) == 2 and shape[0] > 1:
        raise DataError(
            f"the horizon is 1, so shape {shape} may be a batch, or one chunk with padding: give a "
            "batch a step axis, as [B, 1, width], or give the recipe its horizon"
        )
    return horizon - step


def present_step(
    state_steps: list[int], width: int, shape: list[int], state_shape: list[int]
) -> int:
    """Where the present state lies in a history `[..., K, S]`, or -1 for one state `[..., S]`.

    Only the number of axes tells them apart: `K` may happen to equal the horizon.
    """
    check_stored("state", width, state_shape)
    if len(state_shape) == max(len(shape) - 1, 1):
        return -1
    length = len(state_steps)
    if length == 0 or len(state_shape) != len(shape) or state_shape[-2] != length:
        history = f" or a history [{length}, S]" if length > 0 else ""
        raise DataError(
            f"state has shape {state_shape}, but the chunks have shape {shape}: for each chunk "
            f"[steps, width], give one state [S]{history}"
        )
    if 0 not in state_steps:
        raise ValueError(
            "the actions are relative to the present state, which state_steps leaves out: give "
            "that one state for each chunk, in place of the history"
        )
    return state_steps.index(0)


def base_step(state_steps: list[int], shape: list[int]) -> int:
    """The step of a state's history that it is relative to, or -1 for the state itself."""
    if len(state_steps) == 0:
        return -1
    if len(shape) < 2 or shape[-2] != len(state_steps):
        raise DataError(
            f"state has shape {shape}, but this recipe's history is relative to the present "
            f"state: give it whole, as [..., {len(state_steps)}, S]"
        )
    return state_steps.index(0)


def check_output(is_floating: bool, horizon: int, widths: list[int], shape: list[int]) -> None:
    """`widths` are those of a model's row, without padding and with it, if they are known."""
    if not is_floating:
        raise DataError("y must hold a model's floating-point output, not integers")
    if len(widths) > 0 and (len(shape) == 0 or shape[-1] < widths[0]):
        raise ValueError(f"y has shape {shape}, but the model's rows have width {widths[0]}")
    ends_in_steps = len(shape) > 1 and shape[-1] not in widths and shape[-1] == horizon
    if ends_in_steps and shape[-2] > 1 and shape[-2] in widths:
        raise DataError(
            f"y has shape {shape}, as if its dimensions came before its steps: transpose it to "
            "[..., steps, width], or give the recipe its pad_to"
        )


class Track:
    """One role of a recipe, as the custom ops take it. `widths` are the model's, by role, unpadded.

    It takes the shapes that the Codec takes, and gives its bits. It looks at no value, so where the
    Codec would refuse a model's output, the result is NaN.
    """

    def __init__(
        self, normalizer: _core.Normalizer, options: Options, role: Role, widths: Mapping[str, int]
    ) -> None:
        own, delta = options.track(role), options.native.parts(role)
        self.role = role
        self.tables = Tables(normalizer, f"mode={own.mode!r}, convention={own.convention!r}")
        self.chunk = options.chunk
        self.per_timestamp = own.per_timestamp
        self.needs_state = delta.reads_state
        stored = options.stored_widths(widths)
        self.width, self.stored_width = widths[role], stored[role]
        self.state_width = stored["state"]
        self.slots = list((options.slots if role == "actions" else options.state_slots) or ())
        # Of a model's row, without padding and with it.
        self.least_width = _core.padded_width(self.width, self.slots, 0, "slots")
        self.padded_width = max(self.least_width, own.pad_to or 0)
        # The custom ops know no slots. They pad with one zero, and each column is then picked.
        self.op_width = self.width + 1 if self.slots else self.padded_width
        dimensions = {slot: d for d, slot in enumerate(self.slots)}
        self.picks = [dimensions.get(c, self.width) for c in range(self.padded_width) if self.slots]
        # The relative step: a plan's codes, or plain deltas' columns.
        has_plan = role == "state" or not delta.is_plain
        self.codes = delta.codes() if has_plan else []
        self.columns = [] if has_plan else delta.columns(self.width, self.state_width)

    def encode(self, x: SameKind, state: Array | None = None, step: int = 0) -> SameKind:
        """From a tensor of stored rows to the model's."""
        from stepform._arrays import recorded

        given: Array = x
        check_stored(self.role, self.stored_width, list(given.shape))
        rows, base = self._real_steps(x, step), self._present(state, x)
        step_of = self.columns, self.codes, self.width, step
        rows = recorded.encode_rows(self.tables, rows, base, *step_of, self.op_width)
        return recorded.deliver(recorded.picked(self.tables, rows, self.picks), None)

    def decode(self, y: SameKind, state: Array | None = None, step: int = 0) -> SameKind:
        """The inverse. Commands are float32, whatever precision the model has, or float64."""
        from stepform._arrays import recorded

        if self.role == "state" and (self.needs_state or self.chunk.state_sincos):
            cause = "is relative to the present" if self.needs_state else "has sines and cosines"
            raise DataError(f"this recipe's state cannot be decoded, since it {cause}")
        given: Array = y
        horizon = self.chunk.horizon if self.role == "actions" else 0
        widths = [self.least_width, self.padded_width]
        check_output(given.is_floating_point(), horizon, widths, list(given.shape))
        given = given.float() if self.role == "actions" and given.element_size() < 4 else given
        rows = recorded.picked(self.tables, self._real_steps(given, step), self.slots)
        step_of = self.columns, self.codes, self.width, step
        rows = recorded.decode_rows(self.tables, rows, self._present(state, y), *step_of)
        return recorded.deliver(rows, None)

    def _real_steps(self, x: Array, step: int) -> Array:
        from stepform._arrays.torch_ops import first_steps

        if self.role == "state":
            return x
        steps = steps_left(self.chunk.horizon, step, self.per_timestamp, list(x.shape))
        return x if x.dim() < 2 else first_steps(x, steps)

    def _present(self, state: Array | None, x: Array) -> Array | None:
        if not self.needs_state:
            return None
        if self.role == "state":
            state, place = x, base_step(self.chunk.history, list(x.shape))
        elif state is None:
            raise ValueError("this recipe's actions are relative to the state: give the robot's")
        else:
            state = as_tensor(state, x.device)
            shapes = list(x.shape), list(state.shape)
            place = present_step(self.chunk.history, self.state_width, *shapes)
        return state if place < 0 else state.select(-2, place)

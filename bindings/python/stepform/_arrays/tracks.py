"""A recipe's actions and state, for arrays that its Codec does not take: tensors and a GPU's.

TorchScript compiles the functions on shapes, so they take only numbers and lists of them.
"""

from collections.abc import Mapping

import numpy as np

from stepform import _core
from stepform._arguments import Role
from stepform._arrays import arrays, dlpack
from stepform._arrays.arrays import Array, SameKind
from stepform._arrays.tables import Tables
from stepform._core import DataError
from stepform._options import Options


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


def present_step(state_steps: list[int], shape: list[int], state_shape: list[int]) -> int:
    """Where the present state lies in a history `[..., K, S]`, or -1 for one state `[..., S]`.

    Only the number of axes tells them apart: `K` may happen to equal the horizon.
    """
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


def check_axes(horizon: int, widths: list[int], shape: list[int]) -> None:
    """Refuses a model's output that is `[..., width, steps]`."""
    ends_in_steps = len(shape) > 1 and shape[-1] not in widths and shape[-1] == horizon
    if ends_in_steps and shape[-2] > 1 and shape[-2] in widths:
        raise DataError(
            f"y has shape {shape}, as if its dimensions came before its steps: transpose it to "
            "[..., steps, width], or give the recipe its pad_to"
        )


class Track:
    """One role of a recipe, in both directions. `widths` are the model's, by role, unpadded.

    It takes the shapes that the Codec takes, and gives its bits. It looks at no value, so it never
    waits for a GPU: where the Codec would refuse a model's output, the result is NaN.
    """

    def __init__(
        self, normalizer: _core.Normalizer, options: Options, role: Role, widths: Mapping[str, int]
    ) -> None:
        own = options.track(role)
        self.role = role
        self.tables = Tables(normalizer, f"mode={own.mode!r}, convention={own.convention!r}")
        self.chunk = options.chunk
        self.per_timestamp = own.per_timestamp
        self._delta = options.native.parts(role)
        self.needs_state = self._delta.reads_state
        stored = options.stored_widths(widths)
        self.width, self.stored_width, self.state_width = (
            widths[role],
            stored[role],
            stored["state"],
        )
        slots = options.slots if role == "actions" else options.state_slots
        self.slots = [] if slots is None else list(slots)
        # Of a model's row, without padding and with it.
        self.least_width = _core.padded_width(self.width, self.slots, 0, "slots")
        self.padded_width = max(self.least_width, own.pad_to or 0)
        # The custom ops know no slots. They pad with one zero, and each column is then picked.
        self.op_width = self.width + 1 if self.slots else self.padded_width
        dimensions = {slot: d for d, slot in enumerate(self.slots)}
        self.picks = [dimensions.get(c, self.width) for c in range(self.padded_width) if self.slots]
        # The relative step as the custom ops take it: a plan's codes, or plain deltas' columns.
        has_plan = role == "state" or not self._delta.is_plain
        self.codes = self._delta.codes() if has_plan else []
        self.columns = [] if has_plan else self._delta.columns(self.width, self.state_width)

    def encode(self, x: SameKind, state: Array | None = None, step: int = 0) -> SameKind:
        """From stored rows to the model's."""
        if _shape(x)[-1:] != [self.stored_width]:
            raise _other_width(self.role, x, self.stored_width)
        return self._run(False, x, state, step)

    def decode(self, y: SameKind, state: Array | None = None, step: int = 0) -> SameKind:
        """The inverse. Commands are float32, whatever precision the model has, or float64."""
        if self.role == "state" and (self.needs_state or self.chunk.state_sincos):
            cause = "is relative to the present" if self.needs_state else "has sines and cosines"
            raise DataError(f"this recipe's state cannot be decoded, since it {cause}")
        if (_shape(y) or [0])[-1] < self.least_width:
            raise ValueError(
                f"y has shape {_shape(y)}, but the {self.role} have width {self.least_width}"
            )
        if self.role == "actions":
            check_axes(self.chunk.horizon, [self.least_width, self.padded_width], _shape(y))
        dtype = arrays.dtype_name(getattr(y, "dtype", "float64"))
        if "float" not in dtype:
            raise DataError(f"y must hold a model's floating-point output, not {dtype}")
        if self.role == "actions" and dtype != "float64":
            y = arrays.widened(y, "float32")
        return self._run(True, y, state, step)

    def _run(self, decodes: bool, x: SameKind, state: Array | None, step: int) -> SameKind:
        steps = None
        if self.role == "actions":
            steps = steps_left(self.chunk.horizon, step, self.per_timestamp, _shape(x))
        state = self._present(state, x) if self.needs_state else None
        if arrays.needs_dispatcher(x) or (arrays.is_tensor(x) and arrays.needs_dispatcher(state)):
            from stepform._arrays import recorded
            from stepform._arrays.torch_ops import first_steps

            rows: Array = x
            rows = rows if steps is None or rows.dim() < 2 else first_steps(rows, steps)
            state = None if state is None else arrays.as_tensor(state, rows.device)
            arguments = state, self.columns, self.codes, self.width, step
            if decodes:
                rows = recorded.picked(self.tables, rows, self.slots)
                return recorded.deliver(recorded.decode_rows(self.tables, rows, *arguments), None)
            rows = recorded.encode_rows(self.tables, rows, *arguments, self.op_width)
            return recorded.deliver(recorded.picked(self.tables, rows, self.picks), None)

        borrowed = dlpack.borrowed(x)
        rows = x if borrowed is None else borrowed
        state = None if state is None else arrays.as_kind_of(state, rows)
        run = self.tables.native.decode if decodes else self.tables.native.encode
        width = self.stored_width if decodes else self.padded_width
        result: SameKind = run(rows, state, self._delta, width, step, steps, self.slots)
        return result if borrowed is None else dlpack.like(x, result)

    def _present(self, state: Array | None, x: Array) -> Array:
        if self.role == "state":
            state, place = x, base_step(self.chunk.history, _shape(x))
        elif state is None:
            raise ValueError("this recipe's actions are relative to the state: give the robot's")
        elif _shape(state)[-1:] != [self.state_width]:
            raise _other_width("state", state, self.state_width)
        else:
            place = present_step(self.chunk.history, _shape(x), _shape(state))
        if place < 0:
            return state
        return (state if arrays.is_tensor(state) else arrays.to_numpy(state))[..., place, :]


def _shape(array: Array) -> list[int]:
    return list(array.shape if hasattr(array, "shape") else np.shape(array))


def _other_width(role: Role, array: Array, width: int) -> ValueError:
    given, own = ("state has",) * 2 if role == "state" else ("the chunks have", "actions have")
    return ValueError(
        f"{given} shape {_shape(array)}, but the robot's {own} width {width}: give what is "
        "recorded, not encoded or padded"
    )

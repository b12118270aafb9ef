"""Game controller logs as action tensors."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import NDArray

from stepform import _core
from stepform._arrays.arrays import HOST, SameKind
from stepform._arrays.functions import hold_last
from stepform._messages import printable
from stepform.corpus._parquet import opened, rows_in

if TYPE_CHECKING:
    import torch
    from torch import Tensor


@dataclass(frozen=True)
class GameProfile:
    """A game's button columns, in the model's order, and the frames that each press is held for."""

    button_cols: Sequence[str]
    default_action_hold_window: int = 10


class _Profile(Protocol):
    """A GameProfile, or the world model's own."""

    @property
    def button_cols(self) -> Sequence[str]: ...
    @property
    def default_action_hold_window(self) -> int: ...


def hold_last_upsample(btn: SameKind, window: int = 10) -> SameKind:
    """`hold_last`, with time on axis 0."""
    return hold_last(btn, window, dim=0)


def get_action_op(
    profile: "_Profile",
    base_path: str | os.PathLike[str],
    num_frames: int,
    hold_window: int | None = None,
    device: "str | torch.device" = "cpu",
) -> Callable[[str | os.PathLike[str]], "Tensor"]:
    """A function from a Parquet path under `base_path` to a float32 tensor `[1, T, buttons]`.

    It takes the first `num_frames` rows as stored, or as many as there are, then applies hold-last.
    """
    if isinstance(profile.button_cols, str) or not len(profile.button_cols):
        raise ValueError(f"button_cols must be a list of columns, not {profile.button_cols!r}")
    if num_frames < 0:
        raise ValueError(f"num_frames cannot be {num_frames}")
    window = profile.default_action_hold_window if hold_window is None else hold_window
    return _ActionOp(tuple(profile.button_cols), Path(base_path), num_frames, window, device)


@dataclass(frozen=True)
class _ActionOp:
    columns: tuple[str, ...]
    base_path: Path
    num_frames: int
    window: int
    device: "str | torch.device"

    def __call__(self, path: str | os.PathLike[str]) -> "Tensor":
        import torch

        rows = hold_last(self._read(self.base_path / path), self.window)
        return torch.from_numpy(rows[None]).to(self.device)

    def _read(self, path: Path) -> NDArray[np.float32]:
        distinct = list(dict.fromkeys(self.columns))
        reader = _core.EpisodeReader(
            self.columns, [], None, HOST, False, None, ["precision"], False
        )
        name = printable(path)
        reader.begin_source(name)
        with opened(path, name) as parquet:
            _core.select_columns(parquet.schema_arrow.names, self.columns, [], name)
            wanted = min(self.num_frames, rows_in(parquet.metadata))
            if wanted == 0:
                return np.empty((0, len(self.columns)), np.float32)
            for batch in parquet.iter_batches(wanted, columns=distinct, use_threads=False):
                reader.append(batch.slice(0, wanted - reader.frames))
                if reader.frames == wanted:
                    break
        rows: NDArray[np.float32] = reader.finish()[0]
        return rows

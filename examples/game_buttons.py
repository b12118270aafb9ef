"""Actions from a log with presses on every tenth row. Usage: game_buttons.py FOLDER"""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from stepform.transforms import GameProfile, get_action_op

BUTTONS = ["UP", "DOWN", "LEFT", "RIGHT", "A", "B"]


def main(folder: Path) -> None:
    presses = np.zeros((len(BUTTONS), 100), np.int32)
    presses[:, ::10] = np.random.default_rng(0).random((len(BUTTONS), 10)) < 0.3
    folder.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(list(presses), names=BUTTONS), folder / "clip_000.parquet")

    load_actions = get_action_op(GameProfile(BUTTONS), folder, num_frames=101)
    actions = load_actions("clip_000.parquet")
    print(actions.dtype, list(actions.shape))
    for name, frames in zip(BUTTONS, actions[0].T, strict=True):
        print(f"{name:>6}", "".join(".#"[int(pressed)] for pressed in frames))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

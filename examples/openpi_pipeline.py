"""An openpi-style input and output pipeline. Usage: openpi_pipeline.py DATA ASSETS_FOLDER"""

import sys
from typing import Any

import numpy as np

import stepform as sf
from stepform.transforms import NormalizeWithPerTimestamp, UnnormalizeWithPerTimestamp

HORIZON = 50
DELTA = np.array([True] * 6 + [False])
FLIP = np.array([1, -1, -1, 1, 1, 1, 1], np.float32)


def prepare(actions: Any, state: Any) -> tuple[Any, Any]:
    """The trainer flips two joints before it normalizes, so the statistics must see that too."""
    return actions * FLIP, state * FLIP


def main(data: str, assets: str) -> None:
    stats = sf.compute_stats(data, horizon=HORIZON, delta=DELTA, prepare=prepare)
    sf.save_stats(stats, assets)

    # Training: what the data loader does to one sample.
    recorded = sf.read_episodes(data)
    actions, state = prepare(recorded.actions[:HORIZON], np.asarray(recorded.state)[0])
    sample = {"state": state, "actions": actions - state * DELTA, "prompt": "pick up the cube"}
    inputs = NormalizeWithPerTimestamp(stats, use_quantiles=True, use_per_timestamp=True)(sample)

    # A perfect policy, as wide as the model.
    outputs = {key: inputs[key] for key in ("state", "actions")}
    outputs["actions"] = np.pad(outputs["actions"], [(0, 0), (0, 32 - 7)])

    # Serving loads stepform's file: the copy in an openpi checkpoint has no per-timestamp fields.
    served = sf.load_stats(assets)
    result = UnnormalizeWithPerTimestamp(served, use_quantiles=True, use_per_timestamp=True)(
        outputs
    )
    commands = (result["actions"][:, :7] + result["state"] * DELTA) * FLIP

    error = np.abs(commands - recorded.actions[:HORIZON]).max()
    print(f"largest difference from the recorded actions: {error:.1e}")


if __name__ == "__main__":
    main(*sys.argv[1:])

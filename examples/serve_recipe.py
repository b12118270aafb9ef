"""Training batches and a robot's commands, from one recipe. Usage: serve_recipe.py DATA RECIPE"""

import sys

import numpy as np

import stepform as sf


def main(data: str, path: str) -> None:
    recipe = sf.load_recipe(path)
    chunker = recipe.chunker(data)

    # Training.
    batch = next(iter(sf.ChunkLoader(chunker, 256)))
    print("a batch:", {key: np.shape(value) for key, value in batch.items()})

    # Serving, with a perfect policy: for each state it gives the chunk that it was trained on.
    state = np.asarray(chunker.episodes.state)[batch["frames"]]
    assert np.array_equal(recipe.encode_state(state), batch["state"])
    commands = recipe.decode_actions(batch["actions"], state)

    recorded = sf.Chunker(chunker.episodes, recipe.horizon)(batch["frames"])["actions"]
    print(f"largest difference from the recorded actions: {np.abs(commands - recorded).max():.1e}")


if __name__ == "__main__":
    main(*sys.argv[1:])

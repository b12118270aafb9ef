"""Train one policy on two robots, with the trainer's own images, and resume in mid-epoch.

Usage: train_mixture.py DATA OTHER_DATA. Given only one dataset, it takes its halves for the two.
"""

import io
import itertools
import sys
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from idle_frames import moving
from torch import Tensor

import stepform as sf

WEIGHTS = [3, 1]
HORIZON, HISTORY, STEPS = 16, (-4, -2, 0), 60
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def read(paths: Sequence[str]) -> list[sf.Episodes]:
    """Idle frames start no chunk. They keep their rows, and so their `index`."""
    if len(paths) > 1:
        return [sf.read_episodes(path, starts=moving) for path in paths]
    halves = np.array_split(sf.read_episodes(paths[0]).episode_index, 2)
    return [sf.read_episodes(paths[0], episodes=half, starts=moving) for half in halves]


def load_image(source: int, index: int) -> Tensor:
    """Stands in for `datasets[source][index]["observation.image"]`, as LeRobotDataset has it."""
    return torch.rand(3, 8, 8, generator=torch.Generator().manual_seed(2 * index + source))


class Trainer:
    def __init__(self, chunkers: Sequence[sf.Chunker], width: int) -> None:
        torch.manual_seed(0)
        self.loader = sf.ChunkLoader(chunkers, 64, weights=WEIGHTS, drop_last=True, device=DEVICE)
        self.network = torch.nn.Sequential(
            torch.nn.Linear(len(HISTORY) * width + 3 * 8 * 8, 128),
            torch.nn.GELU(),
            torch.nn.Linear(128, HORIZON * width),
            torch.nn.Unflatten(-1, (HORIZON, width)),
        ).to(DEVICE)
        self.optimizer = torch.optim.AdamW(self.network.parameters(), 3e-3)

    def steps(self) -> Iterator[tuple[list[tuple[int, int]], float]]:
        """Trains without end, and yields each batch's sources and indices, and its loss."""
        for batch in itertools.chain.from_iterable(itertools.repeat(self.loader)):
            rows = list(zip(batch["source"].tolist(), batch["index"].tolist(), strict=True))
            images = torch.stack([load_image(*row) for row in rows]).to(DEVICE)
            seen = torch.cat([batch["state"].flatten(1), images.flatten(1)], dim=1)
            errors = (self.network(seen) - batch["actions"]).square()
            loss = errors[~batch["actions_is_pad"]].mean()
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
            yield rows, loss.item()

    def save(self, file: io.BytesIO) -> None:
        torch.save({name: part.state_dict() for name, part in vars(self).items()}, file)

    def load(self, file: io.BytesIO) -> None:
        for name, state in torch.load(file).items():
            getattr(self, name).load_state_dict(state)


def main(paths: Sequence[str]) -> None:
    robots = read(paths)
    width = max(max(robot.actions.shape[1], robot.state_width) for robot in robots)
    recipe = sf.Recipe(
        horizon=HORIZON, stride=2, state_steps=HISTORY, edge="mask", min_spread=1e-4, pad_to=width
    )
    chunkers = [recipe.fit(robot).chunker(robot) for robot in robots]  # Each has its statistics.
    print(*robots, sep="\n")

    trainer, checkpoint = Trainer(chunkers, width), io.BytesIO()
    steps = trainer.steps()
    before = list(itertools.islice(steps, STEPS // 2))
    trainer.save(checkpoint)
    after = list(itertools.islice(steps, STEPS // 2))
    sources = [source for rows, _ in before + after for source, _ in rows]
    print(f"loss {before[0][1]:.3f} at first, and loss {after[-1][1]:.3f} after {STEPS} steps")
    print(f"{1 - np.mean(sources):.0%} of the rows were the first robot's")

    resumed = Trainer(chunkers, width)
    resumed.load(io.BytesIO(checkpoint.getvalue()))
    state = resumed.loader.state_dict()
    again = list(itertools.islice(resumed.steps(), STEPS // 2))
    same = "the same" if again == after else "other"
    print(f"resumed at row {state['position']} of {state['frames']}, to {same} batches and losses")


if __name__ == "__main__":
    main(sys.argv[1:])

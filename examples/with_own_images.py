"""A trainer with its own images gives Chunker only the frames. Usage: with_own_images.py DATA"""

import sys

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

import stepform as sf


class Pictures(Dataset[dict[str, Tensor]]):
    """Stands in for LeRobotDataset, whose items also carry the dataset's own `index`."""

    def __init__(self, frames: int) -> None:
        self.frames = frames

    def __len__(self) -> int:
        return self.frames

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        return {"image": torch.zeros(3, 8, 8), "index": torch.tensor(index)}


def main(data: str) -> None:
    episodes = sf.read_episodes(data, device="cuda" if torch.cuda.is_available() else "cpu")
    stats = sf.compute_stats(episodes, horizon=50)
    chunker = sf.Chunker(episodes, 50, actions=sf.Normalizer(stats["actions"], "quantile"))

    batch = next(iter(DataLoader(Pictures(episodes.num_frames), batch_size=32, shuffle=True)))
    batch |= chunker(episodes.positions(batch["index"]))
    print({key: list(value.shape) for key, value in batch.items()})


if __name__ == "__main__":
    main(sys.argv[1])

"""Train a small chunking policy with ChunkLoader. Usage: train_policy.py DATA"""

import sys

import torch
from torch import Tensor

import stepform as sf
import stepform.nn

HORIZON, WIDTH = 16, 7
DELTA = [True] * 6


class Policy(torch.nn.Module):
    """From a raw state to joint targets, with the normalization inside, ready to be exported."""

    def __init__(self, actions: sf.Normalizer, state: sf.Normalizer) -> None:
        super().__init__()
        self.normalize = stepform.nn.Normalize(state)
        self.network = torch.nn.Sequential(
            torch.nn.Linear(WIDTH, 128),
            torch.nn.GELU(),
            torch.nn.Linear(128, HORIZON * WIDTH),
            torch.nn.Unflatten(-1, (HORIZON, WIDTH)),
        )
        self.unnormalize = stepform.nn.Unnormalize(actions, delta=DELTA)

    def forward(self, state: Tensor) -> Tensor:
        targets: Tensor = self.unnormalize(self.network(self.normalize(state)), state)
        return targets


def main(data: str) -> None:
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    episodes = sf.read_episodes(data)
    stats = sf.compute_stats(episodes, horizon=HORIZON, delta=DELTA, edge="mask")
    actions = sf.Normalizer(stats["actions"], per_timestamp=True)
    state = sf.Normalizer(stats["state"])
    chunker = sf.Chunker(episodes, HORIZON, delta=DELTA, actions=actions, state=state)
    loader = sf.ChunkLoader(chunker, 256, seed=0, drop_last_frames=2, device=device)

    policy = Policy(actions, state).to(device)
    optimizer = torch.optim.AdamW(policy.parameters(), 3e-3)
    for epoch in range(5):
        total = torch.zeros((), device=device)
        for batch in loader:
            errors = (policy.network(batch["state"]) - batch["actions"]).square()
            loss = errors[~batch["actions_is_pad"]].mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.detach()
        print(f"epoch {epoch}: loss {total / len(loader):.3f}")

    exported = torch.export.export(policy.cpu(), (torch.zeros(1, WIDTH),))
    print("exported, and gives", list(exported.module()(torch.zeros(1, WIDTH)).shape))


if __name__ == "__main__":
    main(sys.argv[1])

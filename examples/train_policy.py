"""Train a small chunking policy with ChunkLoader. Usage: train_policy.py DATA"""

import sys

import torch
from torch import Tensor

import stepform as sf
import stepform.nn

HORIZON, WIDTH = 16, 7
RECIPE = sf.Recipe(horizon=HORIZON, delta=[True] * 6, edge="mask", per_timestamp=True)


class Policy(torch.nn.Module):
    """From a raw state to joint targets, with the normalization inside, ready to be exported."""

    def __init__(self, recipe: sf.Recipe) -> None:
        super().__init__()
        self.encode = stepform.nn.EncodeState(recipe)
        self.network = torch.nn.Sequential(
            torch.nn.Linear(WIDTH, 128),
            torch.nn.GELU(),
            torch.nn.Linear(128, HORIZON * WIDTH),
            torch.nn.Unflatten(-1, (HORIZON, WIDTH)),
        )
        self.decode = stepform.nn.DecodeActions(recipe)

    def forward(self, state: Tensor) -> Tensor:
        targets: Tensor = self.decode(self.network(self.encode(state)), state)
        return targets


def main(data: str) -> None:
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    episodes = sf.read_episodes(data)
    recipe = RECIPE.fit(episodes)
    loader = sf.ChunkLoader(
        recipe.chunker(episodes), 256, seed=0, drop_last_frames=2, device=device
    )

    policy = Policy(recipe).to(device)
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

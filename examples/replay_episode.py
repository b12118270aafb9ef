"""Replay an episode through a policy that answers late, at three times the data's rate.

Usage: replay_episode.py DATA RECIPE [PLOT]
"""

import sys
from typing import Literal

import numpy as np
from numpy.typing import NDArray

import stepform as sf

Merge = Literal["replace", "ensemble", "blend"]
MERGES: tuple[Merge, ...] = ("replace", "ensemble", "blend")
RATE = 3


def replay(
    recipe: sf.Recipe, chunker: sf.Chunker, merge: Merge, error: float
) -> NDArray[np.float32]:
    """The first episode's commands, with NaN where there was none yet."""
    episodes, random = chunker.episodes, np.random.default_rng(0)
    states = np.asarray(episodes.state)[: episodes.offsets[1]]
    commands = np.full((len(states) * RATE, episodes.actions.shape[1]), np.nan, np.float32)
    robot = sf.Executor(recipe, merge)
    asked = arrival = 0
    for tick, state in enumerate(states):
        robot.observe(state, tick)  # This returns what a real policy would be given.
        if tick == arrival:
            # A perfect policy answers with the chunk that it was trained on.
            y = chunker([asked])["actions"][0]
            robot.push(y + random.normal(0, error, y.shape[1]), asked)
            asked, arrival = tick, tick + int(random.integers(1, max(recipe.horizon // 2, 2)))
        for beat in range(tick * RATE, (tick + 1) * RATE):
            if robot.covers(beat / RATE):
                commands[beat] = robot.command(beat / RATE)
    return commands


def plot(recipe: sf.Recipe, chunker: sf.Chunker, recorded: NDArray[np.float32], path: str) -> None:
    """Draws the first joint where it moves most."""
    import matplotlib
    from matplotlib.figure import Figure

    joint, length = recorded[:, 0], min(60, len(recorded) - 1)
    first = int(np.abs(joint[length:] - joint[:-length]).argmax())
    ticks, beats = (
        np.arange(first, first + length),
        np.arange(first * RATE, (first + length) * RATE),
    )
    figure = Figure(figsize=(9, 4.4), layout="constrained")
    rows = figure.subplots(2, 3, sharex=True, sharey=True)
    for row, error, policy in zip(rows, (0, 0.3), ("Perfect", "Inexact"), strict=True):
        row[0].set_ylabel(f"{policy} policy")
        for axes, merge in zip(row, MERGES, strict=True):
            commands = replay(recipe, chunker, merge, error)[beats, 0]
            axes.plot(ticks, joint[ticks], color="0.8", linewidth=4, label="recorded")
            axes.plot(beats / RATE, commands, color="#2a6fb0", linewidth=1.2, label="commanded")
            axes.set(xlabel="tick") if error else axes.set(title=merge)
            axes.spines[["top", "right"]].set_visible(False)
    rows[0, 0].legend(frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "stepform"}):
        figure.savefig(path, metadata={"Date": None})


def main(data: str, path: str, picture: str | None = None) -> None:
    recipe = sf.load_recipe(path)
    chunker = recipe.chunker(data)
    recorded = np.asarray(chunker.episodes.actions)[: chunker.episodes.offsets[1]]
    for merge in MERGES:
        commands = replay(recipe, chunker, merge, error=0)
        count = np.isfinite(commands[:, 0]).sum()
        largest = np.nanmax(np.abs(commands[::RATE] - recorded))
        print(f"{merge}: {count} commands, off the recording by at most {largest:.1e}")
    if picture:
        plot(recipe, chunker, recorded, picture)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Time a recipe's steps beside the stock ones that they replace. It needs openpi installed.

Both sides are openpi's whole chain from the data transforms to the padding, with the same pooled
statistics, so that they agree. Images and text are left out.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from openpi import transforms
from openpi.models.pi0_config import Pi0Config
from openpi.shared.normalize import NormStats
from openpi.training import config as configs

import stepform as sf
import timing
from stepform.openpi import with_recipe
from timing import Case, measure

HORIZON, WIDTH = 50, 14
DELTA = transforms.make_bool_mask(6, -1, 6, -1)


def chains(config: Any, stats: Any = None) -> tuple[Any, Any]:
    """The inputs' and the outputs', as openpi's server makes them."""
    data = config.data.create(Path("none"), config.model)
    scaling = (stats or data.norm_stats, data.use_quantile_norm)
    first, last = data.data_transforms, data.model_transforms
    inputs = [*first.inputs, transforms.Normalize(*scaling), *last.inputs]
    outputs = [*last.outputs, transforms.Unnormalize(*scaling), *first.outputs]
    return transforms.compose(inputs), transforms.compose(outputs)


def targets(chunk: Any, state: Any, inputs: Any, _: Any) -> Any:
    sample = inputs({"state": state, "actions": chunk.copy()})
    return sample["actions"], sample["state"]


def commands(y: Any, state: Any, inputs: Any, outputs: Any) -> Any:
    return outputs(inputs({"state": state}) | {"actions": y})["actions"][:, :WIDTH]


def cases() -> Iterator[Case]:
    random = np.random.default_rng(0)
    states = np.cumsum(random.normal(0, 0.01, (2000, WIDTH)), axis=0).astype(np.float32)
    actions = states + random.normal(0, 0.001, states.shape).astype(np.float32)
    deltas = transforms.Group([transforms.DeltaActions(DELTA)], [transforms.AbsoluteActions(DELTA)])
    padding = transforms.Group([transforms.PadStatesAndActions(32)])
    data = configs.SimpleDataConfig(
        "none", data_transforms=lambda _: deltas, model_transforms=lambda _: padding
    )
    for name in ("pi0", "pi05"):
        config = configs.TrainConfig(name, model=Pi0Config(pi05=name == "pi05"), data=data)
        recipe = sf.Recipe.for_policy(f"openpi/{name}", horizon=HORIZON, delta=DELTA)
        recipe = recipe.fit(sf.Episodes(actions, states))
        stats = {k: NormStats(s.mean, s.std, s.q01, s.q99) for k, s in (recipe.stats or {}).items()}
        sides = chains(with_recipe(config, recipe)), chains(config, stats)
        for work, run, given in (
            ("A training sample", targets, actions[:HORIZON]),
            ("A served chunk", commands, np.ones((HORIZON, 32), np.float32)),
        ):
            own, theirs = (partial(run, given, states[0], *side) for side in sides)
            yield Case(f"{work}, {name}", {}, own, {"openpi": theirs})


def main() -> None:
    sf.set_num_threads(1)
    timing.clock = timing.cpu_time
    for case in cases():
        result = measure(case, "cpu")
        print(f"{case.work}: {result['microseconds']} µs, {result['speedup']} times as fast")


if __name__ == "__main__":
    main()

"""Time the plug-in's steps beside the stock ones that they replace. It needs LeRobot installed.

Both sides are LeRobot's whole pipelines for ACT, with the same pooled statistics, so that they
agree. The rows with deltas add LeRobot's relative steps. Serving has a network that takes no time.
"""

import tempfile
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.policies import get_policy_class, make_policy_config, make_pre_post_processors
from lerobot.processor import (
    AbsoluteActionsProcessorStep,
    RelativeActionsProcessorStep,
    bind_relative_anchor,
)
from lerobot.utils.import_utils import register_third_party_plugins

import stepform as sf
import timing
from timing import Case, measure

STATE, HORIZON, WIDTH = "observation.state", 100, 14


def made(recipe: sf.Recipe, kind: str, /, **settings: Any) -> tuple[Any, Any, Any]:
    world = {"observation.environment_state": PolicyFeature(FeatureType.ENV, (1,))}
    config = make_policy_config(
        kind,
        device="cpu",
        input_features={STATE: PolicyFeature(FeatureType.STATE, (WIDTH,))} | world,
        output_features={"action": PolicyFeature(FeatureType.ACTION, (WIDTH,))},
        **settings,
    )
    assert recipe.stats is not None
    stats = {
        key: {"mean": recipe.stats[role].mean, "std": recipe.stats[role].std}
        for key, role in (("action", "actions"), (STATE, "state"))
    }
    policy, output = get_policy_class(kind)(config), torch.ones(1, HORIZON, WIDTH)
    policy.model.forward = lambda batch: (output, None)
    policy.eval = lambda: policy  # The stock one walks all its modules at each frame.
    pre, post = make_pre_post_processors(config, dataset_stats=stats)
    if recipe.delta and kind == "act":
        step = RelativeActionsProcessorStep(True)
        pre.steps = [step, *pre.steps]
        post.steps = [*post.steps, AbsoluteActionsProcessorStep(True, step)]
        bind_relative_anchor(policy, pre)
    return policy, pre, post


def targets(pre: Any, batch: dict[str, Any]) -> Any:
    result = pre(batch)
    return result["action"], result[STATE]


def commands(state: torch.Tensor, policy: Any, pre: Any, post: Any) -> Any:
    policy.reset()
    return [post(policy.select_action(pre({STATE: state}))) for _ in range(HORIZON)]


def cases() -> Iterator[Case]:
    random = np.random.default_rng(0)
    states = np.cumsum(random.normal(0, 0.01, (2000, WIDTH)), axis=0)
    episodes = sf.Episodes(states + random.normal(0, 0.001, states.shape), states)
    for name, delta in (("absolute", None), ("deltas", [True] * WIDTH)):
        recipe = sf.Recipe(horizon=HORIZON, delta=delta, convention="lerobot").fit(episodes)
        with tempfile.TemporaryDirectory() as folder:
            recipe.save(folder)
            ours, stock = made(recipe, "stepform_act", recipe=folder), made(recipe, "act")
        for size in (8, 256):
            stored = sf.Chunker(episodes, HORIZON)(torch.arange(size))
            batch = {"action": stored["actions"], STATE: stored["state"]}
            own, theirs = (partial(targets, pre, batch) for _, pre, _ in (ours, stock))
            yield Case(f"A batch of {size}, {name}", {}, own, {"LeRobot": theirs})
        own, theirs = (partial(commands, batch[STATE][:1], *parts) for parts in (ours, stock))
        yield Case(f"Serving {HORIZON} frames, {name}", {}, own, {"LeRobot": theirs})


def main() -> None:
    timing.clock = timing.cpu_time  # There is one thread.
    register_third_party_plugins()
    torch.set_num_threads(1)
    sf.set_num_threads(1)
    for case in cases():
        result = measure(case, "cpu")
        print(f"{case.work}: {result['microseconds']} µs, {result['speedup']} times as fast")


if __name__ == "__main__":
    main()

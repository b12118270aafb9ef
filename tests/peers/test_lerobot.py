"""Against LeRobot itself. `make test-lerobot` runs this in an environment of its own."""

import os
import shutil

os.environ["HF_HUB_OFFLINE"] = os.environ["HF_DATASETS_OFFLINE"] = "1"

import numpy as np
import pytest
import torch
from lerobot.configs.types import FeatureType, NormalizationMode, PolicyFeature
from lerobot.datasets.compute_stats import aggregate_stats
from lerobot.datasets.io_utils import load_stats
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.processor import NormalizerProcessorStep, TransitionKey, UnnormalizerProcessorStep

import stepform as sf
from stepform.cli import main

REPO = "local/sample"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("lerobot") / "sample"
    features = {
        "action": {"dtype": "float32", "shape": (3,), "names": ["a", "b", "still"]},
        "observation.state": {"dtype": "float32", "shape": (4,), "names": None},
        "observation.grid": {"dtype": "float32", "shape": (2, 3), "names": None},
        "observation.image": {
            "dtype": "image",
            "shape": (8, 8, 3),
            "names": ["height", "width", "channels"],
        },
        "next.done": {"dtype": "bool", "shape": (1,), "names": None},
    }
    dataset = LeRobotDataset.create(REPO, fps=10, features=features, root=root, use_videos=False)
    random = np.random.default_rng(0)
    for length in (30, 7, 55):
        for frame in range(length):
            dataset.add_frame(
                {
                    "action": np.float32([*random.normal(length, 2, 2), 0.3]),
                    "observation.state": random.normal(size=4).astype(np.float32),
                    "observation.grid": random.normal(size=(2, 3)).astype(np.float32),
                    "observation.image": random.integers(256, size=(8, 8, 3), dtype=np.uint8),
                    "next.done": np.array([frame == length - 1]),
                    "task": "reach",
                }
            )
        dataset.save_episode()
    dataset.finalize()
    return root


def test_its_loader_reads_what_stepform_writes(root):
    before = LeRobotDataset(REPO, root=root).meta.stats
    assert main(["stats", str(root), "--format=lerobot", "-o", str(root)]) == 0
    dataset = LeRobotDataset(REPO, root=root)
    after = dataset.meta.stats
    assert after.keys() == before.keys()
    for key, fields in before.items():
        assert after[key].keys() == fields.keys()
        assert {f: v.shape for f, v in after[key].items()} == {
            f: v.shape for f, v in fields.items()
        }
        assert after[key]["count"] == fields["count"]
        np.testing.assert_allclose(after[key]["mean"], fields["mean"], 1e-5, 1e-6)
    actions = np.float64([dataset[i]["action"].tolist() for i in range(len(dataset))])
    np.testing.assert_array_equal(after["action"]["q99"], np.quantile(actions, 0.99, axis=0))


@pytest.mark.parametrize("formats", [["lerobot"], ["gr00t", "lerobot"]])
def test_it_merges_and_normalizes_with_what_stepform_writes(root, tmp_path, formats):
    theirs = load_stats(root)
    copy = shutil.copytree(root, tmp_path / "copy")
    for format in formats:
        horizon = 50 if format == "lerobot" else 1
        assert (
            main(
                ["stats", str(copy), f"--format={format}", f"--horizon={horizon}", "-o", str(copy)]
            )
            == 0
        )
    ours = load_stats(copy)
    merged = aggregate_stats([ours, theirs])
    for key in ("action", "observation.grid"):
        assert merged[key]["count"] == 2 * 92
        np.testing.assert_allclose(
            merged[key]["mean"], (ours[key]["mean"] + theirs[key]["mean"]) / 2, 1e-6
        )

    step = NormalizerProcessorStep(
        features={
            "action": PolicyFeature(FeatureType.ACTION, (3,)),
            "observation.grid": PolicyFeature(FeatureType.STATE, (2, 3)),
        },
        norm_map=dict.fromkeys([FeatureType.ACTION, FeatureType.STATE], NormalizationMode.MIN_MAX),
        stats=ours,
    )
    recipe = sf.Recipe(state="observation.grid", mode="min_max", convention="lerobot")
    chunker = recipe.with_stats(sf.load_stats(copy), copy).chunker(copy)
    episodes, batch = chunker.episodes, chunker(np.arange(92))
    grid = {"observation.grid": torch.from_numpy(episodes.state).view(-1, 2, 3)}
    result = step(
        {TransitionKey.ACTION: torch.from_numpy(episodes.actions), TransitionKey.OBSERVATION: grid}
    )
    np.testing.assert_allclose(result[TransitionKey.ACTION], batch["actions"][:, 0], 0, 1e-6)
    normalized = result[TransitionKey.OBSERVATION]["observation.grid"]
    np.testing.assert_allclose(normalized.view(-1, 6), batch["state"], 0, 1e-6)


def test_it_merges_a_file_that_gr00t_shares(root, tmp_path):
    copy = shutil.copytree(root, tmp_path / "copy")
    assert main(["stats", str(copy), "--format=gr00t", "-o", str(copy)]) == 0
    ours = {key: fields for key, fields in load_stats(copy).items() if key != "__fingerprints__"}
    merged = aggregate_stats([ours, load_stats(root)])
    assert merged["action"].keys() == load_stats(root)["action"].keys()


def test_chunks_are_its_own(root):
    dataset = LeRobotDataset(REPO, root=root, delta_timestamps={"action": np.arange(-2, 8) / 10})
    episodes = sf.read_episodes(root)
    chunker = sf.Chunker(episodes, 10, first_step=-2)
    for item in map(dataset.__getitem__, range(len(dataset))):
        batch = chunker(episodes.positions(item["index"][None]))
        assert torch.equal(batch["actions"][0], item["action"])
        assert torch.equal(batch["actions_is_pad"][0], item["action_is_pad"])


@pytest.mark.parametrize(
    ("first_step", "stride", "state_steps"), [(0, 2, (-4, -2, 0)), (-3, 3, (-9, -1)), (-1, 1, (0,))]
)
def test_strided_chunks_and_state_histories_are_its_own(root, first_step, stride, state_steps):
    steps = {"action": first_step + stride * np.arange(8), "observation.state": state_steps}
    seconds = {key: np.divide(offsets, 10) for key, offsets in steps.items()}
    dataset = LeRobotDataset(REPO, root=root, delta_timestamps=seconds)
    items = torch.utils.data.default_collate([dataset[i] for i in range(len(dataset))])
    episodes = sf.read_episodes(root)
    chunker = sf.Chunker(episodes, 8, first_step=first_step, stride=stride, state_steps=state_steps)
    batch = chunker(episodes.positions(items["index"]))
    for ours, theirs in (("actions", "action"), ("state", "observation.state")):
        assert torch.equal(batch[ours], items[theirs])
        assert torch.equal(batch[f"{ours}_is_pad"], items[f"{theirs}_is_pad"])


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("MEAN_STD", {"mode": "mean_std"}),
        ("MIN_MAX", {"mode": "min_max"}),
        ("QUANTILES", {"mode": "quantile"}),
        ("QUANTILE10", {"mode": "quantile", "quantiles": (0.1, 0.9)}),
    ],
)
@pytest.mark.parametrize("inverse", [False, True])
def test_the_convention_is_its_processors(root, theirs, ours, inverse):
    stats = sf.compute_stats(root, quantiles=(0.01, 0.1, 0.9, 0.99))["actions"]
    step = (UnnormalizerProcessorStep if inverse else NormalizerProcessorStep)(
        features={"action": PolicyFeature(FeatureType.ACTION, (3,))},
        norm_map={FeatureType.ACTION: NormalizationMode[theirs]},
        stats={"action": vars(stats)},
    )
    x = torch.from_numpy(sf.read_episodes(root).actions)
    x = torch.randn(x.shape, generator=torch.manual_seed(0)) if inverse else torch.cat([x, x + 0.5])
    expected = step({TransitionKey.ACTION: x})[TransitionKey.ACTION]
    normalizer = sf.Normalizer(stats, convention="lerobot", **ours)
    actual = normalizer.unnormalize(x) if inverse else normalizer.normalize(x)
    scale = expected.abs().clamp(min=float(np.abs(stats.mean).max()) if inverse else 1)
    assert ((actual - expected).abs() <= 1e-6 * scale).all()

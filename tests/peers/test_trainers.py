"""Presets and checkpoints beside GR00T's and OpenVLA's own code. `make test-trainers` runs these.

STEPFORM_PEERS has their sources. What handles images and text is replaced, and NumPy stands in for
the three functions of TensorFlow that OpenVLA normalizes with.
"""

import ast
import enum
import importlib
import json
import os
import shutil
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace
from unittest.mock import MagicMock

os.environ["HF_HUB_OFFLINE"] = "1"

import numpy as np
import numpydantic  # noqa: F401  These two look for the libraries that are replaced below.
import pandas
import pytest
import transformers  # noqa: F401
from scipy.spatial.transform import Rotation

import stepform as sf
from checkpoints_on_disk import summary, write_json

PEERS = Path(os.environ["STEPFORM_PEERS"])
DATA = Path(os.environ["STEPFORM_TEST_DATA"], "data")
VISION = ["albumentations", "cv2", "pytorch3d", "pytorch3d.transforms", "gr00t.utils.video"]
VISION += ["gr00t.utils.video_utils", "gr00t.model.backbone.eagle_backbone"]
GROUPS = ["left_arm", "right_arm", "left_hand", "right_hand", "waist"]
COLUMNS = {"actions": [f"action/{g}" for g in GROUPS], "state": [f"state/{g}" for g in GROUPS]}
POSES = ["XYZ_ROT6D", "XYZ_ROTVEC"]  # Groups, named for their forms.
ROLES = {"actions": "action", "state": "state"}
FRAMES = range(0, 300, 23)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, 1e-5, 1e-5)


@pytest.fixture
def gr00t(monkeypatch, version):
    """Imports a module of that release."""
    source = PEERS / f"gr00t-{version}"
    monkeypatch.syspath_prepend(source)
    for name in VISION:
        monkeypatch.setitem(sys.modules, name, MagicMock())
    sys.modules["gr00t.model"] = ModuleType("gr00t.model")  # Its own imports every network.
    sys.modules["gr00t.model"].__path__ = [str(source / "gr00t/model")]
    yield lambda name: importlib.import_module(f"gr00t.{name}")
    for name in [name for name in sys.modules if name.partition(".")[0] == "gr00t"]:
        if name not in VISION:
            del sys.modules[name]


@pytest.fixture
def gr1(tmp_path):
    """A copy without statistics."""
    ignored = shutil.ignore_patterns("stats.json")
    return shutil.copytree(DATA / "lerobot/gr1", tmp_path / "gr1", ignore=ignored)


def register(gr00t, tag, groups, relative, state=None, action=None, state_keys=False):
    types = gr00t("data.types")
    configs = [
        {
            "rep": "RELATIVE" if group in relative else "ABSOLUTE",
            "type": "EEF" if group in POSES else "NON_EEF",
            "format": group if group in POSES else "DEFAULT",
            "state_key": group if state_keys else None,
        }
        for group in groups
    ]
    modalities = {
        "state": types.ModalityConfig([0], groups, **state or {}),
        "action": types.ModalityConfig(
            [*range(16)], groups, action_configs=configs, **action or {}
        ),
    }
    gr00t("configs.data.embodiment_configs").MODALITY_CONFIGS[tag.value] = modalities
    return modalities


def processor_of(gr00t, version, data, tag, modalities, **settings):
    """GR00T's processor, with the statistics that its trainer would give it, and its episodes."""
    gr00t("data.stats").generate_stats(data)
    gr00t("data.stats").generate_rel_stats(data, tag)
    loader = gr00t("data.dataset.lerobot_episode_loader").LeRobotEpisodeLoader(data, modalities)
    merge, own = (
        gr00t("data.dataset.sharded_mixture_dataset").merge_statistics,
        loader.get_dataset_statistics(),
    )
    statistics = {part: merge([own[part]], [1.0], part == "relative_action") for part in own}
    name = version.replace(".", "d")
    sys.modules[f"gr00t.model.gr00t_{name}.image_augmentations"] = MagicMock()
    module = gr00t(f"model.gr00t_{name}.processing_gr00t_{name}")
    module.build_processor, module.build_image_transformations = (
        MagicMock(),
        lambda *_, **__: (0, 0),
    )
    kind = getattr(module, f"Gr00t{name.capitalize()}Processor")
    kind._get_vlm_inputs = lambda *_, **__: {}
    video = {"video": gr00t("data.types").ModalityConfig([0], ["view"])}
    return kind({tag.value: modalities | video}, {tag.value: statistics}, **settings), loader[0]


def assert_serves_as(recipe, processor, episode, tag, groups):
    for frame in FRAMES:
        states = {g: np.stack(episode[f"state.{g}"][frame : frame + 1]) for g in groups}
        actions = {g: np.stack(episode[f"action.{g}"][frame : frame + 16]) for g in groups}
        step = SimpleNamespace(
            embodiment=tag, states=states, actions=actions, text="", images={}, masks=None
        )
        theirs = processor([{"content": step}])
        state, chunk = (np.hstack([*part.values()]) for part in (states, actions))
        assert_close(recipe.encode_state(state), theirs["state"])
        assert_close(recipe.encode_actions(chunk, state[0]), theirs["action"][:16])
        y = np.random.default_rng(frame).normal(0, 0.7, theirs["action"].shape)
        commands = np.hstack([*processor.decode_action(y, tag, states).values()])
        assert_close(recipe.decode_actions(y, state[0]), commands)


SETTINGS = {
    "n1.6": {"max_state_dim": 128, "max_action_dim": 128},
    "n1.7": {"max_state_dim": 132, "max_action_dim": 132, "use_percentiles": True},
}


@pytest.mark.parametrize("relative", [[], GROUPS[:2]])
@pytest.mark.parametrize("version", SETTINGS)
def test_a_preset_counts_and_scales_as_gr00t(gr00t, version, gr1, relative):
    tag = gr00t("data.types").EmbodimentTag.NEW_EMBODIMENT
    recipe = sf.Recipe.for_policy(f"gr00t/{version}", horizon=16, delta=relative, **COLUMNS).fit(
        gr1
    )
    modalities = register(gr00t, tag, GROUPS, relative)
    settings = SETTINGS[version] | {"use_relative_action": True}
    assert_serves_as(
        recipe, *processor_of(gr00t, version, gr1, tag, modalities, **settings), tag, GROUPS
    )


@pytest.mark.parametrize(
    ("version", "tag"),
    [
        ("n1.6", "new_embodiment"),
        ("n1.7", "new_embodiment"),
        ("n1.7", "oxe_droid_relative_eef_relative_joint"),
    ],
)
def test_gr00t_trains_on_the_files_as_they_are(gr00t, version, gr1, tag):
    recipe = sf.Recipe.for_policy(f"gr00t/{version}", horizon=16, delta=GROUPS[:2])
    sf.write_stats(gr1, gr1, recipe, embodiment=tag)
    files = [gr1 / "meta/stats.json", gr1 / "meta/relative_stats.json"]
    written = [json.loads(file.read_text()) for file in files]
    tag = gr00t("data.types").EmbodimentTag(tag)
    modalities = register(gr00t, tag, GROUPS, GROUPS[:2], state_keys="droid" in tag.value)
    gr00t("data.stats").calculate_dataset_statistics = None  # It must not compute them again.
    gr00t("data.stats").calculate_stats_for_key = None
    processor_of(gr00t, version, gr1, tag, modalities, use_relative_action=True)
    for file, before in zip(files, written, strict=True):
        after = json.loads(file.read_text())
        assert all(after[key] == before[key] for key in after)


@pytest.mark.parametrize(
    "settings",
    [
        {"use_percentiles": True, "use_relative_action": True, "apply_sincos_state_encoding": True},
        {"clip_outliers": False, "use_relative_action": True},
        {"use_mean_std": True},
    ],
)
@pytest.mark.parametrize("version", SETTINGS)
def test_a_checkpoint_serves_as_gr00t(gr00t, version, gr1, tmp_path, settings):
    tag = gr00t("data.types").EmbodimentTag.NEW_EMBODIMENT
    state = {"sin_cos_embedding_keys": GROUPS[:2], "mean_std_embedding_keys": GROUPS[1:3]}
    modalities = register(
        gr00t, tag, GROUPS, GROUPS[:2], state, {"mean_std_embedding_keys": GROUPS[1:3]}
    )
    settings = {"max_state_dim": 64, "max_action_dim": 32} | settings
    if version == "n1.6":
        settings.pop("use_mean_std", None)
    processor, episode = processor_of(gr00t, version, gr1, tag, modalities, **settings)
    processor.save_pretrained(tmp_path / "checkpoint")
    recipe = sf.load_recipe(tmp_path / "checkpoint")
    assert_serves_as(recipe, processor, episode, tag, GROUPS)
    recipe.save(tmp_path / "saved")
    assert_serves_as(sf.load_recipe(tmp_path / "saved"), processor, episode, tag, GROUPS)
    assert sf.check_stats(gr1, recipe).fits


@pytest.mark.parametrize("version", SETTINGS)
def test_end_effectors(gr00t, version, gr1, tmp_path):
    """The episodes get a real arm's poses, in place of their first joints."""
    names = {r: [f"{p}.eef_position", f"{p}.eef_rotation"] for r, p in ROLES.items()}
    franka = sf.read_episodes(DATA / "lerobot/franka", **names)
    for file in gr1.glob("data/*/*.parquet"):
        table = pandas.read_parquet(file)
        for column, poses in (("action", franka.actions), ("observation.state", franka.state)):
            poses = np.float64(poses[: len(table)])
            turns = Rotation.from_euler("xyz", poses[:, 3:])
            rows = turns.as_matrix()[:, :2].reshape(-1, 6)
            rest = np.stack(table[column])[:, 15:]
            values = np.hstack([poses[:, :3], rows, poses[:, :3], turns.as_rotvec(), rest])
            table[column] = [*np.float64(np.float32(values))]
        table.to_parquet(file)
    groups = dict(zip(POSES, ({"start": 0, "end": 9}, {"start": 9, "end": 15}), strict=True))
    write_json(gr1 / "meta/modality.json", {"action": groups, "state": groups})
    tag = gr00t("data.types").EmbodimentTag.NEW_EMBODIMENT
    settings = SETTINGS[version] | {"use_relative_action": True}
    modalities = register(gr00t, tag, POSES, POSES)
    processor, episode = processor_of(gr00t, version, gr1, tag, modalities, **settings)
    processor.save_pretrained(tmp_path / "checkpoint")
    assert_serves_as(sf.load_recipe(tmp_path / "checkpoint"), processor, episode, tag, POSES)


@pytest.mark.parametrize("version", ["n1.5"])
@pytest.mark.parametrize("name", ["unitree_g1", "fourier_gr1_arms_only"])
def test_n15(gr00t, gr1, tmp_path, name):
    sys.modules["gr00t.model.transforms"] = SimpleNamespace(
        GR00TTransform=lambda **sizes: gr00t("data.transform").StateActionToTensor(apply_to=[])
    )
    config, groups = gr00t("experiment.data_config").DATA_CONFIG_MAP[name], GROUPS[:4]
    options = {role: names[:4] for role, names in COLUMNS.items()} | {"horizon": 16}
    options["state_sincos"] = groups if "gr1" in name else None
    fitted = sf.Recipe.for_policy("gr00t/n1.5", **options).fit(gr1)
    sf.write_stats(gr1, gr1, sf.Recipe.for_policy("gr00t/n1.5"))
    written = (gr1 / "meta/stats.json").read_text()

    transform = config.transform()
    steps = [step for step in transform.transforms if "StateAction" in type(step).__name__]
    transform.transforms = steps
    modalities = {part: config.modality_config()[part] for part in ("state", "action")}
    dataset = gr00t("data.dataset").LeRobotSingleDataset(
        gr1, modalities, "gr1", transforms=transform
    )
    assert (gr1 / "meta/stats.json").read_text() == written
    metadata = {"gr1": dataset.metadata.model_dump(mode="json")}
    write_json(tmp_path / "checkpoint/experiment_cfg/metadata.json", metadata)
    loaded = sf.load_recipe(tmp_path / "checkpoint", mode="min_max", **options)

    def joined(values, part):
        return np.hstack([np.asarray(values[f"{part}.{group}"]) for group in groups])

    for frame in FRAMES:
        raw, theirs = dataset.get_step_data(0, frame), dataset[frame]
        y = {f"action.{group}": 1.3 * theirs[f"action.{group}"] + 0.1 for group in groups}
        commands = joined(transform.unapply(dict(y)), "action")
        for recipe in (fitted, loaded):
            for part, own, width in (
                ("state", recipe.encode_state(joined(raw, "state")), 64),
                ("action", recipe.encode_actions(joined(raw, "action")), 32),
            ):
                expected = joined(theirs, part)
                assert_close(own, np.pad(expected, [(0, 0), (0, width - expected.shape[1])]))
            assert_close(recipe.decode_actions(joined(y, "action")), commands)


def function_in(file, name):
    nodes = ast.walk(ast.parse((PEERS / file).read_text()))
    return next(node for node in nodes if getattr(node, "name", None) == name)


def run(statements, **names):
    text = "from __future__ import annotations\n" + "\n".join(map(ast.unparse, statements))
    exec(text, names)
    return names


@pytest.mark.parametrize("preset", ["openvla", "openvla-oft/aloha"])
def test_openvla(tmp_path, preset):
    source, is_oft = preset.partition("/")[0], "oft" in preset
    episodes = sf.read_episodes(DATA / ("lerobot/gr1" if is_oft else "rlds/bridge"))
    actions, state = np.array(episodes.actions), np.array(episodes.state)
    mask = [True] * actions.shape[1] if is_oft else [True] * 6 + [False]
    stats = {"action": summary(actions) | {"mask": mask}, "proprio": summary(state)}

    kinds = enum.Enum("NormalizationType", "NORMAL BOUNDS BOUNDS_Q99")
    kind = kinds.BOUNDS if is_oft else kinds.BOUNDS_Q99
    tf = SimpleNamespace(where=np.where, clip_by_value=np.clip, ones_like=np.ones_like, bool=bool)
    dl = MagicMock()
    dl.transforms.selective_tree_map = lambda tree, match, map_fn: {
        key: map_fn(values) if match(key, values) else values for key, values in tree.items()
    }
    name = "normalize_action_and_proprio"
    forward = function_in(f"{source}/prismatic/vla/datasets/rlds/utils/data_utils.py", name)
    forward = run([forward], tf=tf, dl=dl, NormalizationType=kinds)[name]
    theirs = forward({"action": actions, "observation/proprio": state}, stats, kind)
    name = "_unnormalize_actions" if is_oft else "predict_action"
    inverse = function_in(f"{source}/prismatic/extern/hf/modeling_prismatic.py", name).body
    y = np.random.default_rng(0).uniform(-1.2, 1.2, actions.shape)
    names = {"NormalizationType": kinds, "ACTION_PROPRIO_NORMALIZATION_TYPE": kind, "unnorm_key": 0}
    model = SimpleNamespace(get_action_stats=lambda _: stats["action"])
    lines = inverse[1:-1] if is_oft else inverse[-5:-1]
    commands = run(lines, np=np, self=model, normalized_actions=y, **names)["actions"]

    write_json(tmp_path / "tuned/dataset_statistics.json", {"data": stats})
    write_json(
        tmp_path / "base/config.json", {"model_type": "openvla", "norm_stats": {"data": stats}}
    )
    for recipe in (
        sf.Recipe.for_policy(preset, mask=mask).fit(episodes),
        sf.load_recipe(tmp_path / "tuned", policy=preset if is_oft else None),
        sf.load_recipe(tmp_path / "base", policy=preset if is_oft else None),
    ):
        assert_close(recipe.encode_actions(actions[:, None])[:, 0], theirs["action"])
        assert_close(recipe.encode_state(state), theirs["observation/proprio"])
        assert_close(recipe.decode_actions(y[:, None])[:, 0], commands)

"""A LeRobot checkpoint: its two processors with their statistics, or an older one's buffers."""

import itertools
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from stepform._arguments import ROLES, Floats
from stepform._core import DataError
from stepform._formats.checkpoint import Checkpoint, chosen
from stepform._formats.lerobot import member
from stepform._layout import Column, Layout
from stepform._options import Options
from stepform._stats import LEROBOT_NAMES, NormStats, of_dimensions, own_mask, width_of
from stepform._system.json_files import Json, read_json

PRE_FILE, POST_FILE = "policy_preprocessor.json", "policy_postprocessor.json"
_RECIPE_FILE = "stepform_recipe/norm_stats.json"
TENSORS_SUFFIX = ".safetensors"
CONFIG_FILE, _WEIGHTS_FILE = "config.json", "model.safetensors"
# Statistics take kilobytes, so anything larger is a model's weights.
_MAX_BYTES = 64 << 20
_DTYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "I64": "<i8", "I32": "<i4"}
_OF_DATASET = ".buffer."  # A base model has keys such as "so100.buffer.action".
_ACTION, _STATE = LEROBOT_NAMES["actions"], LEROBOT_NAMES["state"]
_USUAL_EPS = 1e-8
_VIEWS = {
    "IDENTITY": Options(mode="identity"),
    "MEAN_STD": Options(mode="mean_std"),
    "MIN_MAX": Options(mode="min_max"),
    "QUANTILES": Options(mode="quantile"),
    "QUANTILE10": Options(mode="quantile", quantiles=(0.1, 0.9)),
}

RENAME = "rename_observations_processor"
RELATIVE, ABSOLUTE = "relative_actions_processor", "absolute_actions_processor"
NORMALIZE, UNNORMALIZE = "normalizer_processor", "unnormalizer_processor"
_MASKED = "molmoact2_masked_normalizer"
STEPS = read_json(Path(__file__).with_name("lerobot_steps.json"))


def _read_steps(file: Path, order: Mapping[str, object]) -> dict[str, Json]:
    """The steps that do something, which must be among `order`, in it, and there at most once.

    A step is known by its name alone. Nothing that the file names is imported.
    """
    found: list[tuple[str, Json]] = []
    for entry in read_json(file)["steps"]:
        name, config = entry.get("registry_name") or entry["class"], entry.get("config") or {}
        name = STEPS["other_names"].get(name, name)
        switch = STEPS["switches"].get(name)
        if name not in STEPS["harmless"] and (switch is None or config.get(switch)):
            found.append((name, entry | {"config": config}))
    names = [name for name, _ in found]
    if unknown := [f"'{name}'" for name in names if name not in order]:
        raise DataError(
            f"{file}: stepform does not implement {', '.join(unknown)}, which may change the "
            "state or the actions. For the statistics alone, name the normalizer's .safetensors"
        )
    if names != [name for name in order if name in names]:
        raise DataError(
            f"{file}: the steps are {', '.join(names)}, and stepform takes each at most once, in "
            f"the order {', '.join(name for name in order if name in names)}"
        )
    return dict(found)


def _slots(config: Json, key: str) -> list[int]:
    """Each joint's spans of the stored row lie side by side, from where that joint starts."""
    joints, pairs = config["canonical_joints"], list[tuple[int, int]]()
    for joint, start in zip(joints, itertools.accumulate([0, *joints.values()]), strict=False):
        stored = (d for span in config[key].get(joint, ()) for d in range(*span))
        pairs += zip(stored, itertools.count(start))
    if sorted(d for d, _ in pairs) != [*range(len(pairs))]:
        raise ValueError(f"'lingbot_vla_v2_slot_mapping' skips or repeats a dimension in {key}")
    return [slot for _, slot in sorted(pairs)]


def _step_options(folder: Path, steps: Json, forward: "_Scaling", width: int) -> dict[str, object]:
    """What the steps around the normalizers do."""
    # A recipe cuts only padding, maps no gripper to two commands, and clips only what it scales.
    fixed: dict[str, object] = {"action_dim": width, "binarize_gripper": False}
    clipped = {"clip": _ACTION, "state_clip": _STATE}
    fixed |= {option: None for option, key in clipped.items() if forward.mode(key) == "IDENTITY"}
    found = dict(fixed)
    for name, step in steps.items():
        config = step["config"]
        for option, value in (STEPS["pre"] | STEPS["post"])[name].items():
            if isinstance(value, str):
                value = _slots(config, value) if option.endswith("slots") else int(config[value])
            if value and found.setdefault(option, value) != value:
                raise DataError(f"{folder}: stepform cannot do '{name}' with {option}={value} here")
    if "clip" in found.keys() - fixed:
        found.setdefault("state_clip", math.inf)
    for option, key in (("mask", _ACTION), ("state_mask", _STATE)) if _MASKED in steps else ():
        found[option] = own_mask(forward.stats.get(key))
    return {option: value for option, value in found.items() if option not in fixed}


def frames_of(folder: Path) -> dict[str, object]:
    """As a recipe's options. There are none where the config does not say."""
    config = read_json(folder / CONFIG_FILE) if (folder / CONFIG_FILE).is_file() else {}
    kind = config.get("type", "")
    try:
        if kind in ("diffusion", "multi_task_dit", "vqbet"):
            first = 1 - config["n_obs_steps"]
            if kind == "vqbet":
                horizon = config["n_action_pred_token"] + config["action_chunk_size"] - 1 - first
            else:
                horizon = config["horizon"]
            history = range(first, 1) if first else None
            return {"horizon": horizon, "first_step": first, "state_steps": history}
        frames = {"horizon": config[STEPS["horizons"][kind]]}
        if kind == "tdmpc":
            frames["state_steps"] = range(config["horizon"] + 1)
        if config.get("use_proprioceptive_memory"):
            stride = config["memory_stride"]
            frames["state_steps"] = range((1 - config["memory_frames"]) * stride, 1, stride)
    except KeyError:
        return {}
    return frames


def read_tensors(file: Path, prefix: str | None = None) -> dict[str, NormStats]:
    """Statistics, as tensors named FEATURE.STAT: a whole file, or those among weights."""
    try:
        import safetensors.numpy
    except ImportError:
        raise ImportError(
            f"{file}: a LeRobot checkpoint needs the 'safetensors' extra, which has safetensors"
        ) from None
    if prefix is None and file.stat().st_size > _MAX_BYTES:
        raise DataError(f"{file}: this is over {_MAX_BYTES >> 20} MiB, so it is not a normalizer's")
    with file.open("rb") as stream:
        contents = stream.read(_MAX_BYTES if prefix is None else 100)
    if contents.startswith(b"version https://git-lfs"):
        raise DataError(f"{file}: this is a Git LFS pointer, not the file: run `git lfs pull`")
    try:
        if prefix is not None:
            with safetensors.safe_open(file, "numpy") as weights:
                names = [name for name in weights.keys() if name.startswith(prefix)]  # noqa: SIM118
                contents = safetensors.numpy.save({n: weights.get_tensor(n) for n in names})
        tensors = safetensors.deserialize(contents)  # type: ignore[no-untyped-call]
    except safetensors.SafetensorError as error:
        raise DataError(f"{file}: this is not a whole safetensors file: {error}") from None
    fields: dict[str, dict[str, Floats]] = {}
    for name, tensor in sorted(tensors):
        key, _, field = name.rpartition(".")
        if tensor["dtype"] == "BF16":  # NumPy lacks it. It is the upper half of a float32.
            values = (np.frombuffer(tensor["data"], "<u2").astype("<u4") << 16).view("<f4")
        elif tensor["dtype"] in _DTYPES:
            values = np.frombuffer(tensor["data"], _DTYPES[tensor["dtype"]])
        else:
            raise DataError(f"{file}: tensor '{name}' has dtype {tensor['dtype']}")
        fields.setdefault(key, {})[field] = values.astype(np.float64).reshape(tensor["shape"])
    return {key: NormStats(**some) for key, some in fields.items()}


@dataclass(frozen=True)
class _Scaling:
    """A processor's normalizer or unnormalizer. One that has none leaves everything as it is."""

    file: Path
    config: Json
    stats: dict[str, NormStats]

    @classmethod
    def of(cls, file: Path, step: Json) -> "_Scaling":
        if step is None:
            return cls(file, {"features": {}, "norm_map": {}}, {})
        if (name := step.get("state_file")) is None:
            return cls(file, step["config"], {})
        if Path(name).name != name:
            raise DataError(f"{file}: state_file '{name}' is not a file beside this one")
        return cls(file, step["config"], read_tensors(file.with_name(name)))

    @classmethod
    def of_buffers(cls, file: Path, prefix: str) -> "_Scaling":
        """Before 0.4, a policy's own modules held them, as MODULE.[DATASET_]buffer_FEATURE."""
        config, stats = read_json(file), {}
        features = config["input_features"] | config["output_features"]
        keys = {key.replace(".", "_"): key for key in features}
        for name, own in read_tensors(file.with_name(_WEIGHTS_FILE), prefix).items():
            dataset, _, key = name.partition(".")[2].rpartition("buffer_")
            stats[(dataset and dataset[:-1] + _OF_DATASET) + keys.get(key, key)] = own
        if not stats or config.get("adapt_to_pi_aloha"):
            problem = "does not implement adapt_to_pi_aloha" if stats else "finds no statistics"
            raise DataError(f"{file.parent}: there is no {PRE_FILE}, and stepform {problem}")
        return cls(file, {"features": features, "norm_map": config["normalization_mapping"]}, stats)

    @property
    def eps(self) -> float:
        return float(self.config.get("eps", _USUAL_EPS))

    @property
    def datasets(self) -> list[str]:
        """Those that have statistics of their own here."""
        return sorted({key.partition(_OF_DATASET)[0] for key in self.stats if _OF_DATASET in key})

    def of_dataset(self, name: str) -> "_Scaling":
        prefix = name + _OF_DATASET
        own = {k.removeprefix(prefix): v for k, v in self.stats.items() if k.startswith(prefix)}
        return replace(self, stats=self.stats | own)

    def unpadded(self, features: Json) -> "_Scaling":
        widths = {key: features[key]["shape"][0] for key in self.stats.keys() & {_ACTION, _STATE}}
        cut = {key: of_dimensions(self.stats[key], range(n)) for key, n in widths.items()}
        return replace(self, stats=self.stats | cut)

    def mode(self, key: str) -> str:
        """The mode in LeRobot's words. It leaves a key that has no statistics as it is."""
        return self.declared_mode(key) if key in self.stats else "IDENTITY"

    def declared_mode(self, key: str) -> str:
        features, only = self.config["features"], self.config.get("normalize_observation_keys")
        if key != _ACTION and (key not in features or not (only is None or key in only)):
            return "IDENTITY"
        kind = "ACTION" if key == _ACTION else features[key]["type"]
        mode = str(self.config["norm_map"].get(kind, "IDENTITY"))
        if mode not in _VIEWS:
            raise DataError(f"{self.file}: mode {mode} is none of {', '.join(_VIEWS)}")
        return mode

    def shape(self, key: str) -> tuple[int, ...] | None:
        """A base model's config may declare its padded width, so statistics know better."""
        features = self.config["features"]
        declared = tuple(features[key]["shape"]) if key in features else None
        width = width_of(self.stats.get(key, NormStats()))
        return (width,) if width and len(declared or ()) < 2 else declared


def holds(file: Path, top: Json) -> bool:
    """Whether this is a policy's processor, or its config."""
    is_config = file.name == CONFIG_FILE and member(top, "normalization_mapping") is not None
    return is_config or file.name in (PRE_FILE, POST_FILE)


def files_of(folder: Path) -> Iterator[Path]:
    """Where a checkpoint here would say its scaling, the best first: the plug-in has a recipe."""
    for inner in (folder, folder / "pretrained_model"):
        yield from (inner / name for name in (_RECIPE_FILE, PRE_FILE, POST_FILE))
        with suppress(DataError, OSError):
            if holds(inner / CONFIG_FILE, read_json(inner / CONFIG_FILE)):
                yield inner / CONFIG_FILE


def read(folder: Path, embodiment: str | None) -> Checkpoint:
    pre_file, post_file = folder / PRE_FILE, folder / POST_FILE
    missing = [file for file in (pre_file, post_file) if not file.is_file()]
    if len(missing) == 1:
        raise DataError(f"{folder}: there is no {missing[0].name}; a policy needs both processors")
    if missing:
        pre_file, pre, post = folder / CONFIG_FILE, {}, {}
        forward, back = (_Scaling.of_buffers(pre_file, p) for p in ("normalize_", "unnormalize_"))
    else:
        pre, post = _read_steps(pre_file, STEPS["pre"]), _read_steps(post_file, STEPS["post"])
        forward = _Scaling.of(pre_file, pre.get(NORMALIZE, pre.get(_MASKED)))
        back = _Scaling.of(post_file, post.get(UNNORMALIZE))
    if "evo1_pad_state_processor" in pre:  # It pads before it scales, and its statistics too.
        config = read_json(folder / CONFIG_FILE)
        features = config["input_features"] | config["output_features"]
        forward, back = forward.unpadded(features), back.unpadded(features)
    if forward.datasets and embodiment is not None:
        dataset = chosen(pre_file, forward.datasets, "dataset", embodiment)
        forward, back = forward.of_dataset(dataset), back.of_dataset(dataset)
    mode = forward.mode(_ACTION)
    if problem := _disagreement(mode, forward, back, RELATIVE in pre, ABSOLUTE in post):
        raise DataError(f"{folder}: its postprocessor does not undo its preprocessor: {problem}")

    renames = pre[RENAME]["config"]["rename_map"] if RENAME in pre else {}
    relative = pre[RELATIVE]["config"] if RELATIVE in pre else {}
    layout = _layout(forward, back, renames, tuple(map(str, relative.get("action_names") or ())))
    view, state_view = _VIEWS[mode], _VIEWS[forward.mode(_STATE) if layout.state else mode]
    frames = frames_of(folder)
    said = {
        **vars(layout.names),
        **frames,
        "convention": "lerobot",
        "mode": view.mode,
        "quantiles": view.quantiles,
        "state_mode": None if state_view.mode == view.mode else state_view.mode,
        "state_quantiles": None if state_view.quantiles == view.quantiles else state_view.quantiles,
        "eps": None if forward.eps == _USUAL_EPS else forward.eps,
        "delta": _delta(relative, layout.width("actions")) if relative else None,
        **_step_options(folder, pre | post, forward, layout.width("actions")),
        # The older modules add eps to every range, as openpi does.
        **({"convention": "openpi", "eps": _USUAL_EPS} if missing else {}),
    }
    if relative and frames.get("state_steps"):
        raise DataError(
            f"{pre_file}: with a history of states, '{RELATIVE}' subtracts the oldest, and "
            "stepform the newest"
        )
    unsaid = _unsaid(forward, layout, embodiment)
    if not frames:
        unsaid["horizon"] = f"a chunk's steps, which {CONFIG_FILE} does not say for this policy"
    return Checkpoint(
        pre_file,
        _by_column(forward.stats, renames),
        said,
        usual={"edge": "drop"} if relative else {},  # As LeRobot counts relative chunks.
        layout=layout,
        format="lerobot",
        unsaid=unsaid,
        embodiment=embodiment if forward.datasets else None,
    )


def _unsaid(forward: _Scaling, layout: Layout, embodiment: str | None) -> dict[str, str]:
    """What to ask for where a key has a mode but no statistics, as in a base model."""
    unsaid = {}
    for role, name in zip(ROLES, ("mode", "state_mode"), strict=True):
        key = LEROBOT_NAMES[role]
        if not layout.columns(role) or forward.declared_mode(key) == forward.mode(key):
            continue
        if forward.datasets and embodiment is None:
            return {"embodiment": f"whose statistics to use: {', '.join(forward.datasets)}"}
        unsaid[name] = (
            f"'{key}' has mode {forward.declared_mode(key)} but no statistics; identity leaves it "
            "unchanged, as LeRobot does"
        )
    return unsaid


def _disagreement(
    mode: str, forward: _Scaling, back: _Scaling, subtracts: bool, adds: bool
) -> str | None:
    if subtracts != adds:
        return f"only '{RELATIVE if subtracts else ABSOLUTE}' is enabled"
    if (other := back.mode(_ACTION)) != mode:
        return f"the actions have mode {mode} in one and {other} in the other"
    if mode == "IDENTITY":
        return None
    fields = _VIEWS[mode].fields()
    if missing := [name for name in fields if getattr(forward.stats[_ACTION], name) is None]:
        raise KeyError(f"{_ACTION}.{missing[0]}")
    first, second = ([getattr(s.stats[_ACTION], f) for f in fields] for s in (forward, back))
    for name, mine, theirs in zip(fields, first, second, strict=True):
        if not np.array_equal(mine, theirs):
            return f"the actions' {name} is {mine} in one and {theirs} in the other"
    # Going back, eps is only the width of a range that has none.
    if mode != "MEAN_STD" and forward.eps != back.eps and np.equal(*first).any():
        return f"eps is {forward.eps} in one and {back.eps} in the other"
    return None


def _column_of(key: str, renames: Mapping[str, str]) -> str | None:
    """What the data calls a key of the policy's."""
    sources = [source for source, target in renames.items() if target == key]
    if len(sources) > 1:
        raise ValueError(f"rename_map gives the name '{key}' to {' and '.join(sources)}")
    return sources[0] if sources else None if key in renames else key


def _by_column(stats: Mapping[str, NormStats], renames: Mapping[str, str]) -> dict[str, NormStats]:
    columns = {target: source for source, target in renames.items()}
    found = {key: v for key, v in stats.items() if key not in columns and key not in renames}
    found |= {columns[key]: value for key, value in stats.items() if key in columns}
    for column, value in found.items():
        value._column = column
    return found


def _layout(
    forward: _Scaling, back: _Scaling, renames: Mapping[str, str], joints: tuple[str, ...]
) -> Layout:
    shape = forward.shape(_ACTION) or back.shape(_ACTION)
    if shape is None:
        raise DataError(f"{forward.file}: no normalizer here says how wide the actions are")
    names = joints if (len(joints),) == shape else ()
    layout = Layout((Column(_column_of(_ACTION, renames) or _ACTION, shape, names),))
    state = _column_of(_STATE, renames)
    if state is None or _STATE not in forward.config["features"]:
        return layout
    return replace(layout, state=(Column(state, forward.shape(_STATE) or ()),))


def _delta(config: Json, width: int) -> list[bool]:
    """A joint stays absolute if its name contains one of `exclude_joints`, in any case."""
    words = [str(word).lower() for word in config.get("exclude_joints") or () if word]
    names = [str(name).lower() for name in config.get("action_names") or ()]
    return [d >= len(names) or not any(word in names[d] for word in words) for d in range(width)]

"""A LeRobot checkpoint: its two processors, and the statistics that they hold."""

import dataclasses
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from stepform._core import DataError
from stepform._formats.checkpoints import lerobot_policy, lerobot_steps, safetensors_file
from stepform._formats.checkpoints.contents import Checkpoint, width_of
from stepform._formats.checkpoints.lerobot_steps import (
    ABSOLUTE,
    NORMALIZE,
    RELATIVE,
    RENAME,
    UNNORMALIZE,
    Step,
)
from stepform._layout import Column, Layout
from stepform._messages import option
from stepform._norm_stats import NormStats
from stepform._options import Options
from stepform._stats_keys import LEROBOT_NAMES
from stepform._system.json_files import Json, read_json

PRE_FILE, POST_FILE = "policy_preprocessor.json", "policy_postprocessor.json"
FOLDER = "pretrained_model"
_ACTION, _STATE = LEROBOT_NAMES["actions"], LEROBOT_NAMES["state"]
_USUAL_EPS = 1e-8
_VIEWS = {
    "IDENTITY": Options(mode="identity"),
    "MEAN_STD": Options(mode="mean_std"),
    "MIN_MAX": Options(mode="min_max"),
    "QUANTILES": Options(mode="quantile"),
    "QUANTILE10": Options(mode="quantile", quantiles=(0.1, 0.9)),
}


@dataclass(frozen=True)
class _Scaling:
    """A processor's normalizer or unnormalizer. One that has none leaves everything as it is."""

    file: Path
    config: Json
    stats: dict[str, NormStats]

    @classmethod
    def of(cls, file: Path, step: Step | None) -> "_Scaling":
        if step is None or step.state_file is None:
            return cls(file, step.config if step else {}, {})
        if Path(step.state_file).name != step.state_file:
            raise DataError(f"{file}: state_file '{step.state_file}' is not a file beside this one")
        return cls(file, step.config, safetensors_file.read(file.with_name(step.state_file)))

    @property
    def features(self) -> dict[str, Json]:
        return dict(self.config.get("features") or {})

    @property
    def eps(self) -> float:
        return float(self.config.get("eps", _USUAL_EPS))

    def mode(self, key: str) -> str:
        """In LeRobot's words."""
        chosen = self.config.get("normalize_observation_keys")
        if key != _ACTION and (key not in self.features or not (chosen is None or key in chosen)):
            return "IDENTITY"
        kind = "ACTION" if key == _ACTION else self.features[key]["type"]
        mode = str((self.config.get("norm_map") or {}).get(kind, "IDENTITY"))
        if mode not in _VIEWS:
            raise DataError(f"{self.file}: mode {mode} is none of {', '.join(_VIEWS)}")
        if mode != "IDENTITY" and key not in self.stats:
            warnings.warn(
                f"{self.file}: '{key}' has mode {mode} but no statistics, so it passes unchanged, "
                f"as it does in LeRobot; the keys are {', '.join(self.stats) or 'none'}",
                stacklevel=1,
            )
            return "IDENTITY"
        return mode

    def shape(self, key: str) -> tuple[int, ...] | None:
        """A base model's config may declare its padded width, so statistics know better."""
        declared = tuple(self.features[key]["shape"]) if key in self.features else None
        width = width_of(self.stats.get(key, NormStats()))
        return (width,) if width and len(declared or ()) < 2 else declared


def refuse_older(folder: Path) -> None:
    config = folder / lerobot_policy.FILE
    if config.is_file() and "normalization_mapping" in read_json(config):
        raise DataError(
            f"{folder}: this LeRobot checkpoint has no {PRE_FILE}. Older ones keep their "
            "statistics among the weights: convert it with "
            "`python -m lerobot.processor.migrate_policy_normalization`"
        )


def read(folder: Path) -> Checkpoint:
    pre_file, post_file = folder / PRE_FILE, folder / POST_FILE
    if missing := [file for file in (pre_file, post_file) if not file.is_file()]:
        raise DataError(f"{folder}: there is no {missing[0].name}; a policy needs both processors")
    pre = lerobot_steps.read_steps(pre_file, (RENAME, RELATIVE, NORMALIZE))
    post = lerobot_steps.read_steps(post_file, (UNNORMALIZE, ABSOLUTE))
    forward = _Scaling.of(pre_file, pre.get(NORMALIZE))
    back = _Scaling.of(post_file, post.get(UNNORMALIZE))
    mode = forward.mode(_ACTION)
    if problem := _disagreement(mode, forward, back, RELATIVE in pre, ABSOLUTE in post):
        raise DataError(f"{folder}: its postprocessor does not undo its preprocessor: {problem}")

    renames = pre[RENAME].config["rename_map"] if RENAME in pre else {}
    joints = pre[RELATIVE].config.get("action_names") if RELATIVE in pre else None
    layout = _layout(forward, back, renames, tuple(map(str, joints or ())))
    view, state_view = _VIEWS[mode], _VIEWS[forward.mode(_STATE) if layout.state else mode]
    frames = lerobot_policy.frames_of(folder)
    said = {
        **vars(layout.names),
        **frames,
        "convention": "lerobot",
        "mode": view.mode,
        "quantiles": view.quantiles,
        "state_mode": None if state_view.mode == view.mode else state_view.mode,
        "state_quantiles": None if state_view.quantiles == view.quantiles else state_view.quantiles,
        "eps": None if forward.eps == _USUAL_EPS else forward.eps,
        "delta": _delta(pre[RELATIVE].config, layout.width("actions")) if RELATIVE in pre else None,
    }
    if RELATIVE in pre and frames.get("state_steps"):
        raise DataError(
            f"{pre_file}: with a history of states, '{RELATIVE}' subtracts the oldest, and "
            "stepform the newest"
        )
    doubt = f"no {lerobot_policy.FILE} says the horizon, so it is 1 without {option('horizon')}"
    return Checkpoint(
        pre_file,
        _by_column(forward.stats, renames),
        said,
        usual={"edge": "drop"} if RELATIVE in pre else {},  # As LeRobot counts relative chunks.
        layout=layout,
        format="lerobot",
        doubt=None if frames else ("horizon", doubt),
    )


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
    if state is None or _STATE not in forward.features:
        return layout
    return dataclasses.replace(layout, state=(Column(state, forward.shape(_STATE) or ()),))


def _delta(config: Json, width: int) -> list[bool]:
    """A joint stays absolute if its name contains one of `exclude_joints`, in any case."""
    words = [str(word).lower() for word in config.get("exclude_joints") or () if word]
    names = [str(name).lower() for name in config.get("action_names") or ()]
    return [d >= len(names) or not any(word in names[d] for word in words) for d in range(width)]

"""A GR00T checkpoint: statistics by embodiment and joint group, and how they were used.

N1.6 and later have statistics.json and processor_config.json. N1.5 has only metadata.json, since
the rest is in the code of its data config.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from stepform._arguments import MODES, ROLES, Role, spec_from
from stepform._core import DataError
from stepform._formats.checkpoint import Checkpoint, checked_stats, chosen
from stepform._formats.groups import FORMS, PREFIXES, RELATIVE_PREFIX, layout_of
from stepform._formats.lerobot import member
from stepform._layout import Column, Layout
from stepform._messages import accepted_causes, refuse, setting
from stepform._options import ColumnSpec
from stepform._relative import Pose
from stepform._stats import PER_TIMESTAMP, NormStats, arrays_of, prefix_for, steps_of, width_of
from stepform._system.json_files import Json, read_json

FILES = ("statistics.json", "processor/statistics.json", "experiment_cfg/metadata.json")
CONFIG_FILE = "processor_config.json"
_ROTATIONS = {name: form for form, name in FORMS.items()}


def holds(top: Json) -> bool:
    def is_embodiment(entry: Json) -> bool:
        groups = member(member(entry, "statistics") or entry, "action")
        return isinstance(groups, dict) and all(isinstance(g, dict) for g in groups.values())

    return isinstance(top, dict) and bool(top) and all(map(is_embodiment, top.values()))


def read(file: Path, top: Json, embodiment: str | None, given: Mapping[str, Json]) -> Checkpoint:
    tag = chosen(file, top, "embodiment", embodiment)
    stats, parts = {}, top[tag].get("statistics", top[tag])
    for prefix in (*PREFIXES.values(), RELATIVE_PREFIX):
        for group, fields in parts.get(prefix.removesuffix("/"), {}).items():
            is_by_step = prefix == RELATIVE_PREFIX and np.ndim(fields.get("min")) == 2
            key = prefix + group
            stats[key] = checked_stats(file, f"{tag}/{key}", fields, prefix_for(is_by_step))
            stats[key]._column = key
    bare = Checkpoint(
        file, stats, {"convention": "gr00t"}, {"edge": "drop"}, format="gr00t", embodiment=tag
    )
    if "statistics" in top[tag]:
        return _of_n15(_unconfigured(bare, given), top[tag].get("modalities", {}), given)
    config = file.with_name(CONFIG_FILE)
    settings = read_json(config)["processor_kwargs"] if config.is_file() else {}
    if tag not in settings.get("modality_configs", ()):
        return _unconfigured(bare, given)
    return _configured(bare, settings, settings["modality_configs"][tag])


def _of_n15(found: Checkpoint, modalities: Json, given: Mapping[str, Json]) -> Checkpoint:
    usual = {**found.usual, "edge": "repeat", "pad_to": 32, "state_pad_to": 64}
    for role, binary in zip(ROLES, ("binary", "state_binary"), strict=True):
        groups = modalities.get(PREFIXES[role].removesuffix("/"), {})
        discrete = [name for name in groups if not groups[name].get("continuous", True)]
        usual[binary] = _flags(found.layout, role, discrete)
        for group, _ in found.layout.group_spans(role):
            if "mode" in given and groups.get(group.name, {}).get("rotation_type"):
                problem = (
                    f"{found.file}: group '{group.column}' is a rotation, and stepform does not "
                    "reproduce the target_rotations that its data config may have"
                )
                refuse("rotation", problem, accepted_causes(given.get("accept")))
    unsaid = {name: hint for name, hint in found.unsaid.items() if name != "clip"}
    unsaid["state_sincos"] = "the groups in the data config's StateActionSinCosTransform, if any"
    return replace(found, said={"convention": "gr00t_n15"}, usual=usual, unsaid=unsaid)


def _layout(checkpoint: Checkpoint, names: ColumnSpec) -> Layout:
    columns: dict[Role, list[Column]] = {role: [] for role in ROLES}
    for role in ROLES:
        known = _keys(checkpoint, PREFIXES[role])
        for name in vars(names)[role]:
            if name not in known:
                raise DataError(
                    f"{checkpoint.file}: the {role} of {checkpoint.embodiment} have no group "
                    f"'{name}'; they have {', '.join(known) or 'none'}"
                )
            columns[role].append(Column(name, (width_of(checkpoint.stats[name]),)))
    return layout_of(columns)


def _keys(checkpoint: Checkpoint, prefix: str) -> list[str]:
    return [key for key in checkpoint.stats if key.startswith(prefix)]


def _unconfigured(bare: Checkpoint, given: Mapping[str, object]) -> Checkpoint:
    """An audit needs no order of the groups, and takes the file's."""
    unsaid = {"mode": ", ".join(MODES), "clip": "1 with GR00T's clip_outliers, else inf"}
    asked = vars(spec_from(ColumnSpec, given))
    names: dict[str, Sequence[str]] = {}
    for role in ROLES:
        keys = _keys(bare, PREFIXES[role])
        names[role] = keys if asked[role] is None else asked[role]
        if len(keys) > 1 and asked[role] is None:
            unsaid[role] = f"the groups in the model's order; here {setting(role, tuple(keys))}"
    usual = {**bare.usual, **names}
    relative = _keys(bare, RELATIVE_PREFIX)
    if relative and "relative" not in given:
        groups = ", ".join(key.removeprefix(RELATIVE_PREFIX) for key in relative)
        unsaid["delta"] = f"the groups that are relative, if any; {groups} could be"
    if steps := min(filter(None, (steps_of(bare.stats[key]) for key in relative)), default=None):
        usual["horizon"] = steps
    else:
        unsaid["horizon"] = "the steps of a chunk"
    layout = _layout(bare, ColumnSpec(names["actions"], names["state"]))
    return replace(bare, usual=usual, unsaid=unsaid, layout=layout)


def _configured(bare: Checkpoint, settings: Json, modalities: Json) -> Checkpoint:
    """A setting that the file lacks has GR00T's default. GR00T never reads `use_mean_std`."""
    config = bare.file.with_name(CONFIG_FILE)
    parts: dict[Role, Json] = {"actions": modalities["action"], "state": modalities["state"]}
    if settings.get("exclude_state") or parts["state"].get("exclude_state"):
        raise DataError(
            f"{config}: exclude_state changes the state in a way that stepform does not"
        )
    has_sines = settings.get("apply_sincos_state_encoding")
    sines = (has_sines and parts["state"].get("sin_cos_embedding_keys")) or ()
    by_moments = {role: parts[role].get("mean_std_embedding_keys") or () for role in ROLES}
    names = ColumnSpec(*([PREFIXES[r] + key for key in parts[r]["modality_keys"]] for r in ROLES))
    layout = _layout(bare, names)
    steps, history = (list(parts[role]["delta_indices"]) for role in ROLES)
    said = {
        **bare.said,
        **vars(names),
        **_steps_as_options(steps),
        "state_steps": None if history == [0] else history,
        "mode": "quantile" if settings.get("use_percentiles") else "min_max",
        "clip": 1 if settings.get("clip_outliers", True) else None,
        "mean_std_on": _flags(layout, "actions", by_moments["actions"]),
        "state_mean_std_on": _flags(layout, "state", by_moments["state"], doubled=sines),
        "state_sincos": [
            (s.start, len(s)) for g, s in layout.group_spans("state") if g.name in sines
        ],
    }
    if settings.get("use_relative_action"):
        said |= _relative(config, layout, parts["actions"].get("action_configs") or (), history)
    widths = {
        "pad_to": settings.get("max_action_dim"),
        "state_pad_to": settings.get("max_state_dim"),
    }
    stats = {
        key: _at_each_step(value, len(steps)) if key.startswith(RELATIVE_PREFIX) else value
        for key, value in bare.stats.items()
    }
    return replace(bare, stats=stats, said=said, usual={**bare.usual, **widths}, layout=layout)


def _steps_as_options(steps: list[int]) -> dict[str, object]:
    """The chunk whose steps lie at these distances from its frame."""
    stride = steps[1] - steps[0] if len(steps) > 1 else 1
    if stride < 1 or steps != list(range(steps[0], steps[-1] + 1, stride)):
        raise ValueError(f"a chunk's steps must be evenly spaced, unlike {steps}")
    return {"horizon": len(steps), "first_step": steps[0], "stride": stride}


def _at_each_step(stats: NormStats, horizon: int) -> NormStats:
    if steps_of(stats):
        return stats
    fields = arrays_of(stats).items()
    return NormStats(**{PER_TIMESTAMP + f: np.tile(values, (horizon, 1)) for f, values in fields})


def _flags(
    layout: Layout, role: Role, names: Collection[str], doubled: Collection[str] = ()
) -> list[bool] | None:
    """One for each of the model's dimensions, of which sines and cosines make two for an angle."""
    flags = []
    for group, span in layout.group_spans(role):
        flags += (
            [False] * 2 * len(span) if group.name in doubled else [group.name in names] * len(span)
        )
    return flags if any(flags) else None


def _relative(
    config: Path, layout: Layout, configs: Sequence[Json], history: Sequence[int]
) -> dict[str, object]:
    def word(entry: Json, name: str, known: Collection[str]) -> str:
        """An enumeration is saved by its name, and people write its value."""
        if (value := str(entry[name]).upper().replace("+", "_")) not in known:
            raise DataError(f"{where} has {name} {entry[name]}, not {' or '.join(known)}")
        return value

    if 0 < len(configs) < len(layout.actions):
        raise KeyError(f"action_configs of {layout.actions[len(configs)].name}")
    states = {group.name: span for group, span in layout.group_spans("state")}
    pairs: dict[int, int] = {}
    poses = []
    for (group, span), entry in zip(layout.group_spans("actions"), configs, strict=False):
        where = f"{config}: group '{group.name}'"
        if word(entry, "rep", ("RELATIVE", "ABSOLUTE", "DELTA")) != "RELATIVE":
            continue
        state = states.get(entry.get("state_key") or group.name)
        if state is None or len(state) != len(span):
            raise DataError(f"{where} is relative, but the state has no such group of its width")
        if history[-1] != 0:
            raise DataError(f"{where} is relative to the state at {history[-1]}, and not at 0")
        if word(entry, "type", ("NON_EEF", "EEF")) == "NON_EEF":
            pairs |= zip(span, state, strict=True)
        else:
            rotation = _ROTATIONS[word(entry, "format", _ROTATIONS)]
            poses.append(Pose(span.start, rotation, state_at=state.start))
    dimensions = range(layout.width("actions"))
    return {
        "delta": [d in pairs for d in dimensions] if pairs else None,
        "state_index": [pairs.get(d, 0) for d in dimensions] if pairs else None,
        "relative": poses,
        "per_timestamp": bool(pairs or poses),
    }

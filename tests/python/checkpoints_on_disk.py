"""Writes checkpoints as LeRobot and GR00T do, without their weights."""

import json

import numpy as np
import pytest

save_file = pytest.importorskip("safetensors.numpy").save_file
STATE = "observation.state"


def summary(values, axis=0):
    values = np.float64(values)
    fields = {name: getattr(values, name)(axis) for name in ("mean", "std", "min", "max")}
    return fields | {f"q{q:02}": np.quantile(values, q / 100, axis) for q in (1, 10, 90, 99)}


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, default=np.ndarray.tolist))
    return path


def edit_json(path, change):
    value = json.loads(path.read_text())
    change(value)
    write_json(path, value)


def without_each_key(value):
    """Takes each key out of some JSON in turn, and yields it."""
    for key, inner in enumerate(value) if isinstance(value, list) else dict(value).items():
        if isinstance(value, dict):
            del value[key]
            yield key
            value[key] = inner
        if isinstance(inner, dict | list):
            yield from without_each_key(inner)


def step(name, **config):
    return {"registry_name": name, "config": config}


def write_lerobot_checkpoint(
    folder, stats, action="MEAN_STD", state="MEAN_STD", before=(), after=(), policy=None, **config
):
    """`before` are the steps that precede the normalizer, and `after` follow the unnormalizer."""
    folder = folder / "pretrained_model"
    write_json(folder / "config.json", policy or {"type": "act", "chunk_size": 3})
    tensors = {f"{k}.{f}": np.float32(v) for k, fields in stats.items() for f, v in fields.items()}
    config |= {
        "norm_map": {"ACTION": action, "STATE": state, "VISUAL": "IDENTITY"},
        "features": {
            STATE: {"type": "STATE", "shape": [4]},
            "action": {"type": "ACTION", "shape": [4]},
        },
    }
    for name, kind, first, last in (
        ("policy_preprocessor", "normalizer_processor", before, ()),
        ("policy_postprocessor", "unnormalizer_processor", (), after),
    ):
        scaling = step(kind, **config)
        if tensors:
            scaling["state_file"] = f"{name}_step_0_{kind}.safetensors"
            save_file(tensors, folder / scaling["state_file"])
        steps = [step("device_processor", device="cpu"), *first, scaling, *last]
        write_json(folder / f"{name}.json", {"name": name, "steps": steps})
    return folder


def write_gr00t_config(folder, action, state, tag="robot", **settings):
    modalities = {"action": action, "state": {"delta_indices": [0]} | state}
    settings = {"modality_configs": {tag: modalities}} | settings
    config = {"processor_class": "Gr00tN1d7Processor", "processor_kwargs": settings}
    return write_json(folder / "processor_config.json", config)

"""A recipe inside openpi: `with_recipe`, and `python -m stepform.openpi stats CONFIG`.

An openpi checkpoint keeps only `norm_stats`, and serving gives those only to `Normalize`. So the
recipe is stored as one key of them, and is fetched through that step, in training as in serving.
openpi is imported late, because its own config.py calls `with_recipe`.
"""

import argparse
import dataclasses
import json
import math
import sys
from collections.abc import Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from stepform import _core
from stepform._arguments import ROLES, Location, Role
from stepform._core import DataError, conformed
from stepform._dataset import Dataset, RunOptions
from stepform._formats.document import CARRIER_KEY
from stepform._jobs.rules import check_reading
from stepform._jobs.write_stats import write_stats
from stepform._messages import refuse
from stepform._options import ColumnSpec
from stepform._recipe import Recipe, load_recipe

__all__ = ["with_recipe"]

Openpi: TypeAlias = Any  # One of its configs or transforms.
Sample: TypeAlias = dict[str, Any]
Rows: TypeAlias = NDArray[np.float32]

# This thread's last observation: its recipe, its state, and that state encoded.
_observed: ContextVar[tuple[Recipe, Rows, Rows]] = ContextVar("observed")


def with_recipe(config: Openpi, recipe: Recipe | Location) -> Openpi:
    """An openpi `TrainConfig` like `config`, with a recipe for its normalization and its deltas.

    `recipe` is a fitted one or its path, or else one for `python -m stepform.openpi stats` to fit.
    Checkpoints hold it, and are served with their own copy.
    """

    kind = getattr(config.data, "stock_kind", type(config.data))

    class WithRecipe(kind):  # type: ignore[misc, valid-type]  # So openpi's flags still set it.
        stock_kind, stepform_recipe = kind, recipe

        def create_stock(self, assets_dirs: Path, model: Openpi) -> Openpi:
            # Statistics that the config would download go unused.
            assets = dataclasses.replace(self.assets, assets_dir=None)
            return kind(**vars(self) | {"assets": assets}).create(assets_dirs, model)

        def create(self, assets_dirs: Path, model_config: Openpi) -> Openpi:
            stock = self.create_stock(assets_dirs, model_config)
            return _with_steps(stock, model_config, recipe, assets_dirs)

    return dataclasses.replace(config, data=WithRecipe(**vars(config.data)))


def _with_steps(data: Openpi, model: Openpi, given: Recipe | Location, assets: Path) -> Openpi:
    """A `DataConfig` in which a recipe's steps stand on both sides of `Normalize`."""
    from openpi.shared.normalize import NormStats

    data, mask = _without_deltas(data)
    steps, carried = _Steps(data, model, mask), {}
    try:
        text = json.dumps(_fitted(given, assets / _asset_id(data)).to_dict())
        # In pieces, since openpi logs all of a short array, and one in a row, as `_Carrier` needs.
        pieces = np.array([[text[at : at + 16]] for at in range(0, len(text), 16)])
        carried[CARRIER_KEY] = NormStats(mean=pieces, std=np.ones(1))
    except (DataError, FileNotFoundError) as error:  # Serving needs no file but the checkpoint.
        steps.missing = f"{error}. `python -m stepform.openpi stats CONFIG` fits a config's recipe"
    later = data.model_transforms
    return dataclasses.replace(
        data,
        asset_id=_asset_id(data),
        norm_stats=carried,
        use_quantile_norm=False,
        data_transforms=data.data_transforms.push(inputs=[_add_carrier], outputs=[_decode]),
        model_transforms=type(later)([steps, *later.inputs], [*later.outputs, _add_carrier]),
    )


def _asset_id(data: Openpi) -> str:
    """Its own, so that no config loads a checkpoint of the other kind, with or without a recipe."""
    return f"{data.asset_id}/stepform"


def _without_deltas(data: Openpi) -> tuple[Openpi, Sequence[bool]]:
    """The `DataConfig` less a last `DeltaActions` and its inverse, and that step's mask."""
    from openpi.transforms import AbsoluteActions, DeltaActions, Group

    inputs, outputs = data.data_transforms.inputs, data.data_transforms.outputs
    if not inputs or not isinstance(inputs[-1], DeltaActions) or inputs[-1].mask is None:
        return data, ()
    rest = Group(inputs[:-1], [step for step in outputs if not isinstance(step, AbsoluteActions)])
    return dataclasses.replace(data, data_transforms=rest), [*map(bool, inputs[-1].mask)]


def _fitted(given: Recipe | Location, folder: Path) -> Recipe:
    if not isinstance(given, Recipe):
        given = load_recipe(given)
    elif given.stats is None:
        stored = load_recipe(folder)
        prepared = "prepare" in stored._record.functions
        options = stored._record.layout.paired(given._options, prepared).accepting(stored.accept)
        given = Recipe._of(options.taking(stored._options, ROLES), stored.stats)
    return given


class _Carrier:
    """Takes the "mean" that `Normalize` subtracts from it, and passes `Unnormalize` unharmed."""

    shape = (1,)
    pieces: NDArray[np.str_] | None = None

    def __sub__(self, mean: NDArray[np.str_]) -> "_Carrier":
        self.pieces = mean
        return self

    def __add__(self, _: object) -> "_Carrier":
        return self

    __mul__ = __truediv__ = __add__


def _add_carrier(sample: Sample) -> Sample:
    return {**sample, CARRIER_KEY: _Carrier()}


class _Steps:
    """Encodes a sample, with the recipe that `Normalize` has given it. openpi then pads it."""

    def __init__(self, data: Openpi, model: Openpi, mask: Sequence[bool]) -> None:
        self.missing = "the norm_stats have none"
        self._data = dataclasses.replace(data, model_transforms=None, norm_stats=None)
        self._model, self._mask = model, mask
        self._opened: tuple[object, Recipe] | None = None

    def __call__(self, sample: Sample) -> Sample:
        sample = dict(sample)
        if (pieces := sample.pop(CARRIER_KEY).pieces) is None:
            raise DataError(f"this config needs a recipe: {self.missing}")
        if self._opened is None or self._opened[0] is not pieces.base:
            recipe = Recipe.from_dict(json.loads("".join(pieces.flat)))
            self._opened = pieces.base, self._checked(recipe, is_training="actions" in sample)
        recipe, state = self._opened[1], np.array(sample["state"], np.float32)
        sample["state"] = recipe.encode_state(state)
        if "actions" in sample:
            actions = np.asarray(sample["actions"], np.float32)
            sample["actions"] = recipe.encode_actions(actions, state)
        _observed.set((recipe, state, sample["state"]))
        return sample

    def _checked(self, recipe: Recipe, is_training: bool) -> Recipe:
        model = _native_model(self._model, self._mask)
        model.check_options(recipe._options)
        if is_training and (_dataset_folder(self._data) / "meta").is_dir():
            _Inputs(self._data).check(recipe)
        # The config's own transforms are the recipe's `prepare`, and its outputs undo them.
        accept = [*recipe.accept, "prepare"]
        recipe = dataclasses.replace(recipe, pad_to=None, state_pad_to=None, accept=accept)
        model.check_widths(recipe._native)
        return recipe


def _decode(outputs: Sample) -> Sample:
    """openpi hands back only the encoded state, from which the robot's may not follow."""
    recipe, state, encoded = _observed.get()
    if not np.array_equal(outputs["state"][: len(encoded)], encoded, equal_nan=True):
        raise DataError("this output is not for the observation that this thread transformed last")
    rest = {key: value for key, value in outputs.items() if key != CARRIER_KEY}
    return rest | {"state": state, "actions": recipe.decode_actions(outputs["actions"], state)}


def _native_model(model: Openpi, mask: Sequence[bool]) -> _core.OpenpiModel:
    """`mask` is that of the config's deltas."""
    kind, has_bins = model.model_type.value, bool(getattr(model, "discrete_state_input", False))
    return _core.OpenpiModel(kind, model.action_horizon, model.action_dim, has_bins, mask)


def _dataset_folder(data: Openpi) -> Path:
    from lerobot.common.constants import HF_LEROBOT_HOME

    return Path(HF_LEROBOT_HOME, str(data.repo_id))


class _Inputs:
    """What a `DataConfig`'s transforms do to its dataset's actions and state, with blank images.

    Called on an episode, it is a `prepare`. `columns` are those that the transforms depend on.
    """

    def __init__(self, data: Openpi) -> None:
        from lerobot.common.datasets.lerobot_dataset import LeRobotDatasetMetadata
        from openpi.transforms import compose

        meta = LeRobotDatasetMetadata(data.repo_id)
        self.folder, self._name = _dataset_folder(data), f"dataset {data.repo_id}"
        self._transform = compose([*data.repack_transforms.inputs, *data.data_transforms.inputs])
        self._blank: Sample = {"task": "", "prompt": ""}
        self._shapes: dict[str, tuple[int, ...]] = {}
        chunked, random = data.action_sequence_keys, np.random.default_rng(0)
        for key, feature in meta.features.items():
            if not feature["dtype"].startswith(("float", "int", "uint", "bool")):
                self._blank[key] = np.zeros((3, 4, 4), np.uint8) if key in meta.camera_keys else ""
            else:  # LeRobot gives a column of shape [1] as a scalar.
                shape = self._shapes[key] = () if feature["shape"] == (1,) else feature["shape"]
                values = random.random((3, *shape) if key in chunked else shape)
                self._blank[key] = values.astype(feature["dtype"])
        self.columns = {role: self._columns_of(role) for role in ROLES}
        steps = [self._run({k: self._blank[k][[t]] for k in chunked})["actions"] for t in range(3)]
        is_by_step = np.array_equal(np.concatenate(steps), self._run({})["actions"])
        mixed = {*self.columns["actions"]} - {*chunked} or {*self.columns["state"]} & {*chunked}
        if mixed or not is_by_step:
            names = ", ".join(type(step).__name__ for step in data.data_transforms.inputs)
            raise DataError(
                f"the config's transforms ({names}) mix a chunk's steps, or those and the state: "
                "take that out, and give the recipe its delta or relative"
            )

    def _run(self, values: Sample) -> dict[str, Rows]:
        sample = self._blank | values
        sample = self._transform(sample | {key: sample[key].copy() for key in self._shapes})
        return {role: np.asarray(sample[role], np.float32) for role in ROLES}

    def _columns_of(self, role: str) -> list[str]:
        """Those that the role's values depend on, in the order in which they show there."""
        before, places = self._run({})[role], {}
        for key in self._shapes:
            # A threshold may hide a small change, and a larger index may be in no table.
            for change in (1, -300, 300) if self._blank[key].dtype.kind == "f" else (1,):
                after = self._run({key: self._blank[key] + change})[role]
                if (changed := np.flatnonzero(after != before)).size:
                    places[key] = changed[0]
        return sorted(places, key=places.__getitem__)

    def _split(self, role: Role, rows: Rows) -> Sample:
        shapes = {key: self._shapes[key] for key in self.columns[role]}
        parts = np.split(rows, np.cumsum([math.prod(s) for s in shapes.values()])[:-1], axis=1)
        return {
            k: p.reshape(len(rows), *s) for (k, s), p in zip(shapes.items(), parts, strict=True)
        }

    def __call__(self, actions: Rows, state: Rows) -> tuple[Rows, Rows]:
        columns = self._split("state", state)
        states = [
            self._run({k: v[t] for k, v in columns.items()})["state"] for t in range(len(state))
        ]
        return self._run(self._split("actions", actions))["actions"], np.stack(states)

    @property
    def prepare(self) -> "_Inputs | None":
        """None where the transforms only pick columns, which are then read at full speed."""
        widths = [sum(math.prod(self._shapes[k]) for k in self.columns[role]) for role in ROLES]
        sizes, random = np.logspace(-3, 3, 256)[:, None], np.random.default_rng(0)
        rows = [(sizes * random.normal(size=(len(sizes), w))).astype(np.float32) for w in widths]
        with np.errstate(all="ignore"):
            return None if all(map(np.array_equal, rows, self(*rows))) else self

    def check(self, recipe: Recipe) -> None:
        """Refuses a recipe that was fitted to other values than the transforms give."""
        record, options = recipe._record, recipe._options
        if record.layout.actions and record.layout.names != ColumnSpec(**self.columns):
            problem = f"the config reads {self.columns}, and the recipe {vars(record.layout.names)}"
            refuse("other_joints", f"{problem}: fit a recipe to those", options.accept)
        dataset = Dataset(self.folder, options.changed(**self.columns), {"prepare": self.prepare})
        for role in conformed(dataset.schema(), record.layout, options, self._name)[1]:
            raise DataError(
                f"{self._name} has the {role} in another order than the recipe: fit again"
            )
        check_reading(dataset, record, "the recipe, beside the config's transforms")


def _write_stats(config: Openpi, accept: Sequence[str]) -> Path:
    """Fits a config's recipe. For a config without one, it writes what openpi itself reads."""
    from lerobot.common.datasets.lerobot_dataset import LeRobotDatasetMetadata

    factory, model = config.data, config.model
    recipe = getattr(factory, "stepform_recipe", None)
    create = factory.create if recipe is None else factory.create_stock
    data, mask = _without_deltas(create(config.assets_dirs, model))
    if data.repo_id is None or data.rlds_data_dir is not None:
        raise DataError(f"{config.name} names no LeRobot dataset: use `stepform stats` on its data")
    folder = config.assets_dirs / (data.repo_id if recipe is None else _asset_id(data))
    if recipe is None:
        chunk = {"horizon": model.action_horizon, "delta": mask, "state_index": range(len(mask))}
        recipe = Recipe.for_policy(f"openpi/{model.model_type.value}", **chunk)
    elif not isinstance(recipe, Recipe) or recipe.stats is not None:
        raise DataError(f"the recipe of {config.name} is fitted already, so it can train")
    _native_model(model, mask).check_options(recipe._options)
    meta = LeRobotDatasetMetadata(data.repo_id)
    if not all((meta.root / meta.get_data_file_path(e)).is_file() for e in meta.episodes):
        meta.pull_from_repo(allow_patterns="data/")
    inputs = _Inputs(data)
    recipe = Recipe._of(recipe._options.changed(**inputs.columns), None)
    keywords: RunOptions = {"prepare": inputs.prepare, "accept": accept, "progress": True}
    (file,) = write_stats(inputs.folder, folder, recipe, format="openpi", **keywords)
    return file


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m stepform.openpi")
    parser.add_argument("command", choices=["stats"], help="in place of compute_norm_stats.py")
    parser.add_argument("config", help="the name of a TrainConfig")
    parser.add_argument("--accept", action="append", default=[], metavar="CAUSE")
    flags = parser.parse_args(arguments)
    try:
        from openpi.training.config import get_config

        print(_write_stats(get_config(flags.config), flags.accept))
    except (ValueError, OSError, ImportError) as error:
        sys.exit(f"stepform: error: {error}")


if __name__ == "__main__":
    from stepform import openpi  # Under its own name, which a recipe records for its `prepare`.

    openpi.main()

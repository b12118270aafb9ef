"""Writing never loses a user's file, or another writer's result."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import stepform as sf
from datasets_on_disk import random_episodes, write_lerobot


@pytest.fixture
def data(tmp_path):
    return write_lerobot(tmp_path / "data", random_episodes())


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def together(*calls):
    barrier = threading.Barrier(len(calls))
    with ThreadPoolExecutor(len(calls)) as pool:
        list(pool.map(lambda call: (barrier.wait(), call()), calls))


@pytest.mark.parametrize("name", ["actions", "state", "state_is_pad", "start_rows"])
@pytest.mark.parametrize("kind", ["array", "text", "link"])
def test_a_users_file_is_refused_before_any_work(data, tmp_path, name, kind):
    sf.write_chunks(data, tmp_path / "out", sf.Recipe())
    file = tmp_path / f"out/{name}.npy"
    file.unlink(missing_ok=True)
    if kind == "array":
        np.save(file, np.zeros((19, 4), np.float32))
    elif kind == "text":
        file.write_text("{mine (" * 900)
    else:
        file.symlink_to("actions_is_pad.npy")
    before = contents(tmp_path)
    with pytest.raises(sf.DataError, match=f"{name}.npy: this file is not marked as stepform's"):
        sf.write_chunks(data, tmp_path / "out", sf.Recipe(), prepare=lambda *_: pytest.fail("read"))
    assert contents(tmp_path) == before


def test_a_file_that_appears_during_the_work_stays(data, tmp_path):
    def prepare(actions, state):
        (tmp_path / "state.npy").write_text("mine")
        return actions, state

    with pytest.raises(sf.DataError, match="npy: this file is not marked"):
        sf.write_chunks(data, tmp_path, sf.Recipe(), prepare=prepare)
    assert {path.name for path in tmp_path.iterdir()} == {"data", "state.npy"}


@pytest.mark.parametrize("name", ["checkpoint", "plan.json"])
def test_a_resume_folder_keeps_a_users_file(data, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(sf.DataError, match=name):
        sf.compute_stats(data, resume=tmp_path)
    assert (tmp_path / name).read_text() == "mine"


@pytest.mark.parametrize("format", ["openpi", "lerobot"])
def test_every_recipe_that_is_saved_at_once_is_kept(data, tmp_path, format):
    recipes = [sf.Recipe(first_step=-step).fit(data) for step in range(4)]
    for trial in range(5):
        out = tmp_path / f"{trial}/new/out"
        together(*(lambda r=recipe, out=out: r.save(out, format) for recipe in recipes))
        files = [path for path in out.rglob("*") if path.is_file()]
        tops = [json.loads(file.read_text()) for file in files]
        kept = [top["stepform_recipe"] for top in tops if "stepform_recipe" in top]
        assert sorted(recipe["options"]["first_step"] for recipe in kept) == [-3, -2, -1, 0]
        assert sf.load_recipe(out) in recipes
    assert not list(tmp_path.rglob(".*"))


def test_keys_that_are_saved_at_once_are_all_there(tmp_path):
    stats = sf.NormStats(mean=[0], std=[1])
    together(*(lambda k=key: sf.save_stats({k: stats}, tmp_path / "new") for key in "abcdef"))
    assert sorted(sf.load_stats(tmp_path / "new")) == list("abcdef")
    assert [path.name for path in tmp_path.rglob("*")] == ["new", "norm_stats.json"]


def test_chunks_that_are_written_at_once_are_of_one_run(data, tmp_path):
    out = tmp_path / "a/out"
    together(*(lambda h=h: sf.write_chunks(data, out, sf.Recipe(horizon=h)) for h in range(1, 5)))
    assert np.load(out / "actions.npy").shape[:2] == np.load(out / "actions_is_pad.npy").shape
    assert not list(tmp_path.rglob(".*"))

"""Joints and rates across the sources of a mixture, and in episodes that were read already."""

import dataclasses
import json
import shutil

import numpy as np
import pytest

import stepform as sf
from datasets_on_disk import write_lerobot

VALUES = {"a": 1, "b": 101, "c": 7}


@pytest.fixture
def robot(tmp_path):
    """Writes a dataset whose joints have these names, and each joint its own mean."""

    def write(names, fps=30, is_named=True):
        rows = np.array([VALUES[name] for name in names]) + np.array([[-1], [1], [1], [-1]])
        named = [*names] if is_named else None
        root = tmp_path / f"{names}-{fps}-{is_named}"
        write_lerobot(root, sf.Episodes(rows, rows, [0, 2, 4]), "v2.1", named, named)
        info = root / "meta/info.json"
        info.write_text(json.dumps(json.loads(info.read_text()) | {"fps": fps}))
        return root

    return write


as_files_or_read = pytest.mark.parametrize("given", [str, sf.read_episodes], ids=["files", "read"])


@as_files_or_read
@pytest.mark.parametrize("memory", [None, 200])
def test_a_mixture_is_reordered_by_name(robot, given, memory):
    mixture = sf.Mixture([given(robot("ab")), given(robot("ba"))], [1, 3])
    stats = sf.compute_stats(mixture, memory=memory)
    assert stats["actions"].mean.tolist() == stats["state"].mean.tolist() == [1, 101]
    assert sf.Recipe(delta=["b"]).fit(mixture).delta == (False, True)


@as_files_or_read
def test_a_recipe_keeps_the_names_that_a_later_source_declares(robot, given):
    sources = [robot("ab", is_named=False), robot("ab"), robot("ba")]
    recipe = sf.Recipe().fit(sf.Mixture([*map(given, sources)], [1, 1, 1]))
    assert recipe.stats["actions"].mean.tolist() == [1, 101]
    for source in sources:
        batch = recipe.chunker(given(source))([1])
        np.testing.assert_allclose(batch["actions"].ravel(), [1, 1], atol=1e-5)


@pytest.mark.parametrize("inside", ["data", "data/*/*.parquet", "data/chunk-000/*1.parquet"])
@pytest.mark.parametrize("memory", [None, 200])
def test_files_inside_a_dataset_have_its_joints_and_its_rate(robot, inside, memory):
    ab, ba = robot("ab"), robot("ba")
    for sources, means in [
        ([ab / inside, ba / inside], [1, 101]),
        ([ba / inside, ab / inside], [101, 1]),
        ([ab, ba / inside], [1, 101]),
        ([sf.corpus.ParquetCorpus(ba / inside), sf.corpus.LeRobotCorpus(ab)], [101, 1]),
        (sf.Mixture([ab / inside, ba / inside], [1, 1]), [1, 101]),
    ]:
        recipe = sf.Recipe().fit(sources, memory=memory)
        assert (recipe.stats["actions"].mean.tolist(), recipe.fps) == (means, 30)
    state = sf.Recipe(mode="identity").fit(ab).chunker(ba / inside)([0, 1])["state"]
    assert sorted(state.tolist()) == [[0, 100], [2, 102]]
    with pytest.raises(sf.DataError, match="has 10 fps"):
        sf.Recipe(horizon=2).fit([ab / inside, robot("ab", fps=10) / inside])


def test_files_inside_datasets_keep_their_own_numbering(tmp_path):
    for names in ("ab", "ba"):
        rows = np.array([[VALUES[name] for name in names]] * 4)
        write_lerobot(tmp_path / names, sf.Episodes(rows, rows, [0, 2, 4]), "v3.0", [*names])
    episodes = sf.read_episodes(tmp_path / "*/data/*/*.parquet")
    assert (episodes.num_episodes, episodes.actions.tolist()) == (4, [[1, 101]] * 8)


def test_a_file_at_a_url_has_the_joints_of_its_dataset(robot, server, tmp_path):
    shutil.copytree(robot("ba"), tmp_path / "served/ba")
    url = f"{server.url}/ba/data/chunk-000/episode_000000.parquet"
    assert sf.compute_stats([robot("ab"), url])["actions"].mean.tolist() == [1, 101]


def test_a_file_beside_a_dataset_does_not_get_its_names(robot):
    root = robot("ba")
    (root / "converted").mkdir()
    next(robot("ab").glob("data/*/*.parquet")).rename(root / "converted/0.parquet")
    assert sf.Recipe().fit(root / "converted").fps is None


def test_episodes_stay_as_they_were_read(robot):
    episodes = sf.read_episodes(robot("ba"))
    batch = sf.Recipe(mode="identity").fit(sf.read_episodes(robot("ab"))).chunker(episodes)([1])
    assert (batch["state"][0].tolist(), episodes.state[1].tolist()) == ([2, 102], [102, 2])


def test_prepared_episodes_cannot_be_reordered(robot):
    swapped = sf.read_episodes(robot("ba"), prepare=lambda a, s: (a[:, ::-1], s[:, ::-1]))
    mixture = sf.Mixture([robot("ab"), swapped], [1, 1])
    with pytest.raises(
        sf.DataError, match=r"source 1 .* prepared with its joints in another order"
    ):
        sf.compute_stats(mixture)
    assert sf.compute_stats(mixture, accept=["other_joints"])["actions"].mean.tolist() == [1, 101]


@as_files_or_read
def test_other_joints_are_refused(robot, given):
    sources = [given(robot("ab")), given(robot("ac"))]
    with pytest.raises(sf.DataError, match=r"a, c, and the mixture has a, b.*other_joints"):
        sf.Recipe().fit(sf.Mixture(sources, [1, 1]))
    with pytest.raises(sf.DataError, match="a, c, and the recipe has a, b"):
        sf.Recipe().fit(sources[0]).chunker(sources[1])
    recipe = sf.Recipe().fit(sf.Mixture(sources, [1, 1]), accept=["other_joints"])
    assert (recipe.stats["actions"].mean.tolist(), recipe.accept) == ([1, 54], ("other_joints",))
    assert recipe.chunker(sources[1]).episodes.num_frames == 4


@as_files_or_read
def test_another_rate_is_refused_where_there_are_several_steps(robot, given):
    sources = [given(robot("ab", fps)) for fps in (None, 30, 15)]
    mixture = sf.Mixture(sources, [1, 1, 1])
    assert sf.compute_stats(mixture)["actions"].mean.tolist() == [1, 101]
    for steps in ({"horizon": 2}, {"state_steps": (-1, 0)}):
        with pytest.raises(sf.DataError, match="has 15 fps, and the mixture has 30"):
            sf.Recipe(**steps).fit(mixture)
    with pytest.raises(sf.DataError, match="has 15 fps, and the recipe has 30"):
        sf.Recipe(horizon=2).fit(sources[1]).chunker(sources[2])
    assert sf.compute_stats(mixture, horizon=2, accept="other_fps")["actions"].count == 24


@pytest.mark.parametrize(("names", "means"), [("ba", [1, 101]), ("ac", None)])
def test_a_side_column_is_reordered_or_left_out(robot, tmp_path, names, means):
    sources = [robot("ab"), robot(names)]
    recipe = sf.Recipe(actions="frame_index", state=[])
    sf.write_stats(sf.Mixture(sources, [1, 1]), tmp_path / "out", recipe, format="lerobot")
    stored = json.loads(next((tmp_path / "out").rglob("stats.json")).read_text())
    assert stored.get("action", {}).get("mean") == means


def test_writing_a_recipes_statistics_again_keeps_its_joints(robot, tmp_path):
    recipe = sf.Recipe(mask=[True, False, False]).fit(robot("abc"))
    sf.write_stats(robot("cba", fps=10), tmp_path / "again", recipe)
    again = sf.load_recipe(tmp_path / "again")
    assert (again.action_names, again.fps) == (("a", "b", "c"), 10)
    assert again.encode_actions(np.float32([[1, 101, 7]])).tolist() == [[0, 101, 7]]


def test_a_new_fit_takes_the_order_that_the_options_name(robot):
    data = robot("abc")
    recipe = sf.Recipe(mask=[True]).fit(data)
    again = dataclasses.replace(recipe, state=["state/c", "state/b", "state/a"]).fit(data)
    assert again.state_names == ("c", "b", "a")
    assert again.stats["state"].mean.tolist() == [7, 101, 1]

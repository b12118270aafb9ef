import json
import pickle
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest

import stepform as sf
from datasets_on_disk import write_openpi
from stepform._system.atomic import locked


def test_a_file_or_its_folder(tmp_path, stats):
    path = write_openpi(tmp_path / "norm_stats.json", actions=stats)
    assert sf.load_stats(path) == sf.load_stats(tmp_path) == {"actions": stats}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_an_editor_saved(tmp_path, encoding):
    fields = {"mean": [1, 2], "std": [True, 0.5], "q01": None, "note": "from run 7"}
    text = json.dumps({"norm_stats": {"state": fields}, "version": 2}, indent=2)
    (tmp_path / "norm_stats.json").write_text(text, encoding, newline="\r\n")
    loaded = sf.load_stats(tmp_path)["state"]
    assert loaded.mean.dtype == loaded.std.dtype == np.float64
    assert (loaded.mean.tolist(), loaded.std.tolist()) == ([1, 2], [1, 0.5])
    assert loaded.q01 is loaded.per_timestamp_q99_9 is None
    assert loaded.note == "from run 7"
    assert not hasattr(loaded, "maen")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"norm_stats": {"a": {"mean": [1', "not valid JSON"),
        ("[]", "not a statistics file"),
        ('{"norm_stats": {"a": {"mean": [[1], [1, 2]]}}}', "key 'a': mean has rows of different"),
        ('{"norm_stats": {"a": {"std": [1, null]}}}', "key 'a': std must hold only numbers"),
    ],
)
def test_bad_files_are_named(tmp_path, text, message):
    (tmp_path / "norm_stats.json").write_text(text)
    with pytest.raises(sf.DataError, match=rf"norm_stats\.json: .*{message}"):
        sf.load_stats(tmp_path)


def holds(saved, original):
    """Everything in `original`, with equal numbers."""
    if isinstance(original, dict):
        return saved.keys() == original.keys() and all(holds(saved[k], original[k]) for k in saved)
    return np.array_equal(saved, original)


def test_every_real_file_survives_a_save(real_data, tmp_path):
    files = list((real_data / "data").rglob("*stats.json"))
    assert len(files) >= 10
    for number, file in enumerate(files):
        copy = tmp_path / str(number) / file.name
        formats = ["openpi"] if file.name == "norm_stats.json" else ["gr00t"]
        for format in formats + ["lerobot"] * (file.name == "stats.json"):
            copy.unlink(missing_ok=True)
            sf.save_stats(sf.load_stats(file), copy, format=format)
            original = json.loads(file.read_text())
            if format == "lerobot":
                original.pop("__fingerprints__", None)
            assert holds(json.loads(copy.read_text()), original), file


def test_real_statistics_per_episode_are_pooled(real_data, tmp_path):
    root = real_data / "data/lerobot/g1"
    loaded, exact = sf.load_stats(root), sf.compute_stats(root)
    for key in ("actions", "state"):
        for field in ("count", "mean", "std", "min", "max"):
            np.testing.assert_allclose(
                getattr(loaded[key], field), getattr(exact[key], field), atol=1e-5
            )
    assert loaded["actions"].q01 is None
    sf.save_stats(loaded, tmp_path, format="lerobot")
    assert sf.load_stats(tmp_path) == loaded


def test_statistics_per_episode_are_pooled_by_count(tmp_path):
    episodes = [np.array([[1.0], [3]]), np.array([[10.0], [20], [60]])]
    with (tmp_path / "episodes_stats.jsonl").open("w") as file:
        for rows in episodes:
            fields = {f: getattr(rows, f)(axis=0).tolist() for f in ("mean", "std", "min", "max")}
            print(
                json.dumps({"stats": {"action": fields | {"count": [len(rows)]}}}), "\n", file=file
            )
    loaded = sf.load_stats(tmp_path)
    assert list(loaded) == ["action"]
    assert loaded["actions"].std == pytest.approx(np.concatenate(episodes).std())
    before = (tmp_path / "episodes_stats.jsonl").read_text()
    sf.save_stats(loaded, tmp_path / "stats.json", format="lerobot")
    assert (tmp_path / "episodes_stats.jsonl").read_text() == before


def test_column_names_are_never_guessed(tmp_path, stats):
    with pytest.raises(ValueError, match=r"say which column 'actions' is"):
        sf.save_stats({"actions": stats}, tmp_path, format="lerobot")
    assert not any(tmp_path.iterdir())
    sf.save_stats({"actions": stats}, tmp_path, format="lerobot", keys={"actions": "action"})
    saved = json.loads((tmp_path / "meta/stats.json").read_text())
    assert saved["action"].keys() == {f for f in vars(stats) if "timestamp" not in f}


def test_writing_over_a_file_replaces_only_the_keys_given(tmp_path, stats):
    file = tmp_path / "norm_stats.json"
    old = {"actions": {"mean": [9], "q01": None, "cholesky": [[1]]}, "other": {"mean": [True]}}
    file.write_text(json.dumps({"norm_stats": old, "note": "mine"}))
    file.chmod(0o640)
    sf.save_stats({"actions": stats}, file)
    saved = json.loads(file.read_text())
    assert (saved["note"], saved["norm_stats"]["other"]) == ("mine", old["other"])
    assert sf.load_stats(file)["actions"] == stats
    assert json.loads(file.with_suffix(".json.bak").read_text())["norm_stats"] == old
    assert file.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("text", ['{"fps": 30}', '{"action": {"mean": [1]}}', '{"norm_stats": {"a'])
def test_a_file_that_is_something_else_is_not_written_over(tmp_path, stats, text):
    (tmp_path / "x.json").write_text(text)
    with pytest.raises(sf.DataError, match="move it away"):
        sf.save_stats({"actions": stats}, tmp_path / "x.json")
    assert (tmp_path / "x.json").read_text() == text


def test_a_field_too_deep_to_pickle_is_refused_on_loading(tmp_path):
    sf.Recipe().fit(sf.Episodes(np.eye(3))).save(tmp_path)
    file = tmp_path / "norm_stats.json"
    text = file.read_text()
    for note in ("[" * 90 + "]" * 90, json.dumps('\\"' + "[" * 500)):
        file.write_text(text.replace('"mean"', f'"note": {note}, "mean"'))
        recipe = sf.load_recipe(file)
        assert pickle.loads(pickle.dumps(recipe)).stats["actions"].note == json.loads(note)
    file.write_text(text.replace('"mean"', f'"note": {"[" * 600}{"]" * 600}, "mean"'))
    for load in (sf.load_recipe, sf.load_stats):
        with pytest.raises(sf.DataError, match="nested too deeply"):
            load(file)


@pytest.mark.parametrize("load", [sf.load_recipe, sf.load_stats])
def test_loading_waits_for_a_save(tmp_path, load):
    recipe = sf.Recipe(actions="action").fit(sf.Episodes(np.eye(3)))
    recipe.save(tmp_path, "lerobot")
    file = tmp_path / "meta/stats.recipe.json"
    whole = file.read_text()
    with ThreadPoolExecutor(1) as pool:
        with locked(file):
            file.write_text("{}")
            loading = pool.submit(load, tmp_path)
            assert not wait([loading], 0.1).done
            file.write_text(whole)
        assert loading.result()

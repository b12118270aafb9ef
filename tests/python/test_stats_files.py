import json

import numpy as np
import pytest

import stepform as sf
from datasets_on_disk import write_openpi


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
        ("[]", "no 'norm_stats' object"),
        ('{"norm_stats": {"a": {"mean": [[1], [1, 2]]}}}', "key 'a': mean has rows of different"),
        ('{"norm_stats": {"a": {"std": [1, null]}}}', "key 'a': std must hold only numbers"),
    ],
)
def test_bad_files_are_named(tmp_path, text, message):
    (tmp_path / "norm_stats.json").write_text(text)
    with pytest.raises(sf.DataError, match=rf"norm_stats\.json: .*{message}"):
        sf.load_stats(tmp_path)

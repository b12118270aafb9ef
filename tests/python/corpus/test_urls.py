"""Sources on an HTTP server, which may fail."""

import json
import os
import pickle
import subprocess
import sys
import traceback

import numpy as np
import pyarrow as pa
import pytest

import stepform as sf
from commands import run
from datasets_on_disk import random_episodes, write, write_lerobot
from reference import assert_equal
from stepform.corpus import Corpus, FileCorpus, LeRobotCorpus, Reader, Unit

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def values(source, **options):
    return sf.read_episodes(source, **options).actions.ravel().tolist()


@pytest.fixture
def robot(tmp_path):
    """A LeRobot folder among what is served, with a frame in each of two chunks."""
    root = tmp_path / "served/robot"
    for number in range(2):
        write({"action": [float(number)]}, root / f"data/chunk-{number}/x.parquet")
    (root / "meta").mkdir()
    (root / "meta/info.json").write_text("{}")


@pytest.mark.usefixtures("robot")
def test_a_star_in_a_password_is_no_part_of_a_pattern(server):
    assert values(f"{server.url}/rob*".replace("://", "://me:pass*word@")) == [0, 1]


def test_a_corpus_over_http_is_cached_only_when_whole(server, tmp_path):
    episodes = random_episodes()
    write_lerobot(tmp_path / "served/robot", episodes)
    server.cut = "episode_000002.parquet"
    with pytest.raises(sf.DataError, match=r"http://.*episode_000002\.parquet"):
        sf.read_episodes(f"{server.url}/robot")

    server.cut = None
    assert_equal(sf.read_episodes(f"{server.url}/robot").actions, episodes.actions)
    sizes = {path.stat().st_size for path in (tmp_path / "served").rglob("*.parquet")}
    assert {path.stat().st_size for path in (tmp_path / "cache").glob("*/*")} == sizes
    server.downloads.clear()
    assert_equal(sf.read_episodes(f"{server.url}/robot/").state, episodes.state)
    assert server.downloads == []


def test_a_download_that_is_killed_is_not_taken_for_whole(server, tmp_path):
    write({"action": [1.0, 2]}, tmp_path / "served/a.parquet")
    program = f"""
import os, fsspec.implementations.http as http, stepform
def die_halfway(self, remote, local, **_):
    with open(local, "wb") as file:
        file.write(b"PAR1")
    os._exit(9)
async def _get_file(*args, **options):
    die_halfway(*args, **options)
http.HTTPFileSystem._get_file = _get_file
stepform.read_episodes("{server.url}/a.parquet")
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 9
    assert_equal(sf.read_episodes(f"{server.url}/a.parquet").actions, [[1], [2]])


def test_a_remote_file_that_changes_is_fetched_again(server, tmp_path):
    (tmp_path / "served").mkdir()
    for values in ([1.0], [2.0, 3]):
        (tmp_path / "served/a.pkl").write_bytes(pickle.dumps({"action": np.array(values)}))
        assert_equal(sf.read_episodes(server.url).actions[:, 0], values)


def test_a_local_folder_stands_in_for_the_remote_one(server, tmp_path):
    episodes = random_episodes()
    root = write_lerobot(tmp_path / "served/robot", episodes)
    remote, mirrored = (
        LeRobotCorpus(f"{server.url}/robot"),
        LeRobotCorpus(f"{server.url}/robot", mirror=root),
    )
    assert [remote.resume_id(u) for u in remote.discover()] == [
        mirrored.resume_id(u) for u in mirrored.discover()
    ]
    assert_equal(sf.read_episodes(mirrored).actions, episodes.actions)
    assert server.downloads == []


@pytest.mark.parametrize("fault", ["reset", 503])
@pytest.mark.parametrize(
    ("source", "ending"),
    [
        ("robot", "chunk-1/"),
        ("robot/data", "chunk-1/"),
        ("robot", "info.json"),
        ("robot", "chunk-1/x.parquet"),
    ],
)
@pytest.mark.usefixtures("robot")
def test_a_network_fault_is_retried_and_then_stops_the_run(server, source, ending, fault):
    server.faults[ending] = [fault] * 99
    with pytest.raises(sf.DataError, match=f"{ending}: cannot be fetched"):
        sf.read_episodes(f"{server.url}/{source}", skip_bad=True)
    server.faults[ending] = [fault] * 2
    assert values(f"{server.url}/{source}", skip_bad=True) == [0, 1]


@pytest.mark.usefixtures("robot")
def test_a_listed_folder_that_is_gone_stops_the_run(server):
    server.faults["chunk-1/"] = [404]
    with pytest.raises(sf.DataError, match="chunk-1: cannot be listed"):
        sf.read_episodes(f"{server.url}/robot")


@pytest.mark.usefixtures("robot")
def test_datasets_under_a_url_are_found(server, tmp_path):
    write({"episode_index": [0]}, tmp_path / "served/robot/meta/episodes/x.parquet")
    assert values(server.url) == [0, 1]


@pytest.mark.parametrize("path", ["robot/data/chunk-1/x.parquet", "robot"])
@pytest.mark.usefixtures("robot")
def test_a_signed_url_stays_secret(server, tmp_path, spans, capsys, path):
    command = ["stats", "--resume", tmp_path / "resume", "-o", tmp_path / "out"]
    server.signature = "sig=SECRET1"
    assert run(*command, f"{server.url}/{path}?sig=SECRET1", "--actions=absent") == 1
    assert run(*command, f"{server.url}/{path}?sig=SECRET1") == 0
    server.signature = "sig=SECRET2"
    assert run(*command, f"{server.url}/{path}?sig=SECRET2") == 0
    assert run(*command[:1], *command[3:], f"{server.url}/{path}?sig=SECRET3") == 1
    said = capsys.readouterr().err
    assert "403" in said
    stored = [file.read_text() for file in tmp_path.glob("[ro]*/*.json")]
    assert "SECRET" not in "".join([said, *stored, *(span.to_json() for span in spans())])


@pytest.mark.parametrize("source", ["robot", "robot/data"])
@pytest.mark.usefixtures("robot")
def test_a_server_that_forbids_absent_files(server, source):
    server.faults = {"modality.json": [403] * 9, "data/meta/info.json": [403] * 9}
    assert values(f"{server.url}/{source}") == [0, 1]


@pytest.mark.parametrize("page", ["<p>A report.</p>", '<html><a href="plot.png">A plot</a></html>'])
@pytest.mark.usefixtures("robot")
def test_a_page_in_place_of_a_listing_is_refused(server, tmp_path, page):
    (tmp_path / "served/robot/data/chunk-1/index.html").write_text(page)
    for source in ("robot", "robot/data", "robot/data/chunk-1"):
        with pytest.raises(sf.DataError, match=r"chunk-1: .*hidden: name the files"):
            sf.read_episodes(f"{server.url}/{source}", skip_bad=True)
    assert values([f"{server.url}/robot/data/chunk-{n}/x.parquet" for n in (0, 1)]) == [0, 1]


def test_empty_folders_and_stored_listings_are_no_fault(server, tmp_path):
    for name in ("a b/x 1", "a b/x 2"):
        write({"action": [1.0]}, tmp_path / f"served/{name}.parquet")
    (tmp_path / "served/empty").mkdir()
    links = ("?C=N;O=D", "../", "/a%20b/x%201.parquet", "./x%202.parquet", "x%202.parquet")
    page = "<title>Index of /a b</title>" + "".join(f'<a href="{link}">.</a>' for link in links)
    (tmp_path / "served/a b/index.html").write_text(page)
    assert values(server.url) == values(f"{server.url}/a b") == [1, 1]


@pytest.mark.parametrize("untold", [(), ("Content-Length",), ("Content-Length", "Last-Modified")])
@pytest.mark.parametrize("ending", ["chunk-1/x.parquet", "data/", "info.json"])
@pytest.mark.usefixtures("robot")
def test_what_is_cut_short_is_retried_and_never_kept(server, ending, untold):
    server.cut, server.untold = ending, untold
    with pytest.raises(sf.DataError, match=f"{ending}: cannot be fetched"):
        sf.read_episodes(f"{server.url}/robot", skip_bad=True)
    server.cuts_left = 2
    assert values(f"{server.url}/robot", skip_bad=True) == [0, 1]


@pytest.mark.parametrize("name", ["a.pkl", "a.hdf5", "a.zarr.zip", "a.zarr"])
def test_every_container_knows_when_it_is_cut_short(server, tmp_path, name):
    import recordings_on_disk as disk

    (served := tmp_path / "served").mkdir()
    contents = {"data/action": np.arange(4.0), "meta/episode_ends": [4]}
    (served / "a.pkl").write_bytes(pickle.dumps({"action": np.arange(4.0)}))
    disk.write_hdf5(served / "a.hdf5", contents)
    disk.zipped(disk.write_zarr(served / "a.zarr", contents))
    disk.write_zarr(served / "a.zarr", contents)
    server.cut, server.cuts_left = "action/0" if name == "a.zarr" else name, 2
    server.cuts_left -= name == "a.zarr"  # A chunk is whole once two downloads are alike.
    server.untold = ["Content-Length"]
    assert values(f"{server.url}/{name}", skip_bad=True) == [0, 1, 2, 3]


@pytest.mark.parametrize("size", [None, 6])
def test_a_corpus_of_ones_own_at_a_url(server, tmp_path, size):
    class Logs(Corpus, Reader):
        id = label = "logs"
        reader = property(lambda self: self)

        def discover(self):
            return [Unit("a", url=f"{server.url}/a.json", size=size)]

        def read(self, path, request):
            return [pa.table({"action": json.loads(path.read_text())})]

    (tmp_path / "served").mkdir()
    for numbers in ([1, 2], [3, 4]):
        (tmp_path / "served/a.json").write_text(json.dumps(numbers))
        os.utime(tmp_path / "served/a.json", tuple(numbers))
        assert values(Logs()) == numbers


def test_a_file_with_no_version_is_never_stale(server, tmp_path):
    server.untold = ["Last-Modified"]
    url, resume = f"{server.url}/a.parquet", tmp_path / "resume"
    write({"action": [1.0, 2]}, tmp_path / "served/a.parquet")
    for _ in range(2):
        server.downloads.clear()
        assert sf.compute_stats(url, resume=resume, memory=300)["actions"].mean == 1.5
        assert server.downloads == ["/a.parquet"]
    write({"action": [3.0, 4]}, tmp_path / "served/a.parquet")
    assert values(url) == [3, 4]
    with pytest.raises(sf.DataError, match="has changed"):
        sf.compute_stats(url, resume=resume, memory=300)


@pytest.mark.parametrize("start", ["http://{}@", "http://me:{}@", "simplecache::http://{}:x@"])
@pytest.mark.parametrize("path", ["robot/data/chunk-1/x.parquet", "robot"])
@pytest.mark.usefixtures("robot")
def test_user_information_stays_secret(server, tmp_path, spans, capsys, start, path):
    first, second = (
        f"{server.url}/{path}".replace("http://", start.format(token))
        for token in ("SECRET1", "SECRET2")
    )
    command = ["stats", "--resume", tmp_path / "resume", "-o", tmp_path / "out"]
    assert run(*command, first, "--actions=absent") == 1
    assert run(*command, first) == 0
    server.downloads.clear()
    assert run(*command, second) == 0
    assert server.downloads == []
    assert run("stats", first, second, "--weights", "1,2", "-o", tmp_path / "out-mixed") == 0
    assert values([first, second]) == values(first)
    assert run("check", server.url, "--stats", first) == 1
    stored = [file.read_text() for file in tmp_path.glob("[ro]*/*.json")]
    said = [*capsys.readouterr(), *stored, *(span.to_json() for span in spans())]
    assert "SECRET" not in "".join([*said, repr(list(FileCorpus(first).discover()))])


@pytest.mark.parametrize(
    "start",
    [
        "http://SECRET@",
        "http://me:SECRET@SECRET@",
        "http://me:SECRET/SECRET@",
        "http://me:[SECRET]@",
        "unknown://SECRET@",
        "zip://a.parquet::http://SECRET@",
        "http:/SECRET@",
    ],
)
def test_no_error_quotes_user_information(server, start):
    server.faults["a.parquet"] = [400] * 9
    with pytest.raises(sf.DataError) as raised:
        sf.read_episodes(f"{server.url}/a.parquet".replace("http://", start))
    assert "SECRET" not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(
    "url", ["abfs://box@account/a", "hf://datasets/me/robot@v2/a", "http://host:80/a@b"]
)
def test_an_at_sign_that_follows_no_user_is_kept(url):
    assert LeRobotCorpus(url).id == f"lerobot:{url}"


@pytest.mark.usefixtures("robot")
def test_a_resume_folder_with_a_token_opens_and_loses_it(server, tmp_path):
    url = f"{server.url}/robot".replace("://", "://SECRET@")
    command = ["stats", url, "--resume", tmp_path / "resume", "-o", tmp_path / "out"]
    assert run(*command) == 0
    recorded = (file := tmp_path / "resume/run.json").read_text()
    file.write_text(recorded.replace("://", "://SECRET@"))
    assert run(*command) == 0
    assert file.read_text() == recorded

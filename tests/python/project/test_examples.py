import importlib.util
import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import stepform as sf
import stepform.nn
from datasets_on_disk import write, write_lerobot
from reference import assert_close, assert_equal
from torch_forms import needs_torchscript

EXAMPLES = Path(__file__).parents[3] / "examples"


def run(name, *arguments):
    return subprocess.check_output([sys.executable, EXAMPLES / name, *arguments], text=True)


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    root = tmp_path_factory.mktemp("sample")
    run("make_sample.py", root)
    return root


@pytest.fixture
def run_cpp(build_dir):
    """Runs a program that was built against the installed library."""
    if not (build_dir / "examples/unnormalize").exists():
        pytest.skip("needs the C++ examples, which `make cpp-examples` builds")
    return lambda name, *arguments: subprocess.run(
        [build_dir / "examples" / name, *arguments], capture_output=True, text=True
    )


def test_the_cpp_loader_takes_a_flat_file(run_cpp, tmp_path):
    fields = {"q01": [0] * 7, "q99": [2] * 7}
    fields |= {f"per_timestamp_{name}": [values] for name, values in fields.items()}
    (tmp_path / "flat.json").write_text(json.dumps(fields))
    printed = run_cpp("unnormalize", tmp_path / "flat.json").stdout
    assert_close(np.float32(printed.split()), np.array([2] * 6 + [1]) + 5e-7)


def test_openpi_pipeline(sample, tmp_path):
    assert float(run("openpi_pipeline.py", sample, tmp_path).split()[-1]) < 1e-6


def test_serve_recipe(sample, tmp_path):
    sf.Recipe(horizon=50, delta=[True] * 6, per_timestamp=True, pad_to=32).fit(sample).save(
        tmp_path
    )
    printed = run("serve_recipe.py", sample, tmp_path)
    assert "'actions': (256, 50, 32)" in printed
    assert float(printed.split()[-1]) < 1e-6


@pytest.fixture(scope="module")
def replayed(sample, tmp_path_factory):
    folder = tmp_path_factory.mktemp("replayed")
    sf.Recipe(horizon=20, delta=[True] * 6, per_timestamp=True).fit(sample).save(folder)
    return folder


def assert_replayed(printed):
    lines = re.findall(r"(\w+): (\d+) commands.* (\S+)", printed)
    assert [merge for merge, _, _ in lines] == ["replace", "ensemble", "blend"]
    assert all(int(count) > 450 and float(largest) < 1e-6 for _, count, largest in lines)


def test_replay_episode(sample, replayed, tmp_path, capsys):
    runpy.run_path(EXAMPLES / "replay_episode.py")["main"](sample, replayed, tmp_path / "plot.svg")
    assert_replayed(capsys.readouterr().out)
    assert "Inexact policy" in (tmp_path / "plot.svg").read_text()


def test_cpp_replay_episode(run_cpp, sample, replayed):
    assert_replayed(run_cpp("replay_episode", sample, replayed).stdout)


def test_cpp_puts_joints_in_the_order_of_a_recipe(run_cpp, tmp_path):
    """The recipe's range clips any joint that is in another's place."""
    time = np.arange(200)[:, None]
    rows = np.sin(time / [30, 40, 50]) / 10 + [0, 1, -1]

    def dataset(names, order):
        episodes = sf.Episodes(rows[:, order], rows[:, order], [0, 200])
        return write_lerobot(tmp_path / names, episodes, names=[*names], state_names=[*names])

    fitted, moved = dataset("abc", [0, 1, 2]), dataset("cab", [2, 0, 1])
    for actions in ("action", ["action/c", "action/a"]):
        sf.Recipe(actions, horizon=20, mode="min_max", clip=1).fit(fitted).save(tmp_path / "recipe")
        assert_replayed(run_cpp("replay_episode", moved, tmp_path / "recipe").stdout)
    other = run_cpp("replay_episode", dataset("acd", [0, 1, 2]), tmp_path / "recipe")
    assert "has the state a, c, d, and the recipe has a, b, c" in other.stderr


def test_train_policy(sample):
    printed = run("train_policy.py", sample)
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", printed)]
    assert losses[-1] < 0.95 * losses[0]
    assert "gives [1, 16, 7]" in printed


def test_onnxruntime_decodes_without_torch_or_stepform(sample, tmp_path):
    recipe = sf.Recipe(horizon=5, delta=[True] * 6, per_timestamp=True, pad_to=16).fit(sample)
    recipe.save(tmp_path)
    files = [tmp_path / name for name in ("decoder.onnx", "inputs.npz", "commands.npy")]
    runpy.run_path(EXAMPLES / "export_decoder.py")["main"](tmp_path, files[0])

    chunker, frames = recipe.chunker(sample), [0, 100, 200]
    np.savez(files[1], y=chunker(frames)["actions"], state=chunker.episodes.state[frames])
    alone = (
        "import runpy, sys; sys.modules.update(torch=None, stepform=None); del sys.argv[0]; "
        "runpy.run_path(sys.argv[0], run_name='__main__')"
    )
    server = EXAMPLES / "decode_in_onnxruntime.py"
    subprocess.run([sys.executable, "-c", alone, server, *files], check=True)

    assert_close(np.load(files[2]), sf.Chunker(chunker.episodes, 5)(frames)["actions"])


@pytest.mark.parametrize("data", ["sample", "real_data"])
def test_train_mixture(data, request, monkeypatch, capsys):
    root = request.getfixturevalue(data)
    paths = [root] if data == "sample" else [root / "data/lerobot/g1", root / "data/lerobot/gr1"]
    monkeypatch.syspath_prepend(EXAMPLES)
    runpy.run_path(EXAMPLES / "train_mixture.py")["main"](paths)
    printed = capsys.readouterr().out
    first, last = map(float, re.findall(r"loss (\S+)", printed))
    assert last < 0.8 * first
    assert len(re.findall(r"\d+ starts", printed)) == 2
    assert re.search(r"7[3-7]% of the rows", printed)
    assert re.search(r"resumed at row 1920 of \d+, to the same batches and losses", printed)


def test_train_jax(sample, monkeypatch):
    if importlib.util.find_spec("jax") is None:  # Importing it here would make every fork warn.
        pytest.skip("needs JAX")
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    printed = run("train_jax.py", sample)
    losses = [float(loss) for loss in re.findall(r"(\S+) (?:at first|on average)", printed)]
    assert losses[-1] < 0.95 * losses[0]
    assert "commands [1, 16, 7], as ndarray" in printed


def test_with_own_images(sample):
    assert "'actions': [32, 50, 7]" in run("with_own_images.py", sample)


def test_game_buttons(tmp_path):
    header, *rows = run("game_buttons.py", tmp_path).splitlines()
    assert header == "torch.float32 [1, 100, 6]"
    assert all(re.fullmatch(r" *\w+ (#{10}|\.{10}){10}", row) for row in rows)


def test_cpp_unnormalize(run_cpp, sample, tmp_path):
    stats = sf.compute_stats(sample, horizon=20, delta=[True] * 6)
    sf.save_stats(stats, tmp_path)
    file = tmp_path / "norm_stats.json"
    file.write_text(file.read_text(), "utf-8-sig", newline="\r\n")
    expected = sf.Normalizer(stats["actions"], "quantile", per_timestamp=True).unnormalize(
        np.zeros((20, 32), np.float32), state=np.ones(7), delta=[True] * 6, width=7
    )
    assert_equal(np.float32(run_cpp("unnormalize", tmp_path).stdout.split()), expected.ravel())

    for text, message in [
        ('{"norm_stats": {"actions": {"q01": [1', "not valid JSON"),
        ('{"norm_stats": {"actions": {"q01": [[1], []]}}}', "key 'actions': q01 must be rows"),
        ('{"norm_stats": {"actions": {"mean": [1], "q01": null}}}', "no per_timestamp_q01"),
        ("[1]", "not a statistics file"),
    ]:
        file.write_text(text)
        assert message in run_cpp("unnormalize", file).stderr


def test_cpp_serve_recipe(run_cpp, sample, tmp_path):
    relative = [sf.Pose(0, "euler_xyz", to="rot6d_rows")]
    recipe = sf.Recipe(horizon=5, relative=relative, per_timestamp=True).fit(sample)
    recipe.save(tmp_path)
    state = np.float32([0.4, 0, 0.3, 3.1, 0, 0.5, 1])
    commands = recipe.decode_actions(np.zeros((5, 10), np.float32), state)
    printed = run_cpp("serve_recipe", tmp_path, *map(str, state)).stdout
    assert_equal(np.float32(printed.split()), np.append(recipe.encode_state(state), commands))


def test_cpp_dataset_stats(run_cpp, sample, tmp_path):
    stats = sf.compute_stats(sample, horizon=50)["actions"]
    printed = np.float64(run_cpp("dataset_stats", sample).stdout.split())
    assert_equal(printed, np.stack([stats.q01, stats.q99], axis=1).ravel())
    cut = tmp_path / "cut.parquet"
    cut.write_bytes(next(sample.rglob("*.parquet")).read_bytes()[:-9])
    result = run_cpp("dataset_stats", tmp_path)
    assert (result.returncode, result.stdout) == (1, "")
    assert "cut.parquet: cannot be read as Parquet" in result.stderr


def test_cpp_passes_over_fingerprints_and_nulls_that_it_does_not_use(run_cpp, sample, tmp_path):
    sf.save_stats(sf.compute_stats(sample, horizon=2), tmp_path)
    file = tmp_path / "norm_stats.json"
    expected = run_cpp("unnormalize", file).stdout
    keys = json.loads(file.read_text())["norm_stats"]
    others = {"reward": {"mean": [0, None]}, "__fingerprints__": {"actions": "sha256:00"}}
    file.write_text(json.dumps(keys | others))
    assert run_cpp("unnormalize", file).stdout == expected != ""


def test_cpp_reads_the_files_that_data_path_names(run_cpp, tmp_path):
    write({"action": [1.0, 1]}, tmp_path / "frames [1]/part-0.parquet")
    write({"action": [9.0, 9]}, tmp_path / "data/chunk-000/old.parquet")
    (tmp_path / "meta").mkdir()
    (tmp_path / "meta/info.json").write_text('{"data_path": "frames [1]/part-{n}.parquet"}')
    assert_equal(np.float64(run_cpp("dataset_stats", tmp_path).stdout.split()), [1, 1])
    assert_equal(sf.read_episodes(tmp_path).actions, [[1], [1]])


@pytest.mark.parametrize(
    "marks",
    [{"frame_index": [0, 1, 50, 51]}, {"timestamp": [0, 1, 50, 51]}, {"done": [0, 1, 0, 1]}],
)
def test_cpp_ends_chunks_where_python_does(run_cpp, tmp_path, marks):
    write({"action": [0.0, 1, 2, 3]} | marks, tmp_path / "a.parquet")
    stats = sf.compute_stats(tmp_path, horizon=50)["actions"]
    assert_equal(
        np.float64(run_cpp("dataset_stats", tmp_path).stdout.split()), [*stats.q01, *stats.q99]
    )


def test_cpp_refuses_what_only_python_reads(run_cpp, tmp_path):
    write({"action": [1.0]}, tmp_path / "partitioned/episode_index=1/a.parquet")
    write({"action": [1.0], "observation": [{"state": 1.0}]}, tmp_path / "struct/a.parquet")
    for folder in tmp_path.iterdir():
        result = run_cpp("dataset_stats", folder)
        assert (result.returncode, folder.name in result.stderr.rpartition(":")[2]) == (1, True)


def test_cpp_reads_a_real_dataset(run_cpp, real_data):
    root = real_data / "data/lerobot/gr1"
    printed = np.float64(run_cpp("dataset_stats", root).stdout.split())
    assert_equal(printed[1::2], sf.compute_stats(root, horizon=50)["actions"].q99)


@needs_torchscript
def test_cpp_runs_a_saved_module(run_cpp, stats, tmp_path):
    module = torch.nn.Sequential(
        stepform.nn.HoldLast(2),
        stepform.nn.Normalize(stats, "quantile", per_timestamp=True),
        stepform.nn.Unnormalize(stats, width=3),
    )
    torch.jit.script(module).save(tmp_path / "module.pt")
    printed = run_cpp("run_torchscript", stepform.nn.library_path(), tmp_path / "module.pt").stdout
    assert_equal(np.float32(printed.split()), module(torch.arange(24.0).reshape(6, 4)).flatten())

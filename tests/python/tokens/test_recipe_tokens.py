"""A recipe's tokens: in its file, its batches, its codec and its commands."""

import dataclasses
import json
import pickle

import numpy as np
import pytest

import stepform as sf
from commands import run
from datasets_on_disk import write_lerobot
from fast_reference import small_fast
from reference import assert_equal
from stepform._arrays.arrays import to_numpy

HORIZON = 8
FRAMES = np.array([0, 7, 99, 100, 250])
PADDED = {"pad_to": 6, "slots": [4, 0, 2], "state_slots": [5, 1, 0]}
NO_BIN = -(2**31)


def walks(width=3, seed=0):
    random = np.random.default_rng(seed)
    state = np.cumsum(random.normal(0, 0.02, (300, width)), 0)
    return sf.Episodes(state + random.normal(0, 0.005, state.shape), state, [0, 100, 300])


EPISODES = walks()


@pytest.fixture(scope="module")
def fast():
    return small_fast()


@pytest.fixture(params=["fast", "openpi", "openvla"])
def tokenizer(request, fast):
    return fast if request.param == "fast" else sf.BinTokenizer(request.param)


def fitted(episodes=EPISODES, **options):
    chunk = {"horizon": HORIZON, "delta": [True, True], "per_timestamp": True, "mode": "min_max"}
    return sf.Recipe(**chunk | options).fit(episodes)


def tokens_of(tokenizer, x, name="action"):
    if isinstance(tokenizer, sf.BinTokenizer):
        return {f"{name}_tokens": tokenizer.encode(x)}
    ids, counts = tokenizer.encode(x if x.ndim == 3 else x[:, None])
    return {f"{name}_tokens": ids, f"{name}_token_counts": counts}


def assert_tokens(batch, expected):
    assert {key for key in batch if "token" in key} == expected.keys()
    for key, ids in expected.items():
        np.testing.assert_array_equal(to_numpy(batch[key]), ids, strict=True)


@pytest.mark.parametrize("state_steps", [None, (-2, 0)])
@pytest.mark.parametrize("roles", [["tokens"], ["state_tokens"], ["tokens", "state_tokens"]])
def test_batches_have_the_tokens_of_unpadded_float32(tokenizer, roles, state_steps, device):
    plain = fitted(state_steps=state_steps)
    recipe = dataclasses.replace(plain, **dict.fromkeys(roles, tokenizer), **PADDED)
    chunker = recipe.chunker(EPISODES, dtype="float16", device=device)

    def expected(frames):
        values = plain.chunker(EPISODES)(frames)
        actions = tokens_of(tokenizer, values["actions"]) if "tokens" in roles else {}
        state = tokens_of(tokenizer, values["state"], "state") if "state_tokens" in roles else {}
        return actions | state

    batch = chunker(FRAMES)
    assert_tokens(batch, expected(FRAMES))
    assert_tokens(chunker(FRAMES + 30, out=batch), expected(FRAMES + 30))
    assert_tokens(batch, expected(FRAMES + 30))
    assert_tokens(pickle.loads(pickle.dumps(chunker.to("cpu")))(FRAMES), expected(FRAMES))


@pytest.mark.parametrize("resident", [True, False])
@pytest.mark.parametrize("widths", [[3], [3, 3], [2, 3]])
@pytest.mark.parametrize("name", ["tokens", "state_tokens"])
def test_loaders(tokenizer, name, widths, resident, device):
    sources = [walks(width, seed) for seed, width in enumerate(widths)]
    chunkers = [fitted(s, pad_to=4, **{name: tokenizer}).chunker(s) for s in sources]
    given = chunkers if len(widths) > 1 else chunkers[0]
    place = {"device": device, "resident": resident} if resident or device == "cuda" else {}
    for batch in sf.ChunkLoader(given, 250, **place):
        frames = to_numpy(batch["frames"])
        source = to_numpy(batch["source"]) if len(widths) > 1 else 0 * frames
        for number, chunker in enumerate(chunkers):
            own = chunker(frames[source == number])
            for key in (key for key in own if "token" in key):
                found, length = to_numpy(batch[key])[source == number], own[key].shape[-1]
                assert_equal(found[..., :length], own[key])
                filler = NO_BIN if isinstance(tokenizer, sf.BinTokenizer) else -1
                assert (found[..., length:] == filler).all()


@pytest.mark.parametrize("other", [None, "openvla"])
def test_a_mixture_has_one_tokenizer(other):
    chunkers = [fitted(tokens=tokens).chunker(EPISODES) for tokens in (other, "openpi")]
    with pytest.raises(ValueError, match="source 1 has other tokens than source 0"):
        sf.ChunkLoader(chunkers, 4)


def test_a_refusal_names_the_frame(fast):
    actions = np.where(np.arange(300)[:, None] == 250, -99, EPISODES.actions)
    recipe = sf.Recipe(mode="identity", tokens=fast).fit(episodes := sf.Episodes(actions))
    with pytest.raises(sf.DataError, match=r"actions of frame 250: .* below .*token_range"):
        recipe.chunker(episodes)(FRAMES)
    batch = dataclasses.replace(recipe, accept=["token_range"]).chunker(episodes)(FRAMES)
    assert_equal(fast.decode(batch["action_tokens"], None, 1, 3)[0][-1], np.float32([[-35.4] * 3]))


def test_the_round_trip_is_within_the_manuals_bound(tokenizer):
    recipe = fitted(tokens=tokenizer, state_tokens=tokenizer, **PADDED)
    frames = np.arange(300)
    batch, state = recipe.chunker(EPISODES)(frames), EPISODES.state
    chunks = sf.Chunker(EPISODES, HORIZON)(frames)["actions"]
    assert_equal(recipe.encode_tokens(chunks.astype(float), state), batch["action_tokens"])
    assert_equal(recipe.encode_state_tokens(state.astype(float)), batch["state_tokens"])
    stats = recipe.stats["actions"]
    unit = (stats.per_timestamp_max - stats.per_timestamp_min + 1e-6) / 2
    error = np.abs(recipe.decode_tokens(batch["action_tokens"], state) - chunks) / unit
    rounding = 1e-7 / unit.min()
    if isinstance(tokenizer, sf.FastTokenizer):
        assert np.sqrt((error**2).mean(1)).max() <= 0.5 / tokenizer.scale + rounding
        assert error.max() <= HORIZON**0.5 * 0.5 / tokenizer.scale + rounding
    else:
        assert error.max() <= 1 / {"openpi": 256, "openvla": 255}[tokenizer.convention] + rounding


def test_one_sequence_becomes_commands_or_is_refused(tokenizer):
    recipe, state = fitted(tokens=tokenizer, **PADDED), EPISODES.state[5]
    ids = recipe.encode_tokens(EPISODES.actions[5 : 5 + HORIZON], state)
    commands, row = recipe.decode_tokens(ids, state), ids.ravel().tolist()
    assert_equal(recipe.decode_tokens(row, state), commands)
    robot = sf.Executor(recipe)
    robot.observe(state, 0)
    robot.push_tokens(row, 0)
    for bad in (row[:-1], [*row, row[-1]], [5000, *row[1:]], []):
        with pytest.raises(sf.DataError, match="ids"):
            recipe.decode_tokens(bad, state)
        with pytest.raises(sf.DataError, match="ids"):
            robot.push_tokens(bad, 0)
    assert_equal(robot.command(3), commands[3])
    with pytest.raises(ValueError, match="give the robot's"):
        recipe.decode_tokens(ids)
    with pytest.raises(ValueError, match="has no state_tokens"):
        recipe.encode_state_tokens(state)


def test_fast_takes_only_whole_chunks(fast):
    with pytest.raises(sf.DataError, match="of 8 steps together"):
        fitted(tokens=fast).encode_tokens(EPISODES.actions[:7], EPISODES.state[0])


def test_they_are_stored_with_the_recipe(tokenizer, tmp_path):
    recipe = fitted(tokens=tokenizer, state_tokens="openpi")
    recipe.save(tmp_path)
    plain = json.loads(json.dumps(recipe.to_dict()))
    for again in (sf.load_recipe(tmp_path), sf.Recipe.from_dict(plain)):
        assert again == recipe == pickle.loads(pickle.dumps(recipe))
        assert (again.tokens, again.state_tokens) == (tokenizer, sf.BinTokenizer())
    unfitted = sf.Recipe(tokens=tokenizer)
    assert sf.Recipe.from_dict(json.loads(json.dumps(unfitted.to_dict()))) == unfitted
    assert pickle.loads(pickle.dumps(unfitted)) == unfitted != sf.Recipe()
    assert "tokens" not in json.dumps([fitted().to_dict(), sf.Recipe().to_dict()])
    with pytest.raises(ValueError, match=r"tokens must be a FastTokenizer, .* not 'fast'"):
        sf.Recipe(tokens="fast")


def test_presets(fast, tmp_path):
    bins = sf.BinTokenizer()
    sf.Recipe.for_policy("openpi/pi0_fast", tokens=fast).fit(EPISODES).save(tmp_path)
    for policy, expected in {
        "openpi/pi0_fast": (fast, bins),
        "openpi/pi05": (None, bins),
        "openvla": (sf.BinTokenizer("openvla"), None),
        "openpi/pi0": (None, None),
    }.items():
        recipe = sf.load_recipe(tmp_path, policy=policy)
        assert (recipe.tokens, recipe.state_tokens) == expected


@pytest.mark.parametrize("memory", ["4GiB", "12KiB"])
def test_the_commands(fast, memory, tmp_path, capsys):
    data, stats, out = write_lerobot(tmp_path / "data", EPISODES), tmp_path / "s", tmp_path / "out"
    fast.save(tmp_path / "fast")
    flags = ["--for=openpi/pi0_fast", "--horizon=8", "--delta=0-1", "--tokens", tmp_path / "fast"]
    assert run("stats", data, *flags, "-o", stats) == 0
    assert run("transform", data, "--recipe", stats, "--memory", memory, "-o", out) == 0
    recipe = sf.load_recipe(stats)
    batch = recipe.chunker(data)(np.arange(300))
    assert_tokens(batch, {file.stem: np.load(file) for file in out.glob("*token*")})

    capsys.readouterr()
    assert run("check", data, "--recipe", stats, "--memory", memory, "--json") == 0
    report, counts = json.loads(capsys.readouterr().out)["tokens"], batch["action_token_counts"]
    error = recipe.decode_tokens(batch["action_tokens"], EPISODES.state)
    error -= recipe.decode_actions(batch["actions"], EPISODES.state)
    assert report["mean_tokens"] == pytest.approx(counts.mean())
    assert report["most_tokens"] == counts.max()
    assert report["rms_error"] == pytest.approx(np.sqrt((error**2).mean((0, 1))), 1e-5)
    assert report["largest_error"] == pytest.approx(np.abs(error).max((0, 1)), 1e-5)
    assert run("check", data, "--recipe", stats, "--tokens=openvla") == 0
    assert "tokens: 24.0 a chunk" in capsys.readouterr().out

    assert run("transform", data, "--recipe", stats, "--tokens=none", "-o", out) == 0
    assert [file.name for file in out.glob("*token*")] == ["state_tokens.npy"]


def test_the_report_weighs_a_mixture(fast):
    sources, recipe = [EPISODES, walks(seed=1)], sf.Recipe(horizon=HORIZON, tokens=fast)
    recipe = recipe.fit(mixture := sf.Mixture(sources, [3, 1]))
    means = [recipe.chunker(s)(np.arange(300))["action_token_counts"].mean() for s in sources]
    report = sf.check_stats(mixture, recipe).tokens
    assert report.mean_tokens == pytest.approx(np.average(means, weights=[3, 1]))


def test_the_report_takes_rotations_the_short_way():
    state = walks(7).state + np.float32([0, 0, 0, np.pi, 0, np.pi, np.pi])
    actions = state + np.random.default_rng(1).normal(0, 0.01, state.shape)
    episodes = sf.Episodes(*((x + np.pi) % (2 * np.pi) - np.pi for x in (actions, state)))
    relative = [sf.Pose(0, "euler_xyz", to="rotvec"), sf.Angle(6)]
    recipe = fitted(episodes, delta=None, relative=relative, tokens="openpi")
    largest = sf.check_stats(episodes, recipe).tokens.largest_error
    assert 0 < largest[3] == largest[4] == largest[5] < 0.002
    assert 0 < largest[6] < 0.002


@pytest.mark.parametrize(
    "options", [{}, {"mode": "identity"}, {"mode": "min_max", "mask": [True, True]}]
)
def test_actions_that_bins_would_cut_off_are_refused(options):
    episodes = sf.Episodes(EPISODES.actions * 100)
    recipe = sf.Recipe(tokens="openpi", **options).fit(episodes)
    with pytest.raises(sf.DataError, match="token_range"):
        recipe.chunker(episodes)
    with pytest.raises(sf.DataError, match="token_range"):
        recipe.decode_tokens(np.int32([0, 1, 2]))
    accepting = dataclasses.replace(recipe, accept=["token_range"])
    assert accepting.decode_tokens(np.int32([0, 1, 2])).shape == (1, 3)

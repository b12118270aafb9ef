import copy
import json
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
import tokenizers
import torch

import stepform as sf
from fast_reference import Reference, rows, small_fast, smooth_chunks

BYTE_LEVEL = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
BYTES = sorted(BYTE_LEVEL.alphabet())


@pytest.fixture(scope="module")
def fast():
    return small_fast()


def spelled(text):
    return BYTE_LEVEL.pre_tokenize_str(text)[0][0]


def written(folder, merges=(), symbols=BYTES, edit=lambda tokenizer, config: None):
    """Files that `tokenizers` wrote. With one step, a chunk's values are its code points."""
    vocabulary = dict.fromkeys([*symbols, *(left + right for left, right in merges)])
    bpe = tokenizers.Tokenizer(tokenizers.models.BPE())
    bpe.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    bpe.decoder = tokenizers.decoders.ByteLevel()
    tokenizer, config = json.loads(bpe.to_str()), {"scale": 1, "min_token": 0}
    tokenizer["model"] |= {"vocab": {t: i for i, t in enumerate(vocabulary)}, "merges": merges}
    edit(tokenizer, config)
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "processor_config.json").write_text(json.dumps(config))
    return folder


def assert_texts_agree(folder, points, **options):
    fast = sf.FastTokenizer.load(folder)
    theirs = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    texts = ["".join(map(chr, row)) for row in points.tolist()]
    ids, counts = fast.encode(points[:, None], **options)
    assert rows(ids, counts) == [encoding.ids for encoding in theirs.encode_batch(texts)]
    return fast.decode(ids, counts, 1, points.shape[1])


@pytest.mark.parametrize("seed", range(8))
def test_ids_equal_the_reference(seed, tmp_path):
    random = np.random.default_rng(seed)
    horizon, width = int(random.integers(1, 40)), int(random.integers(1, 12))
    x = smooth_chunks(60, horizon, width, seed)
    scale = random.choice([1, 10, 37.5])
    # At 110 or so, zero is among ASCII, where the pattern cuts most.
    min_token = None if seed % 2 else -int(scale * horizon**0.5 * 2) - int(random.integers(110))
    fast = sf.FastTokenizer.fit(x[:30], 400, scale, min_token=min_token)
    reference = Reference(fast, tmp_path)
    ids, counts = fast.encode(x)
    assert rows(ids, counts) == reference.encode(x)
    assert (ids.dtype, counts.dtype, ids.shape[1]) == (np.int32, np.int32, counts.max())
    assert ((ids == -1) == (np.arange(ids.shape[1]) >= counts[:, None])).all()
    y, valid = fast.decode(ids, counts)
    assert valid.all()
    np.testing.assert_allclose(y, reference.round_trip(x), 1e-7, 1e-12)


@pytest.mark.parametrize("horizon", [1, 4, 16, 25, 64])
def test_ties_fall_as_in_scipy(horizon, fast, tmp_path):
    x = np.random.default_rng(0).integers(-4, 5, (60, horizon, 4)).astype(np.float32) / 4
    assert (x.sum(1) * 10 / horizon**0.5 % 1 == 0.5).any()
    assert rows(*fast.encode(x)) == Reference(fast, tmp_path).encode(x)


def test_any_merges_are_made_as_tokenizers_makes_them(tmp_path):
    """Also those that can never be made, that make one token twice, or that are listed twice."""
    random = np.random.default_rng(0)
    loaded = 0
    for trial in range(100):
        alphabet = "ab" if trial % 2 else "'strevmld 0\n\t!Ţ\xa0"
        tokens, merges = sorted(set(spelled(alphabet))), []
        for _ in range(random.integers(5, 14 if trial % 2 else 150)):
            merges.append([tokens[int(len(tokens) * random.random() ** 2)] for _ in range(2)])
            tokens.append("".join(merges[-1]))
        points = random.choice([*map(ord, alphabet), ord(alphabet[0])], (20, 40))
        try:
            y, _ = assert_texts_agree(written(tmp_path, merges), points)
        except sf.DataError as error:
            assert "an earlier one uses" in str(error)  # noqa: PT017
            continue
        assert (y[:, 0] == points).all()
        loaded += 1
    assert loaded >= 30


def test_classes_of_characters_agree_with_tokenizers(tmp_path):
    """Every code point that normalized values reach, and both ends of every run of the table."""
    table = (Path(__file__).parents[3] / "host/tokens/unicode_classes.hpp").read_text()
    starts = np.array([int(run, 16) // 4 for run in re.findall(r"0x\w+", table)])
    points = np.unique([*range(0x1000), *starts, *starts[1:] - 1, 0xD7FF, 0xE000, 0x10FFFF])
    merges = [[spelled(first), byte] for first in "a0\t" for byte in BYTES]
    pairs = np.array([(ord(first), point) for first in "a0\t" for point in points])
    y, _ = assert_texts_agree(written(tmp_path, merges), pairs)
    assert (y[:, 0] == pairs).all()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("g1", {"horizon": 50, "delta": [True] * 14}),
        ("gr1", {"horizon": 16}),
        ("franka", {"horizon": 16, "actions": "action.joints", "state": []}),
    ],
)
def test_real_chunks(name, options, real_data, tmp_path):
    data = real_data / "data/lerobot" / name
    chunker = sf.Recipe(mode="quantile", **options).fit(data).chunker(data)
    x = chunker(np.linspace(0, chunker.episodes.num_frames - 1, 150, dtype=int))["actions"]
    fast = sf.FastTokenizer.fit(x[::5], 600)
    assert rows(*fast.encode(x)) == Reference(fast, tmp_path).encode(x)


def test_any_array_is_taken(fast, torch_device):
    x = smooth_chunks(6, 8, 3)
    ids, counts = fast.encode(x)
    assert (fast.encode(np.asfortranarray(x, np.float64))[0] == ids).all()
    assert (fast.encode(x.reshape(2, 3, 8, 3))[1] == counts.reshape(2, 3)).all()
    assert fast.encode(x[0])[0].tolist() == rows(ids, counts)[0]
    assert fast.decode(rows(ids, counts)[0])[0].shape == (8, 3)
    assert fast.decode(*fast.encode(x[:0]))[0].shape == (0, 8, 3)
    tensors = fast.encode(torch.tensor(x, device=torch_device, requires_grad=True))
    y, valid = fast.decode(tensors[0].long(), tensors[1])
    assert (y.device.type, valid.dtype) == (torch_device, torch.bool)
    assert (y.cpu().numpy() == fast.decode(ids)[0]).all()


def test_what_is_not_one_chunk_is_not_valid(fast):
    ids, counts = fast.encode(smooth_chunks(1, 8, 3).repeat(8, 0))
    ids = np.pad(ids.astype(np.int64), [(0, 0), (0, 1)])
    ids[1:4, 2] = -1, fast.vocab_size, 2**32 + ids[0, 2]
    counts[4:] += [-1, 1, 99, -99]
    y, valid = fast.decode(ids, counts)
    assert valid.tolist() == [True] + [False] * 7
    assert np.isnan(y[1:]).all()
    assert np.isfinite(y[0]).all()
    assert not fast.decode(ids[0], counts[0], horizon=9)[1]
    assert not fast.decode([])[1]
    with pytest.raises(TypeError, match="must hold integers"):
        fast.decode(ids.astype(float))
    with pytest.raises(ValueError, match=r"counts must have shape \[8\]"):
        fast.decode(ids, counts[:2])


@pytest.mark.parametrize(
    "broken", [b"\xa2", b"\xc5", b"\xc5a", b"\xc0\x80", b"\xed\xa0\x80", b"\xf4\x90\x80\x80"]
)
def test_broken_text_is_not_valid(broken, tmp_path):
    """The reference reads each as U+FFFD, which is a coefficient of 65,533."""
    printable = [b for b in range(256) if chr(b) in BYTES]
    order = printable + [b for b in range(256) if b not in printable]
    fast = sf.FastTokenizer.load(written(tmp_path))
    assert fast.decode([order.index(b) for b in "Ţ".encode()], None, 1, 1)[0] == ord("Ţ")
    for width in (1, 2):
        assert not fast.decode([order.index(b) for b in broken], None, 1, width)[1]


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (np.nan, r"x\[1, 2, 1\] is NaN"),
        (-np.inf, r"x\[1, 2, 1\] is infinite"),
        (1e30, "dimension 1 of x.1. has .* which FAST cannot write"),
        (0xD800 / 10 * 8**0.5, "at frequency 0, which FAST cannot write"),
    ],
)
def test_values_without_tokens_are_refused(value, text, fast):
    x = np.zeros((2, 8, 3), np.float32)
    x[1, 2, 1] = value
    with pytest.raises(sf.DataError, match=text):
        fast.encode(x, accept=["token_range"])
    with pytest.raises(sf.DataError, match=r"NaN|infinite|cannot write"):
        sf.FastTokenizer.fit(x)


def test_a_coefficient_below_min_token_is_refused_or_accepted(fast, tmp_path):
    x = np.full((1, 8, 3), -13, np.float32)
    with pytest.raises(sf.DataError, match=r"-368 at frequency 0, below .* -354.*token_range"):
        fast.encode(x)
    assert rows(*fast.encode(x, accept="token_range")) == Reference(fast, tmp_path).encode(x)


def test_a_missing_symbol_is_refused_or_dropped(tmp_path):
    folder = written(tmp_path, [["a", "b"], ["a", "!"]], symbols="ab!")
    points = np.array([[*b"acbac!"], [*b"cccccc"]])
    with pytest.raises(sf.DataError, match=r"coefficient 99 .* lacks a symbol"):
        assert_texts_agree(folder, points)
    assert not assert_texts_agree(folder, points, accept=["token_range"])[1].any()


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("normalizer", {"type": "NFC"}),
        ("added_tokens", [{"id": 0, "content": "!"}]),
        ("truncation", {"max_length": 5}),
        ("post_processor", {"type": "BertProcessing"}),
        ("pre_tokenizer", {"type": "Whitespace"}),
        ("decoder", None),
        ("version", "3.0"),
        ("pre_tokenizer.add_prefix_space", True),
        ("pre_tokenizer.use_regex", False),
        ("model.dropout", 0.1),
        ("model.unk_token", "!"),
        ("model.ignore_merges", True),
        ("model.something_new", 1),
        ("model.vocab", {"a": 0, "b": 0}),
        ("model.merges", ["a b"]),
    ],
)
def test_a_file_is_refused_by_its_field(path, value, tmp_path):
    def edit(tokenizer, config):
        section, _, name = path.rpartition(".")
        (tokenizer[section] if section else tokenizer)[name] = value

    with pytest.raises(sf.DataError, match=f"{tmp_path}: .*{path} "):
        sf.FastTokenizer.load(written(tmp_path, edit=edit))


def test_other_spellings_of_the_files_are_read(tmp_path):
    def edit(tokenizer, config):
        pattern = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
        split = {"type": "Split", "pattern": {"Regex": {"pattern": pattern}}}
        template = {"type": "TemplateProcessing", "single": [{"Sequence": {"id": "A"}}]}
        tokenizer |= {"version": "2.0", "pre_tokenizer": split, "post_processor": template}
        tokenizer["model"] |= {"byte_level": True, "merges": ["a b"]}
        config["auto_map"] = {"AutoProcessor": "not_run.Processor"}

    symbols = [*BYTES, "\0", " ", "Ɛ"]  # The reference's fitting leaves such tokens.
    usual = sf.FastTokenizer.load(written(tmp_path, [["a", "b"]], symbols))
    written(tmp_path, [["a", "b"]], symbols, edit)
    (tmp_path / "bpe_tokenizer").mkdir()
    (tmp_path / "tokenizer.json").rename(tmp_path / "bpe_tokenizer/tokenizer.json")
    assert sf.FastTokenizer.load(tmp_path) == usual == pickle.loads(pickle.dumps(usual))
    with pytest.raises(ValueError, match="give horizon and width"):
        usual.decode([1])


def test_it_is_saved_and_copied_whole(fast, tmp_path):
    fast.save(tmp_path / "new")
    assert len({fast, sf.FastTokenizer.load(tmp_path / "new"), copy.deepcopy(fast)}) == 1
    assert fast != small_fast(scale=11)
    assert repr(fast) == f"FastTokenizer(vocab_size={fast.vocab_size}, scale=10.0, min_token=-354)"

"""Normalized values as a language model's token ids, and back. host/tokens does the work."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeAlias

from stepform import _core
from stepform._arguments import Location, check_choice, freeze
from stepform._arrays.arrays import Array, SameKind, as_kind_of, needs_dispatcher, to_numpy
from stepform._messages import accepted_causes, printable
from stepform._system.atomic import replace_files
from stepform._system.json_files import read_json

_BINS = ("openpi", "openvla")  # In the order of the C++ `Bins`.


@dataclass(frozen=True)
class BinTokenizer:
    """One id for each value: the number of its bin, among equal ones between -1 and 1.

    openpi's ids are -1 to 255, and OpenVLA's 1 to 256. Both calls take any kind of array, on any
    device, and export.
    """

    convention: Literal["openpi", "openvla"] = "openpi"

    def __post_init__(self) -> None:
        check_choice(self.convention, "convention", _BINS)

    def encode(self, x: SameKind) -> SameKind:
        """The ids, as int32. A NaN is refused, or on a GPU gets an id that decodes to NaN."""
        return self._run("encode_bins", x)

    def decode(self, ids: SameKind) -> SameKind:
        """The bins' middles, as float32. An id of no bin is refused, or on a GPU gives NaN."""
        return self._run("decode_bins", ids)

    def _run(self, op: str, x: SameKind) -> SameKind:
        ops: object = _core
        if needs_dispatcher(x):
            from stepform._arrays import torch_ops as ops
        result: SameKind = getattr(ops, op)(x, _BINS.index(self.convention))
        return result


@dataclass(frozen=True)
class FastTokenizer:
    """FAST: a chunk's cosine transform along time, rounded, and compressed by byte-pair encoding.

    `load` and `fit` make one. It works on the host, and gives results where its input was. Every
    id is below `vocab_size`. A coefficient is multiplied by `scale` before it is rounded, and the
    lowest that can be encoded is `min_token`.
    """

    _native: _core.FastTokenizer = field(repr=False)
    vocab_size: int = field(init=False)
    scale: float = field(init=False)
    min_token: int = field(init=False)

    def __post_init__(self) -> None:
        freeze(self, **self._native.constants())

    @classmethod
    def load(cls, folder: Location) -> "FastTokenizer":
        """Read a folder's `tokenizer.json` and `processor_config.json`. No code in it is run."""
        home = Path(folder)
        files = read_json(_vocabulary_file(home)), read_json(home / "processor_config.json")
        return cls(_core.fast_tokenizer(*files, printable(home)))

    def save(self, folder: Location) -> None:
        """Write those two files."""
        home, files = Path(folder), self._native.files()
        vocabulary, config = (
            json.dumps(files[n]).encode() for n in ("tokenizer", "processor_config")
        )
        replace_files({_vocabulary_file(home): vocabulary, home / "processor_config.json": config})

    @classmethod
    def fit(
        cls,
        chunks: Array,
        vocab_size: int = 1024,
        scale: float = 10,
        *,
        min_token: int | None = None,
    ) -> "FastTokenizer":
        """Learn up to `vocab_size` tokens from normalized chunks `[B, H, D]`, without padding.

        `min_token` is the lowest coefficient that can be encoded. To leave room for other chunks,
        it is by default twice the lowest of these, or the published -354 if that is lower.
        """
        try:
            from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
        except ImportError as error:
            raise ImportError(f"fitting needs the 'tokenizers' extra: {error}") from None

        texts, config = _core.fast_texts(to_numpy(chunks), vocab_size, scale, min_token)
        bpe = Tokenizer(models.BPE())
        bpe.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        bpe.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(
            vocab_size=vocab_size, min_frequency=2, show_progress=False, initial_alphabet=alphabet
        )
        bpe.train_from_iterator(texts, trainer)
        return cls(_core.fast_tokenizer(json.loads(bpe.to_str()), config, "the new vocabulary"))

    def encode(self, x: SameKind, *, accept: Sequence[str] = ()) -> tuple[SameKind, SameKind]:
        """Chunks `[..., H, D]` as int32 ids `[..., longest]`, padded with -1, and their counts.

        A chunk whose ids would not decode to it is refused, unless "token_range" is accepted.
        """
        ids, counts = self._native.encode(to_numpy(x), accepted_causes(accept) if accept else ())
        return beside(ids, x), beside(counts, x)

    def decode(
        self,
        ids: SameKind,
        counts: Array | None = None,
        horizon: int | None = None,
        width: int | None = None,
    ) -> tuple[SameKind, SameKind]:
        """The float32 chunks `[..., horizon, width]` of some ids, and which of them are valid.

        A sequence that is not exactly one chunk gives NaN. Without `counts`, each ends where its
        padding of -1 begins. The shape is by default the one that the tokenizer was fitted to.
        """
        counts = None if counts is None else to_numpy(counts)
        x, valid = self._native.decode(to_numpy(ids), counts, horizon, width)
        return beside(x, ids), beside(valid, ids)


Tokenizer: TypeAlias = BinTokenizer | FastTokenizer | Literal["openpi", "openvla"]


def tokenizer_of(option: object) -> Tokenizer | None:
    """The tokenizer that an option holds."""
    if isinstance(option, _core.FastTokenizer):
        return FastTokenizer(option)
    return None if option is None else BinTokenizer("openpi" if option == "openpi" else "openvla")


def beside(result: Array, given: SameKind) -> SameKind:
    """A result from the host, as the kind of array that was given, and on its device."""
    return _core.like_foreign(given, as_kind_of(result, given))


def _vocabulary_file(folder: Path) -> Path:
    """Version 5 of `transformers` saves it in a folder of its own, and looks there first."""
    own = folder / "bpe_tokenizer/tokenizer.json"
    return own if own.exists() else folder / "tokenizer.json"

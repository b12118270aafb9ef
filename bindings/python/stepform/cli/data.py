"""The source and the run that the flags name, and what is said of them afterwards."""

import argparse
import functools
import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import cast

from stepform._arguments import Prepare
from stepform._dataset import Mixture, RunOptions
from stepform.corpus import Corpus, Summary


def source_of(flags: argparse.Namespace) -> object:
    sources = [_load_corpus(data) if data.startswith("corpus:") else data for data in flags.data]
    return sources if flags.weights is None else Mixture(sources, flags.weights)


def run_options(flags: argparse.Namespace, summary: Summary) -> RunOptions:
    return RunOptions(
        episodes=flags.episodes,
        prepare=flags.prepare and cast(Prepare, _load_function("--prepare", flags.prepare)),
        starts=flags.starts and _load_function("--starts", flags.starts),
        skip_bad=flags.skip_bad,
        max_frames=flags.max_frames,
        summary=summary,
        device=flags.device,
        engine=flags.engine,
        memory=flags.memory,
        progress=not flags.quiet,
    )


def say_what_was_read(counts: Summary, flags: argparse.Namespace) -> None:
    if not flags.quiet or counts.malformed or counts.declined or counts.skipped:
        print(
            f"stepform: read {counts.frames} frames from {counts.units} file(s); "
            f"{counts.malformed} malformed record(s), {counts.declined} declined, "
            f"{len(counts.skipped)} bad file(s) left out",
            file=sys.stderr,
        )


def _load(what: str, name: str) -> object:
    module, _, attribute = name.partition(":")
    if not module or not attribute:
        raise ValueError(f"{what} must be MODULE:NAME, not '{name}'")
    sys.path.insert(0, str(Path.cwd()))
    try:
        return getattr(importlib.import_module(module), attribute)
    except Exception as error:
        raise ValueError(f"{what} {name}: {error}") from error


def _load_corpus(data: str) -> Corpus:
    """A corpus, or something that makes one."""
    corpus = _load("a corpus", data.removeprefix("corpus:"))
    corpus = corpus() if callable(corpus) else corpus
    if not isinstance(corpus, Corpus):
        raise TypeError(f"{data} is a {type(corpus).__name__}, not a stepform.corpus.Corpus")
    return corpus


def _load_function(flag: str, name: str) -> Callable[[object, object], object]:
    function = _load(flag, name)
    if not callable(function):
        raise TypeError(f"{flag} {name} is a {type(function).__name__}, not a function")

    @functools.wraps(function)
    def reported(actions: object, state: object) -> object:
        try:
            return function(actions, state)
        except Exception as error:
            raise ValueError(f"{flag} {name} raised {error!r}") from error

    return reported

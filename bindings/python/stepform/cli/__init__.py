"""The `stepform` command."""

import argparse
import io
import logging
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import NoReturn

from stepform import tracing
from stepform._core import CudaError, __version__
from stepform._messages import as_flags, escaped, logger
from stepform._system.urls import without_secrets
from stepform.cli import doctor
from stepform.cli.commands import check, inspect, stats, transform
from stepform.cli.options import add_flags

_BAD_INPUT = (ValueError, TypeError, LookupError, OSError, ImportError, MemoryError, CudaError)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(_shown(message))


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"stepform: {_shown(record.getMessage())}"


def _shown(text: str) -> str:
    return escaped(without_secrets(text))


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="stepform", description="Recorded episodes to model-ready tensors.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"stepform {__version__}")
    parsers = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for run in (inspect, transform, stats, check, doctor.doctor):
        name, text = run.__name__, run.__doc__
        subparser = parsers.add_parser(name, help=text, description=text, allow_abbrev=False)
        subparser.set_defaults(run=run, command=name)
        if name != "doctor":
            add_flags(subparser, name)
    return parser


def _describe(error: BaseException) -> str:
    if isinstance(error, MemoryError):
        return "out of memory"
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}"
    return ", ".join([str(error), *getattr(error, "__notes__", [])])


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """Makes Ctrl-C and SIGTERM raise an exception, so that half-written output is removed.

    Python drops an exception that arises in a finalizer, such as the one that closes a large
    temporary file. That one is raised again a moment later.
    """
    dropped: list[BaseException] = []

    def raise_dropped(*_: object) -> None:
        if dropped:
            raise dropped.pop()

    def keep(unraisable: "sys.UnraisableHookArgs") -> None:
        if isinstance(unraisable.exc_value, KeyboardInterrupt | SystemExit):
            dropped.append(unraisable.exc_value)
            signal.setitimer(signal.ITIMER_REAL, 0.01)
        else:
            hook(unraisable)

    on_term = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    on_alarm = signal.signal(signal.SIGALRM, raise_dropped)
    hook, sys.unraisablehook = sys.unraisablehook, keep
    try:
        yield
    finally:
        sys.unraisablehook = hook
        if dropped:
            signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, on_alarm)
        signal.signal(signal.SIGTERM, on_term)
        raise_dropped()


@contextmanager
def _as_a_rank(options: argparse.Namespace) -> Iterator[None]:
    """Joins the job that torchrun started. Ranks other than 0 print only their errors."""
    if vars(options).get("engine") != "distributed":
        yield
        return
    import torch.distributed

    with ExitStack() as stack:
        torch.distributed.init_process_group("gloo")
        stack.callback(torch.distributed.destroy_process_group)
        if options.device == "cuda":
            options.device = f"cuda:{torch.distributed.get_node_local_rank()}"
        if torch.distributed.get_rank() > 0:
            options.quiet = True
            logger.setLevel(logging.ERROR)
            stack.enter_context(redirect_stdout(io.StringIO()))
        yield


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name may not be in the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    options = build_parser().parse_args(arguments)
    handler, level = logging.StreamHandler(sys.stderr), logger.level
    handler.setFormatter(_Formatter())
    logger.addHandler(handler)
    logger.setLevel(logging.WARNING if vars(options).get("quiet") else logging.INFO)
    try:
        with (
            unwinding_on_signals(),
            as_flags(),
            _as_a_rank(options),
            tracing.span(f"stepform {options.command}"),
        ):
            return int(options.run(options))
    except Exception as error:
        # Torch's, when a GPU is full. It is named here so that Torch need not be imported.
        if not isinstance(error, _BAD_INPUT) and type(error).__name__ != "OutOfMemoryError":
            raise
        _say(f"error: {_describe(error)}")
        return 1
    except KeyboardInterrupt:
        _say("interrupted")
        return 128 + signal.SIGINT
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def _say(text: str) -> None:
    print(f"stepform: {_shown(text)}", file=sys.stderr)

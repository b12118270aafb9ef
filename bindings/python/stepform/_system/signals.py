"""Makes Ctrl-C and SIGTERM end a command, wherever they arrive."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """Both raise an exception. Unlike SIGTERM's default action, that removes half-written output.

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

"""Work done on threads, a bounded distance ahead of whoever takes its results."""

import contextvars
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def map_ahead(
    function: Callable[[_Item], _Result], items: Iterable[_Item], threads: int, ahead: int
) -> Iterator[_Result]:
    """Results in order, from within the caller's span. It holds only `ahead` of them at a time."""
    pool = ThreadPoolExecutor(threads, thread_name_prefix="stepform")
    pending: deque[Future[_Result]] = deque()
    is_abandoned = False
    try:
        for item in items:
            pending.append(pool.submit(contextvars.copy_context().run, function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except GeneratorExit:
        # This may be a finalizer, where Python would drop a Ctrl-C that came during the wait.
        is_abandoned = True
        raise
    finally:
        pool.shutdown(wait=not is_abandoned, cancel_futures=True)

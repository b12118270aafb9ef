"""Spans for stepform's runs and your own methods, on OpenTelemetry's API.

Off unless `enable()` is called or STEPFORM_TRACING is 1. Attributes give shapes, dtypes, devices
and bytes, and never values.
"""

import contextvars
import functools
import inspect
import logging
import os
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar, cast, overload

if TYPE_CHECKING:
    from opentelemetry.trace import Span, TracerProvider

    _Opened = AbstractContextManager[Span | None]

__all__ = ["disable", "enable", "is_enabled", "span", "traced"]

_Function = TypeVar("_Function", bound=Callable[..., object])

_NOTHING = nullcontext()
_tracer: Any = None
_with_attributes = True


def enable(*, attributes: bool = True, tracer_provider: "TracerProvider | None" = None) -> None:
    """Send spans to `tracer_provider`, by default the global one."""
    global _tracer, _with_attributes
    try:
        from opentelemetry import trace
    except ImportError:
        _say_it_is_missing()
        return
    _tracer = trace.get_tracer("stepform", tracer_provider=tracer_provider)
    _with_attributes = attributes


@functools.cache
def _say_it_is_missing() -> None:
    logging.getLogger("stepform").warning("tracing stays off: it needs the 'tracing' extra")


def disable() -> None:
    global _tracer
    _tracer = None


def is_enabled() -> bool:
    return _tracer is not None


def span(name: str, **attributes: object) -> "_Opened":
    """A child of the current span. An exception is recorded on it, marks it, and goes on."""
    if _tracer is None:
        return _NOTHING
    named = {f"stepform.{key}": value for key, value in attributes.items() if _with_attributes}
    return cast("_Opened", _tracer.start_as_current_span(name, attributes=named))


@overload
def traced(method: _Function, /) -> _Function: ...
@overload
def traced(kind: str | None = None) -> Callable[[_Function], _Function]: ...
def traced(method: Any = None, /, kind: str | None = None) -> Any:  # type: ignore[misc]
    """Trace a method, sync or async, in a span named `invoke_<kind> <ClassName>`.

    Use it bare, or as `@traced(kind="reward")`. Without a kind it is "reader" or "transform" if the
    name of the class or of a base says so, and else "generic".
    """
    if not callable(method):
        return functools.partial(traced, kind=method or kind)

    @functools.wraps(method)
    def call(*args: object, **kwargs: object) -> object:
        if _tracer is None:
            return method(*args, **kwargs)
        with _invocation(method, kind, args):
            return method(*args, **kwargs)

    @functools.wraps(method)
    async def call_async(*args: object, **kwargs: object) -> object:
        if _tracer is None:
            return await method(*args, **kwargs)
        with _invocation(method, kind, args):
            return await method(*args, **kwargs)

    return call_async if inspect.iscoroutinefunction(method) else call


def _invocation(
    method: Callable[..., object], kind: str | None, args: tuple[object, ...]
) -> AbstractContextManager[object]:
    scopes, _, function = str(method.__qualname__).rpartition(".")
    scope = scopes.rpartition(".")[2]
    bases = (args[0] if isinstance(args[0], type) else type(args[0])).__mro__ if args else ()
    if scope in (base.__name__ for base in bases):
        names, args = [base.__name__ for base in bases], args[1:]
    else:  # A static method, or a plain function.
        names = [function if scope in ("", "<locals>") else scope]
    known = (k for name in names for k in ("reader", "transform") if k in name.lower())
    attributes: dict[str, object] = {"method": function}
    for place, value in enumerate(args):
        attributes |= {f"argument.{place}.{key}": fact for key, fact in describe(value).items()}
    return span(f"invoke_{kind or next(known, 'generic')} {names[0]}", **attributes)


def describe(array: object) -> dict[str, object]:
    """An array's attributes, or none for anything else."""
    if _tracer is None or not (hasattr(array, "shape") and hasattr(array, "dtype")):
        return {}
    dtype, device = str(array.dtype).removeprefix("torch."), str(getattr(array, "device", "cpu"))
    facts: dict[str, object] = {"shape": [*map(int, array.shape)], "dtype": dtype, "device": device}
    return facts | ({"bytes": array.nbytes} if hasattr(array, "nbytes") else {})


# A Ray worker has no tracer provider, nor any need of one: it notes its spans as plain data, and
# the driver replays them under the run's span.


@dataclass
class _Note:
    name: str
    attributes: dict[str, object]
    start: int = 0
    end: int = 0
    exception: dict[str, str] | None = None
    children: list["_Note"] = field(default_factory=list)


class _Recorder:
    def __init__(self, notes: list[_Note]) -> None:
        self._siblings = contextvars.ContextVar("siblings", default=notes)

    @contextmanager
    def start_as_current_span(self, name: str, attributes: dict[str, object]) -> Iterator[None]:
        note = _Note(name, attributes, time.time_ns())
        self._siblings.get().append(note)
        token = self._siblings.set(note.children)
        try:
            yield
        except Exception as error:
            note.exception = {
                "exception.type": type(error).__name__,
                "exception.message": str(error),
                "exception.stacktrace": traceback.format_exc(),
            }
            raise
        finally:
            note.end = time.time_ns()
            self._siblings.reset(token)


def recording() -> bool | None:
    """What to pass to `recorded` on a worker."""
    return None if _tracer is None else _with_attributes


@contextmanager
def recorded(attributes: bool | None) -> Iterator[list[_Note]]:
    global _tracer, _with_attributes
    notes: list[_Note] = []
    previous = _tracer, _with_attributes
    _tracer, _with_attributes = None if attributes is None else _Recorder(notes), bool(attributes)
    try:
        yield notes
    finally:
        _tracer, _with_attributes = previous


def replay(notes: list[_Note], parent: "Span | None" = None) -> None:
    for note in notes if _tracer is not None else ():
        from opentelemetry import trace

        context = None if parent is None else trace.set_span_in_context(parent)
        replayed = _tracer.start_span(
            note.name, context, attributes=note.attributes, start_time=note.start
        )
        replay(note.children, replayed)
        if note.exception is not None:
            replayed.add_event("exception", note.exception, note.end)
            replayed.set_status(trace.StatusCode.ERROR, note.exception["exception.message"])
        replayed.end(note.end)


if os.environ.get("STEPFORM_TRACING") == "1":
    enable(attributes=os.environ.get("STEPFORM_TRACING_ATTRIBUTES") != "0")

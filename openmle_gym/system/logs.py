"""The logger that all of OpenMLE writes to, and where its messages go.

Where they go follows the context, so runs that share an event loop each have their own prefix and log file.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace

Say = Callable[[str], object]
Sink = Callable[[logging.LogRecord], None]

logger = logging.getLogger("openmle")
"""INFO and above is for the user. DEBUG is for log files alone."""


@dataclass(frozen=True)
class _Routes:
    say: Say | None = None
    prefix: str = ""
    sinks: tuple[Sink, ...] = ()


_routes = ContextVar("routes", default=_Routes())  # noqa: B039  (it is immutable)


class _Router(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        routes = _routes.get()
        record.prefix = routes.prefix
        for sink in routes.sinks:
            sink(record)
        if routes.say and record.levelno >= logging.INFO:
            routes.say(routes.prefix + record.getMessage())


logger.addHandler(_Router())
logger.setLevel(logging.DEBUG)
logger.propagate = False  # Other libraries give the root logger handlers, which would print every line again.


def reporting(say: Say | None) -> AbstractContextManager[None]:
    """Pass each message for the user to `say` in place of any earlier one; with None, to no one."""
    return _routing(replace(_routes.get(), say=say))


def prefixed(name: str) -> AbstractContextManager[None]:
    """Begin each message with this name."""
    return _routing(replace(_routes.get(), prefix=f"{name}: "))


def recording(sink: Sink) -> AbstractContextManager[None]:
    """Pass every record to `sink` as well."""
    return _routing(replace(_routes.get(), sinks=(*_routes.get().sinks, sink)))


@contextmanager
def _routing(routes: _Routes) -> Iterator[None]:
    token = _routes.set(routes)
    try:
        yield
    finally:
        _routes.reset(token)

"""Watch a command from outside: a live view where stderr is a terminal, and reports kept fresh."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def watch() -> Iterator[None]:
    """Show the live view, below any lines written to stderr meanwhile. It vanishes at the end."""
    from openmle.cli.live_reports import Refresher
    from openmle_evo.events import watching

    with ExitStack() as stack:
        stack.enter_context(watching(stack.enter_context(Refresher()).hear))
        # Of the processes of a distributed training, only the first speaks.
        if sys.stderr.isatty() and os.environ.get("RANK", "0") == "0":
            from openmle.cli.live_view import LiveView

            view = LiveView()
            stack.enter_context(watching(view.hear))
            stack.enter_context(view.shown())
        yield

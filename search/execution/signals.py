"""Makes SIGTERM, which Slurm and Kubernetes send, stop a run as Ctrl-C does."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def sigterm_interrupts() -> Iterator[None]:
    """Raise `KeyboardInterrupt` on SIGTERM within the block, then put the old handler back."""
    before = signal.getsignal(signal.SIGTERM)
    handle_sigterm()
    try:
        yield
    finally:
        handle_sigterm(signal.SIG_DFL if before is None else before)


@contextmanager
def children_ignore_sigterm() -> Iterator[None]:
    """Hold SIGTERM back within the block, and for good in the processes that it starts.

    A batch system signals every process at once. If Ray's went first, Ray would end the driver
    before it had said what was kept.
    """
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def handle_sigterm(handler: Any = signal.default_int_handler) -> None:
    # Only the main thread may set a handler, and only it is ever interrupted.
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)

"""Makes SIGTERM, which Slurm and Kubernetes send, stop a run as Ctrl-C does."""

import signal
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


def handle_sigterm(handler: Any = signal.default_int_handler) -> None:
    # Only the main thread may set a handler, and only it is ever interrupted.
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)

"""Records steps as CUDA graphs and replays them. It knows nothing of what a step does."""

import gc
import os
import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Protocol
from weakref import WeakSet

import torch

Work = Callable[[], None]
"""Reads and writes only tensors that keep their addresses, and keeps none that it allocates."""

_SWITCH = "TASKPICK_CUDA_GRAPHS"

_in_use: "WeakSet[Graphs]" = WeakSet()
_side_stream = cache(torch.cuda.Stream)
"""One for each device, because every stream that multiplies matrices keeps a workspace."""


class Recorder(Protocol):
    def warm_up(self, work: Work) -> None:
        """Run `work` plainly, which sets up whatever its kernels need."""

    def capture(self, work: Work) -> Work:
        """Record `work` without running it, and return its replay."""


class Graphs:
    """Runs each piece of work plainly the first time, and from a recording after that.

    Only the one that ran last in a process keeps its recordings. Destroying a CUDA graph frees the
    cuBLAS workspace of its stream, and a failed capture replaces the generator's state, so the
    graphs of another would replay on freed memory, or with dropout that no seed controls.
    """

    def __init__(self, new_recorder: Callable[[], Recorder] | None) -> None:
        """With no `new_recorder`, all work runs plainly."""
        self._new_recorder = new_recorder
        self.warning: str | None = None
        """Why recording was given up, if it was."""
        self.clear()

    @property
    def active(self) -> bool:
        return self._recorder is not None

    @property
    def count(self) -> int:
        return len(self._replays)

    def clear(self) -> None:
        """Drop all recordings, and with them their memory."""
        self._replays: dict[Hashable, Work] = {}
        self._warm: set[Hashable] = set()
        self._recorder = self._new_recorder() if self._new_recorder else None
        _in_use.discard(self)

    def run_plainly(self, key: Hashable, work: Work) -> None:
        if self._recorder is None:
            work()
            return
        # Every recording starts with a plain run, so this is where another's turn ends.
        for other in [each for each in _in_use if each is not self]:
            other.clear()
        _in_use.add(self)
        self._recorder.warm_up(work)
        self._warm.add(key)

    def run(self, key: Hashable, work: Work) -> None:
        """Do `work`. Pieces of work with equal keys must launch the same kernels."""
        if self._recorder and key in self._warm and key not in self._replays:
            try:
                self._replays[key] = self._recorder.capture(work)
            except Exception as error:  # Nothing has run, so the plain call below can stand in.
                self.give_up(f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}")
        if key in self._replays:
            self._replays[key]()
        else:
            self.run_plainly(key, work)

    def give_up(self, reason: str) -> None:
        """Go on without graphs, and warn once."""
        self._new_recorder = None
        self.clear()
        if self.warning is None:
            self.warning = (
                f"Training goes on without CUDA graphs, which is slower and no less correct "
                f"({reason}). `taskpick doctor` checks them, and {_SWITCH}=0 turns them off."
            )
            warnings.warn(self.warning, RuntimeWarning, stacklevel=1)


def graphs_for(device: torch.device) -> Graphs:
    wanted = device.type == "cuda" and os.environ.get(_SWITCH) != "0"
    return Graphs((lambda: CudaRecorder(device)) if wanted else None)


class CudaRecorder:
    """Captures graphs that share one pool of memory.

    They may replay in any order, because no tensor in the pool outlives a step.
    """

    def __init__(self, device: torch.device) -> None:
        self._stream = _side_stream(device)
        self._pool = torch.cuda.graph_pool_handle()

    def warm_up(self, work: Work) -> None:
        # torch asks for a side stream here, as for the capture.
        main = torch.cuda.current_stream(self._stream.device)
        self._stream.wait_stream(main)
        try:
            with torch.cuda.stream(self._stream):
                work()
        finally:
            main.wait_stream(self._stream)

    def capture(self, work: Work) -> Work:
        graph = torch.cuda.CUDAGraph()
        # `torch.cuda.graph` does not restore the stream after a capture that fails as it ends.
        with torch.cuda.stream(self._stream):
            generator = torch.cuda.default_generators[torch.cuda.current_device()]
            fresh = generator.clone_state()
            try:
                with torch.cuda.graph(graph, self._pool, self._stream), _guarding_capture():
                    work()
            except Exception:
                # Older releases leave the generator marked as capturing, and unable to draw.
                generator.graphsafe_set_state(fresh)
                graph.reset()  # Now, and not when the error is collected, beside newer graphs.
                raise
        return graph.replay


@contextmanager
def _guarding_capture() -> Iterator[None]:
    """Keep a capture from being spoiled, which would leave torch's allocator in disorder.

    A wait for the device raises in torch before CUDA sees it. No garbage is collected, since it
    may hold another graph.
    """
    collecting, mode = gc.isenabled(), torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode")
        gc.disable()
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode(mode)
            if collecting:
                gc.enable()

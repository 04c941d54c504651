"""Gets a recorder's chunks to its sink."""

import _thread
import os
import threading
from collections.abc import Callable

from profiling_spec.errors import Problem, UnsupportedSelectionError
from profiling_spec.options import ProfileOptions
from profiling_spec.sink import Sink
from profspec.bundle.format import CHUNK_HEADER_SIZE, file_header
from profspec.bundle.sinks import FileSink, MemorySink, NewFileSink, SharedFileSink
from profspec.native import _native

# The sink may need a lock that the forking thread holds, as logging's is held across every fork.
_FORK_PATIENCE_S = 1.0


class Delivery:
    """A file is written from C, whatever the program is doing. Memory is filled when someone asks.

    Any other sink is Python, and gets a thread that `threading` does not list and the sampler does not show.
    """

    def __init__(self, recorder: _native.Recorder, sink: Sink) -> None:
        self._recorder, self._sink = recorder, sink
        is_plain_file = type(sink) in (FileSink, NewFileSink, SharedFileSink)
        self.path: str | None = sink._file if is_plain_file else None  # type: ignore[attr-defined]
        self.from_children: Callable[[], bytes] = bytes
        """Gives the chunks that children have sent, when they have no file to append to."""
        self._path = os.fsencode(self.path) if self.path else None
        self._pumped = self.path is None and type(sink) is not MemorySink
        self._in_order = threading.RLock()
        self._closed = False
        self._pump: _Pump | None = None

    def start(self, preamble: bytes, watch_signals: bool) -> None:
        self._sink.write(preamble)
        try:
            self._recorder.serve(self._path, self._pumped, watch_signals)
            self.resume()
        except BaseException:
            if isinstance(self._sink, NewFileSink):
                self._sink._remove()
            raise

    def rotate(self, options: ProfileOptions, preamble: bytes, *, leads: bool) -> None:
        """Call before `start`. A process that appends to another's file does not lead, but follows its pieces."""
        output = options.output
        if self._recorder.of_one_run or not (output.rotate_size_bytes or output.rotate_age_ns):
            return
        if self._path is None:
            key = "output.rotate_size" if output.rotate_size_bytes else "output.rotate_age"
            reason, remedy = "only a file can be rotated", "give the session `output`, not a sink"
            raise UnsupportedSelectionError([Problem(key, reason, remedy, options.origin(key))], options.name)
        begin = preamble.removeprefix(file_header())[CHUNK_HEADER_SIZE:]
        limits = (output.rotate_size_bytes, output.rotate_age_ns, output.max_total_bytes)
        self._recorder.rotate(*limits, leads, file_header(), begin)

    @property
    def is_writing_here(self) -> bool:
        """Whether the caller is the sink itself, or a signal handler that has interrupted it."""
        return bool(self._in_order._is_owned())  # type: ignore[attr-defined]

    def hand_over(self) -> None:
        with self._in_order:
            chunks = self._recorder.take() + self.from_children()
            if not chunks or self._closed:
                return
            try:
                self._sink.write(chunks)
            except BaseException as error:
                self._closed = True
                self._recorder.fail(f"the sink failed: {type(error).__name__}: {error}".removesuffix(": "))
                if not isinstance(error, Exception):
                    raise  # Ctrl-C is the program's, but the chunks are lost all the same.

    def resume(self) -> None:
        if self._pumped and self._pump is None:
            self._pump = _Pump(self._recorder, self)

    def park(self, patience: float = _FORK_PATIENCE_S) -> None:
        pump, self._pump = self._pump, None
        if pump:
            pump.stop(0 if self.is_writing_here else patience)

    def close(self) -> None:
        """Hand over the rest. The sink gets nothing after it."""
        self.park(threading.TIMEOUT_MAX)
        with self._in_order:
            self.hand_over()
            self._closed, self.from_children = True, bytes


class _Pump:
    def __init__(self, recorder: _native.Recorder, delivery: Delivery) -> None:
        self._recorder = recorder
        self._stopping = False
        self._tid = 0
        self._running = _thread.allocate_lock()
        self._running.acquire()
        _thread.start_new_thread(self._run, (delivery,))

    def _run(self, delivery: Delivery) -> None:
        try:
            self._tid = _thread.get_native_id()
            _native.meet_thread(True)
            while not self._stopping:
                delivery.hand_over()
                if not self._stopping:
                    self._recorder.wait()
        finally:
            self._recorder.wake()  # It may have taken a ring that was meant for its successor.
            self._running.release()

    def stop(self, patience: float) -> None:
        self._stopping = True
        self._recorder.wake()
        if self._tid != _thread.get_native_id() and self._running.acquire(timeout=patience):
            _native.await_thread_exit(self._tid)

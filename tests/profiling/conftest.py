import threading

import mxnet as mx
import pytest

_actions = []


@mx.operator.register("call_in_engine")
class _CallInEngine(mx.operator.CustomOpProp):
    def __init__(self, action):
        super().__init__()
        self.action = _actions[int(action)]

    def create_operator(self, ctx, shapes, dtypes):
        action = self.action

        class Operator(mx.operator.CustomOp):
            def forward(self, is_train, req, in_data, out_data, aux):
                action()

        return Operator()


def in_engine(action, array=None):
    """Queue a real operator that reads `array` and calls `action`, and return its output."""
    _actions.append(action)
    array = mx.nd.zeros(1) if array is None else array
    return mx.nd.Custom(array, op_type="call_in_engine", action=len(_actions) - 1)


class Clock:
    """Time that passes only when told to, so that figures are exact on a busy machine."""

    def __init__(self):
        self.now = self.compiled = 0.0
        self._lock = threading.Lock()
        self._is_awaited = threading.Event()

    def spend(self, seconds):
        with self._lock:
            self.now += seconds

    def queue(self, seconds, array=None):
        """Spend the time in MXNet's engine, but not before somebody waits for an operator."""
        return in_engine(lambda: (self._is_awaited.wait(60), self.spend(seconds)), array)

    def running_in(self, wait):
        def run_and_wait(*args):
            self._is_awaited.set()
            try:
                return wait(*args)
            finally:
                self._is_awaited.clear()

        return run_and_wait

    def batches(self, *waits):
        for number, seconds in enumerate(waits):
            self.spend(seconds)
            yield number


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr("batchload.profiling.recorder.perf_counter", lambda: clock.now)
    monkeypatch.setattr("batchload.profiling.recorder.seconds_compiling", lambda: clock.compiled)
    for name in ("MXNDArrayWaitAll", "MXNDArrayWaitToRead", "MXNDArrayWaitToWrite"):
        monkeypatch.setattr(mx.base._LIB, name, clock.running_in(getattr(mx.base._LIB, name)))
    yield clock
    mx.nd.waitall()


def words(profiler):
    """The report without its line breaks and padding."""
    return " ".join(profiler.report().split())

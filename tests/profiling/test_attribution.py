import dataclasses
import itertools
import random
import threading
import tracemalloc

import mxnet as mx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mxnet import gluon

from batchload import Profiler
from tests.profiling.conftest import in_engine, words


def test_queued_compute_is_charged_to_compute_and_its_section(clock):
    profiler = Profiler()
    clock.queue(1000)  # from before the loop
    for _ in profiler.watch(clock.batches(1, 1, 1)):
        clock.queue(100)
        with profiler.section("forward"):
            clock.queue(10)
        clock.queue(20)
    assert profiler.totals() == {"data": 3, "compute": 390, "forward": 30}


@dataclasses.dataclass
class Record:
    image: object


@pytest.mark.parametrize(
    "pack",
    [lambda x: x, lambda x: (0, [x]), lambda x: {"x": x}, lambda x: mx.io.DataBatch([x]), Record],
)
def test_a_lazy_batch_is_charged_to_data(clock, pack):
    profiler = Profiler()
    for _ in profiler.watch(pack(clock.queue(5)) for _ in range(3)):
        assert profiler.last.data_time == 5
    assert profiler.totals() == {"data": 15, "compute": 0}


def test_wait_for_leaves_a_prefetchers_operators_alone(clock):
    net = gluon.nn.Dense(2)
    net.initialize()
    profiler, release, outcome = Profiler(wait_for=net), threading.Event(), []
    for step in profiler.watch(range(3)):
        if not step:
            net(mx.nd.ones((1, 2)))
            in_engine(lambda: outcome.append(release.wait(30)))
        clock.queue(7, net.weight.data())
    assert not outcome
    release.set()
    assert profiler.totals() == {"data": 0, "compute": 21}


def test_wait_for_covers_a_module(clock):
    module = mx.mod.Module(mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=1), label_names=[])
    profiler = Profiler(wait_for={"module": module})
    module.bind([("data", (1, 2))])
    module.init_params()
    for _ in profiler.watch(range(2)):
        clock.queue(3, module.get_outputs()[0])
    assert profiler.totals()["compute"] == 6


@pytest.mark.parametrize("prefetches", [False, True])
def test_the_report_warns_of_operators_for_later_batches(clock, prefetches):
    def batches():
        for step in range(3):
            if prefetches:
                clock.queue(1)
            yield step

    profiler = Profiler()
    for _ in profiler.watch(batches()):
        clock.queue(1)
    assert ("wait_for=net" in words(profiler)) == prefetches


@pytest.mark.parametrize("leave", ["break", "raise", "raise in section"])
def test_leaving_early_keeps_the_last_step_and_nothing_after(clock, leave):
    profiler = Profiler()
    watched = profiler.watch(clock.batches(1, 1, 1, 1))
    try:
        for step in watched:
            with profiler.section("forward"):
                clock.queue(10)
                if step and leave == "raise in section":
                    raise KeyError
            if step and leave == "raise":
                raise KeyError
            if step:
                break
    except KeyError:
        clock.spend(1000)
    clock.spend(1000)
    assert profiler.totals() == {"data": 2, "compute": 20, "forward": 20}
    assert "2 steps in 1 epoch, 22.00 s" in words(profiler)


def test_a_loader_that_raises_is_charged_for_the_wait(clock):
    def batches():
        yield from clock.batches(1)
        clock.spend(5)
        raise OSError("gone")

    profiler = Profiler()
    with pytest.raises(OSError, match="gone"):
        for _ in profiler.watch(batches()):
            clock.spend(2)
    assert profiler.totals() == {"data": 6, "compute": 2}


def test_an_operators_error_is_never_swallowed():
    def bad_take():
        return mx.nd.take(mx.nd.ones(2), mx.nd.array([5]), mode="raise")

    profiler = Profiler()
    with pytest.raises((mx.MXNetError, IndexError)):
        for _ in profiler.watch(range(2)):
            bad_take()
    with pytest.warns(RuntimeWarning, match="an operator failed in the last step of 'train'"):
        for _ in profiler.watch(range(2)):
            bad_take()
            break
    assert profiler.as_dict()["loops"]["train"]["start_up"]["compute"]["calls"] == 2


def test_validation_inside_training_counts_apart(clock):
    profiler = Profiler()
    for _ in profiler.watch(clock.batches(1, 1), "train"):
        clock.queue(10)
        with profiler.section("validate"):
            for _ in profiler.watch(clock.batches(100, 100), "validation"):
                with profiler.section("score"):
                    clock.queue(1000)
                assert profiler.last.loop == "validation"
        assert (profiler.last.loop, profiler.last.data_time) == ("train", 1)
        clock.queue(10)
    assert profiler.totals("train") == {"data": 2, "compute": 40, "validate": 4400}
    assert profiler.totals("validation") == {"data": 400, "compute": 4000, "score": 4000}


def test_a_watched_loader_inside_another_is_its_data(clock):
    profiler = Profiler()
    inner = profiler.watch(clock.batches(2, 2), "inner")
    for _ in profiler.watch(map(str, (batch for _ in "a" for batch in inner)), "outer"):
        clock.spend(5)
    assert profiler.totals() == profiler.totals("outer") == {"data": 4, "compute": 10}


def test_any_interleaving_of_loops_adds_up_to_the_time_that_passed(clock):
    @given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 9)), min_size=1))
    def check(moves):
        profiler, start = Profiler(), clock.now
        loops = {name: profiler.watch(clock.batches(*[1] * len(moves)), name) for name in "abc"}
        for name, seconds in moves:
            next(loops[name])
            clock.spend(seconds)
        loops.clear()
        assert profiler.totals()["data"] == pytest.approx(len(moves))
        assert sum(profiler.totals().values()) == pytest.approx(clock.now - start)

    check()


def test_last_is_live(clock):
    profiler, seen = Profiler(), []
    assert profiler.last is None
    for step in profiler.watch(clock.batches(3, 4)):
        seen.append(tuple(profiler.last))
        clock.spend(10 + step)
    assert seen == [("train", 0, 3, 0), ("train", 1, 4, 10)]
    assert profiler.last.compute_time == 11


def test_start_up_is_apart_from_the_steady_state(clock):
    profiler = Profiler()
    for _ in range(2):
        for step in profiler.watch(clock.batches(50, 1, 2, 3)):
            clock.spend(98 if step else 500)
    loop = profiler.as_dict()["loops"]["train"]
    expected = {"calls": 6, "measured": 6, "mean": 2, "p95": 3, "total": 12, "share": 0.02}
    assert loop["steady"]["data"] == expected
    assert [loop["start_up"][name]["total"] for name in ("data", "compute")] == [100, 1000]


def test_every_waits_less_and_scales_up(clock, monkeypatch):
    waits = []
    monkeypatch.setattr(mx.nd, "waitall", lambda real=mx.nd.waitall: waits.append(real()))
    profiler = Profiler(every=10)
    states = random.getstate(), np.random.get_state()[1].tolist()
    for _ in profiler.watch(clock.batches(*[1] * 101)):
        with profiler.section("forward"):
            clock.spend(2)
    assert profiler.totals() == {"data": 101, "compute": 202, "forward": 202}
    assert profiler.as_dict()["loops"]["train"]["steady"]["data"]["measured"] == 10
    assert len(waits) < 60
    assert states == (random.getstate(), np.random.get_state()[1].tolist())
    assert "One step in 10 was measured" in words(profiler)


def test_a_sampled_step_is_not_charged_for_the_steps_before_it(clock):
    profiler, chain = Profiler(every=4), mx.nd.zeros(1)
    for _ in profiler.watch(range(13)):
        chain = clock.queue(1, chain)
    steady = profiler.as_dict()["loops"]["train"]["steady"]
    assert (steady["data"]["total"], steady["compute"]["total"]) == (0, 12)


def test_sampling_does_not_fall_into_the_rhythm_of_workers(clock):
    profiler = Profiler(every=2)
    list(profiler.watch(clock.batches(*[0, 2] * 1000)))
    assert profiler.totals()["data"] == pytest.approx(2000, rel=0.2)


def test_memory_is_bounded(monkeypatch):
    monkeypatch.setattr("batchload.profiling.recorder._KEPT_EVENTS", 100)
    monkeypatch.setattr("batchload.profiling.records._KEPT_TIMES", 50)
    profiler, sizes = Profiler(), []
    steps = profiler.watch(itertools.count())
    tracemalloc.start()
    try:
        for _ in range(2):
            for step in itertools.islice(steps, 1000):
                with profiler.section(f"step {step}"):
                    pass
            ours = tracemalloc.Filter(True, "*/batchload/profiling/*")
            sizes.append(
                sum(t.size for t in tracemalloc.take_snapshot().filter_traces([ours]).traces)
            )
    finally:
        tracemalloc.stop()
    assert sizes[1] - sizes[0] < 8 * 1000
    assert len(profiler.totals()) < 510


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: Profiler(every=0), ValueError, "every"),
        (lambda: Profiler(wait_for="net"), TypeError, "wait_for must be a Block"),
        (lambda: Profiler().watch(3), TypeError, "not int"),
        (lambda: Profiler().watch([], 3), TypeError, "must be text"),
        (lambda: Profiler().section("data"), ValueError, "new name"),
        (lambda: Profiler().totals("tarin"), ValueError, "no loop was watched as 'tarin'"),
    ],
)
def test_bad_arguments(call, error, text):
    with pytest.raises(error, match=text):
        call()

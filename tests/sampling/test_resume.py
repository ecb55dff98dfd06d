import copy
import json
import random

import mxnet as mx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mxnet import gluon

import batchload
from batchload import transforms as T
from tests.helpers import random_images, run_python
from tests.sampling.support import (
    Endless,
    Faulty,
    indices,
    make,
    pairs,
    read,
    resumed,
    saved,
    stamped,
)

pytestmark = pytest.mark.filterwarnings("ignore:batchload skipped")

LAST_BATCH = st.sampled_from(["keep", "discard", "rollover"])
EAGER_ORDERS = st.sampled_from(["shuffle", "sequential", "eager", "buckets"])
WORKERS = st.sampled_from(
    [
        {},
        {"num_workers": 2, "backend": "threads"},
        {"num_workers": 3, "auto_reload": True},
        {"ctx": mx.cpu(1)},
    ]
)


def run_with_states(loader, epochs):
    """Each epoch's batches, and (epoch, batches delivered, state) at every possible moment."""
    batches, states = [], []
    for epoch in range(epochs):
        batches.append([])
        states.append((epoch, 0, saved(loader)))
        for batch in loader:
            batches[-1].append(pairs(batch))
            states.append((epoch, len(batches[-1]), saved(loader)))
    return batches, states


@given(
    st.integers(0, 11),
    st.integers(2, 5),
    EAGER_ORDERS | st.just("lazy"),
    LAST_BATCH,
    st.sampled_from([None, (0, 2), (2, 3)]),
    st.booleans(),
    WORKERS,
    WORKERS,
)
def test_seeded_resume_is_exact_at_every_step(
    length, batch_size, order, last_batch, shard, is_even, before, after
):
    def build(options):
        how = {"seed": 7, "shard": shard, "even_shards": is_even, **options}
        return make(length, batch_size, order, last_batch, **how)

    batches, states = run_with_states(build(before), 3)
    for epoch, done, state in states:
        assert state["epoch"] == epoch
        loader = resumed(build(after), state)
        actual = [read(loader) for _ in range(epoch, 3)]
        assert actual == [batches[epoch][done:], *batches[epoch + 1 :]]


@given(st.integers(1, 11), st.integers(2, 5), EAGER_ORDERS, LAST_BATCH, WORKERS, WORKERS)
def test_unseeded_resume_is_exact_to_the_end_of_the_epoch(
    length, batch_size, order, last_batch, before, after
):
    batches, states = run_with_states(make(length, batch_size, order, last_batch, **before), 2)
    for epoch, done, state in states:
        if done:
            loader = resumed(make(length, batch_size, order, last_batch, **after), state)
            assert read(loader) == batches[epoch][done:]


@pytest.mark.parametrize("auto_reload", [False, True])
@pytest.mark.parametrize("cut", [1, None])
def test_unseeded_later_epochs_follow_np_random_if_that_is_restored_too(auto_reload, cut):
    def build():
        return make(11, 3, "shuffle", "rollover", num_workers=2, auto_reload=auto_reload)

    loader = build()
    batches = iter(loader)
    read(batches, cut)
    state, generator = saved(loader), np.random.get_state()
    expected = [read(batches)] * bool(cut) + [read(loader), read(loader)]
    other = resumed(build(), state)
    np.random.set_state(generator)
    assert [read(other) for _ in expected] == expected


@pytest.mark.parametrize("seed", [None, 0])
def test_a_resumed_loader_can_be_saved_again(seed):
    loader = make(20, 3, "eager", seed=seed)
    batches = iter(loader)
    read(batches, 1)
    state, actual = saved(loader), []
    for _ in range(6):
        other = resumed(make(20, 3, "eager", seed=seed), state)
        assert saved(other) == state
        actual += read(other, 1)
        state = saved(other)
    assert actual == read(batches)


@pytest.mark.parametrize("seed", [None, 0])
def test_nothing_before_the_cursor_is_read_and_prefetched_batches_do_not_count(seed):
    loader = make(20, 3, dataset=Faulty(20), seed=seed, num_workers=2, backend="threads")
    seen, dataset = indices(read(loader, 2)), Faulty(20)
    read(resumed(make(20, 3, dataset=dataset, seed=seed), saved(loader)))
    assert sorted(seen + dataset.reads) == list(range(20))


@pytest.mark.parametrize("shard", [None, (0, 2)])
def test_skipped_samples_are_counted_across_a_resume(shard):
    def build():
        dataset = Faulty(20, {0, 1, 2, 8, 18})
        return make(20, 3, "sequential", dataset=dataset, on_error="skip", shard=shard)

    whole = build()
    (batches,), states = run_with_states(whole, 1)
    for _, done, state in states:
        loader = resumed(build(), state)
        assert read(loader) == batches[done:]
        assert state["errors"] + len(loader.errors) == len(whole.errors)
    assert saved(whole)["errors"] == 0


def test_max_errors_spans_a_resume():
    def build():
        return make(9, 3, "sequential", dataset=Faulty(9, {0, 7}), on_error="skip", max_errors=1)

    loader = build()
    read(loader, 1)
    with pytest.raises(RuntimeError, match="max_errors=1"):
        read(resumed(build(), saved(loader)))


def test_a_failed_batch_is_not_counted_as_delivered():
    loader = make(9, 3, "sequential", dataset=Faulty(9, {4}), ctx=mx.cpu(1))
    with pytest.raises(OSError, match="cannot read 4"):
        read(loader)
    assert indices(read(resumed(make(9, 3, "sequential"), saved(loader)))) == [3, 4, 5, 6, 7, 8]


@pytest.mark.parametrize("auto_reload", [False, True])
def test_set_epoch_does_not_undo_a_loaded_state(auto_reload):
    batches, states = run_with_states(make(9, 3, seed=0), 2)
    loader = resumed(make(9, 3, seed=0, num_workers=1, auto_reload=auto_reload), states[5][2])
    loader.refresh()
    loader.set_epoch(1)
    assert read(loader) == batches[1][1:]


def test_a_state_describes_the_latest_pass():
    loader, plain = make(9, 3, seed=0), make(9, 3, seed=0)
    older, newer = iter(loader), iter(loader)
    next(older), next(newer), read(older)
    plain.set_epoch(1)
    assert read(resumed(make(9, 3, seed=0), saved(loader))) == read(plain)[1:]


def test_a_state_brings_its_seed_and_can_be_loaded_twice():
    batches, states = run_with_states(make(10, 3, "shuffle", "rollover", seed=2**70), 3)
    state = states[5][2]
    untouched, loader = copy.deepcopy(state), make(10, 3, "shuffle", "rollover")
    for _ in range(2):
        loader.load_state_dict(state)
        assert [read(loader), read(loader)] == [batches[1][1:], batches[2]]
    assert state == untouched


def test_an_endless_sampler_resumes():
    def build():
        return batchload.DataLoader(stamped(9), batch_sampler=Endless(9, 2), seed=0)

    loader = build()
    read(loader, 20)
    assert read(resumed(build(), saved(loader)), 5) == read(build(), 25)[20:]


def test_a_sampler_that_shuffles_with_mxnet_resumes():
    class Sampler:
        def __iter__(self):
            return iter(mx.nd.shuffle(mx.nd.arange(20, dtype="int32")).asnumpy())

    loader, other = (batchload.DataLoader(stamped(20), 3, sampler=Sampler(), seed=0) for _ in "ab")
    batches = iter(loader)
    next(batches)
    assert read(resumed(other, saved(loader))) == read(batches)


def test_a_sampler_resumes_far_into_its_epoch():
    def build(batch_size):
        return batchload.DataLoader(stamped(9), batch_size, sampler=Endless(9), seed=0)

    loader = build(9000)
    batches = iter(loader)
    next(batches)
    state = saved(loader)
    assert read(resumed(build(5), state), 1)[0] == pairs(next(batches))[:5]


def test_a_sampler_with_a_generator_of_its_own_is_refused():
    def build(seed):
        order = np.random.RandomState(seed).permutation(20)
        return batchload.DataLoader(stamped(20), 4, sampler=order, seed=0)

    loader = build(0)
    read(loader, 1)
    with pytest.raises(ValueError, match="another order than when the state was saved"):
        read(resumed(build(1), saved(loader)))


@pytest.mark.parametrize("is_batched", [False, True])
def test_an_order_that_differs_only_after_its_start_is_refused(is_batched):
    def build(order):
        pairs = [order[at : at + 2] for at in range(0, 40, 2)]
        options = {"batch_sampler": pairs} if is_batched else {"sampler": order, "batch_size": 2}
        return batchload.DataLoader(stamped(40), num_workers=2, **options)

    loader = build([*range(40)])
    read(loader, 12)
    assert len(read(resumed(build([*range(40)]), saved(loader)))) == 8
    with pytest.raises(ValueError, match="another order"):
        read(resumed(build([*range(22), *range(39, 21, -1)]), saved(loader)))


class InPlace:
    """Shuffles its buckets and its batches where they are, as GluonNLP's bucket sampler does."""

    def __init__(self, kind=list):
        self.buckets = [kind(range(6)), kind(range(6, 12))]
        self.batches = [(bucket, start) for bucket in (0, 1) for start in (0, 3)]

    def __iter__(self):
        random.shuffle(self.batches)
        for bucket in self.buckets:
            np.random.shuffle(bucket)
        for bucket, start in self.batches:
            yield self.buckets[bucket][start : start + 3]


class Rebinding:
    """Makes each epoch's order out of the last one, as a new array."""

    def __init__(self, kind):
        self.order = kind(range(12))

    def __iter__(self):
        self.order = np.random.permutation(self.order)
        return iter(self.order.reshape(4, 3))


@pytest.mark.parametrize("sampler", [InPlace, Rebinding])
@pytest.mark.parametrize("kind", [list, np.array])
@pytest.mark.parametrize("options", [{}, {"num_workers": 1, "auto_reload": True}])
def test_a_sampler_that_shuffles_its_own_lists_resumes_in_any_epoch(sampler, kind, options):
    def build():
        return batchload.DataLoader(stamped(12), batch_sampler=sampler(kind), seed=0, **options)

    loader = build()
    batches, states = run_with_states(loader, 3)
    for epoch, done, state in states:
        for other in (build(), loader):
            resumed(other, state)
            actual = [read(other) for _ in range(epoch, 3)]
            assert actual == [batches[epoch][done:], *batches[epoch + 1 :]]


def test_an_in_place_sampler_resumes_after_jumps_and_resumes_with_a_small_state():
    def build(sampler):
        return batchload.DataLoader(stamped(12), batch_sampler=sampler, seed=0)

    sampler = InPlace()
    loader = build(sampler)
    read(loader, 1)
    loader.set_epoch(7)
    for _ in range(30):
        read(loader)
    restored, batches = copy.deepcopy(sampler), iter(loader)
    next(batches)
    state, rest = saved(loader), read(batches)
    assert len(json.dumps(state)) < 600
    assert read(resumed(build(restored), state)) == rest
    other = resumed(build(InPlace()), state)
    assert read(other) == rest
    assert read(resumed(build(InPlace()), saved(other))) == read(loader)


@pytest.mark.parametrize("restored", ["epoch", "rng"])
def test_a_sampler_that_the_user_has_restored_is_not_moved_on(restored):
    class Counting:
        def __init__(self):
            self.order, self.epoch, self.rng = list(range(12)), 0, random.Random(0)

        def __iter__(self):
            self.order.sort()
            (self.rng if restored == "rng" else random.Random(self.epoch)).shuffle(self.order)
            self.epoch += 1
            return iter(self.order)

    first, second = Counting(), Counting()
    loader, other = (
        batchload.DataLoader(stamped(12), 4, sampler=sampler, seed=0) for sampler in (first, second)
    )
    read(loader)
    read(loader)
    setattr(second, restored, copy.deepcopy(getattr(first, restored)))
    resumed(other, saved(loader))
    assert [read(other), read(other)] == [read(loader), read(loader)]


def numbered():
    rows = np.arange(12, dtype=np.float32)[:, None]
    return batchload.DataLoader(gluon.data.ArrayDataset(rows, np.zeros(12)), 4)


def fit(batches, callback):
    scores = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2)
    module = mx.mod.Module(mx.sym.SoftmaxOutput(scores, name="softmax"))
    module.fit(batches, num_epoch=2, batch_end_callback=callback)


def first_number(state):
    return next(iter(resumed(numbered(), state)))[0].asnumpy()[0, 0]


def test_no_batch_is_repeated_under_a_resize_iter():
    loader, states = numbered(), []
    batches = mx.io.ResizeIter(loader.as_data_iter(), 2, reset_internal=False)
    fit(batches, lambda _: states.append(saved(loader)))
    states += [saved(loader), saved(copy.copy(loader))]
    positions = [(state["epoch"], state["position"]) for state in states]
    assert positions == [(0, 4), (0, 8), (1, 0), (1, 4), (1, 4), (1, 4)]


def test_a_state_is_refused_under_a_prefetching_iter():
    loader = numbered()
    batches = mx.io.PrefetchingIter(loader.as_data_iter())
    batches.data_ready[0].wait()
    with pytest.raises(RuntimeError, match="PrefetchingIter"):
        saved(loader)


def test_no_batch_is_skipped_under_module_fit():
    loader, states = numbered(), []
    batches = loader.as_data_iter()
    assert batches.provide_data[0].shape == (4, 1)
    states.append(saved(loader))
    fit(batches, lambda _: states.append(saved(loader)))
    batches.next()  # a loop of one's own has used what it has fetched
    states.append(saved(loader))
    assert list(map(first_number, states)) == [0, 4, 8, 0, 4, 8, 0, 4]
    assert [state["epoch"] for state in states] == [0, 0, 0, 1, 1, 1, 2, 2]


class Table:
    def __getitem__(self, key):
        return {("a", 1): 1, "b": 2, 3: 3}[key]


def test_indices_of_any_plain_kind_roll_over_through_json():
    def build():
        sampler = [3, "b", "b", "b", ("a", np.int64(1)), "b", np.int32(3)]
        return batchload.DataLoader(Table(), 4, sampler=sampler, last_batch="rollover")

    loader = build()
    list(loader)
    assert next(iter(resumed(build(), saved(loader)))).asnumpy().tolist() == [1, 2, 3, 3]


def test_an_index_that_json_cannot_hold_is_named():
    loader = batchload.DataLoader(Table(), 4, sampler=[slice(2)], last_batch="rollover")
    list(loader)
    with pytest.raises(TypeError, match="cannot hold the index slice"):
        loader.state_dict()


@pytest.mark.parametrize("seed", [None, 0])
def test_the_state_is_small_and_safe_for_any_json_reader(seed):
    def exact(text):
        assert abs(int(text)) < 2**53
        return int(text)

    loader = make(50_000, 8, seed=seed)
    read(loader, 2)
    text = json.dumps(loader.state_dict())
    assert len(text) < 10_000
    assert json.loads(text, parse_int=exact) == loader.state_dict()


@pytest.mark.parametrize(
    ("other", "text"),
    [
        ({"length": 10, "seed": 1}, "dataset length 9, but this loader has 10"),
        ({"length": 9, "seed": 2}, "seed 1, but this loader has 2"),
        ({"length": 9, "order": "sequential"}, "order 'shuffled 0:9', but .* 'sequential 0:9'"),
    ],
)
def test_a_state_of_another_loader_is_refused(other, text):
    with pytest.raises(ValueError, match=text):
        make(batch_size=3, **other).load_state_dict(saved(make(9, 3, seed=1)))


def test_damage_to_any_field_is_noticed_and_changes_nothing():
    loader = make(9, 3, seed=1)
    state = saved(loader)
    for name in state:
        without = {key: value for key, value in state.items() if key != name}
        for damaged in (without, {**state, name: -1}, {**state, name: {"x": object()}}):
            with pytest.raises(ValueError, match="damaged"):
                loader.load_state_dict(damaged)
    assert read(loader) == read(make(9, 3, seed=1))


def test_a_newer_format_and_text_are_refused_but_keys_of_the_users_are_not():
    loader = make(9, 3)
    state = saved(loader)
    with pytest.raises(ValueError, match=r"format version 2.*upgrade"):
        loader.load_state_dict({**state, "format_version": 2})
    with pytest.raises(TypeError, match=r"json\.load"):
        loader.load_state_dict(json.dumps(state))
    assert saved(resumed(loader, {**state, "step": 5})) == state


def noisy(image):
    from_mxnet = int(mx.nd.random.uniform(0, 50).asscalar())
    return image + np.uint8(np.random.randint(50) + random.randrange(50) + from_mxnet)


def augmented(has_own_randomness, **options):
    dataset = gluon.data.ArrayDataset(random_images(22), np.arange(22))
    dataset = dataset.transform_first(noisy) if has_own_randomness else dataset
    steps = T.Compose([T.RandomCrop(4), T.RandomFlipLeftRight()])
    return batchload.DataLoader(
        dataset.transform_batch(steps), 4, True, last_batch="rollover", **options
    )


def as_lists(batches):
    return [[field.asnumpy().tolist() for field in batch] for batch in batches]


def test_resume_in_a_new_process_under_other_backends():
    jobs, expected = [], []
    for has_own_randomness, seed, backends in [
        (False, 3, [("inline", 0), ("threads", 3)]),
        (False, None, [("threads", 1)]),
        (True, 3, [("inline", 0), ("processes", 1), ("processes", 3)]),
    ]:
        with augmented(has_own_randomness, seed=seed, num_workers=2) as loader:
            list(loader)
            batches = iter(loader)
            next(batches), next(batches)
            state = saved(loader)
            rest = [as_lists(batches)] + [as_lists(loader)] * (seed is not None)
        jobs += [(has_own_randomness, seed, *backend, state, len(rest)) for backend in backends]
        expected += [rest] * len(backends)
    script = """
        import json, sys
        import batchload
        from tests.sampling.test_resume import as_lists, augmented

        for own, seed, backend, workers, state, epochs in json.load(sys.stdin):
            with augmented(own, seed=seed, backend=backend, num_workers=workers) as loader:
                loader.load_state_dict(state)
                print(json.dumps([as_lists(loader) for _ in range(epochs)]))
    """
    lines = run_python(script, input=json.dumps(jobs)).stdout.splitlines()
    assert list(map(json.loads, lines)) == expected

import numpy as np
import pytest

from batchload import DataLoader
from batchload import transforms as T
from tests.helpers import image_dataset

pytestmark = pytest.mark.filterwarnings("ignore:batchload skipped")


def with_bad(bad):
    def check(image, label):
        if int(label.item()) in bad:
            raise ValueError("bad sample")
        return image, label

    return image_dataset().transform(check).transform_batch(T.RandomCrop(4))


def by_label(loader):
    return {y: x.tobytes() for xs, ys in loader for x, y in zip(xs.asnumpy(), ys.asnumpy())}


@pytest.mark.parametrize("backend", ["inline", "threads"])
def test_a_batch_comes_out_short_or_not_at_all(backend):
    loader = DataLoader(with_bad({1, 3, 4, 5}), 3, on_error="skip", num_workers=2, backend=backend)
    for _ in range(2):
        with pytest.warns(RuntimeWarning, match="skipped sample 1: ValueError: bad sample"):
            labels = [y.asnumpy().tolist() for _, y in loader]
        assert labels == [[0, 2], [6, 7, 8], [9, 10, 11]]
        assert [bad.index for bad in loader.errors] == [1, 3, 4, 5]
        assert all(isinstance(bad.error, ValueError) for bad in loader.errors)


def test_the_other_samples_keep_their_draws():
    whole = by_label(DataLoader(with_bad(()), 4, True, seed=3))
    del whole[2], whole[7]
    assert by_label(DataLoader(with_bad({2, 7}), 4, True, seed=3, on_error="skip")) == whole


def test_the_limit_holds_for_each_epoch():
    loader = DataLoader(with_bad({1, 9}), 4, on_error="skip", max_errors=2)
    assert [len(by_label(loader)) for _ in range(2)] == [10, 10]
    with pytest.raises(RuntimeError, match=r"more than max_errors=1 .* on sample 9"):
        list(DataLoader(with_bad({1, 9}), 4, on_error="skip", max_errors=1))


def test_a_batchify_fn_never_sees_a_bad_sample():
    loader = DataLoader(with_bad({0, 1, 2})._dataset, 2, on_error="skip", batchify_fn=len)
    assert list(loader) == [1, 2, 2, 2, 2]


def test_a_wrong_index_is_no_bad_sample():
    with pytest.raises(IndexError):
        list(DataLoader(np.arange(3), batch_sampler=[[7]], on_error="skip"))

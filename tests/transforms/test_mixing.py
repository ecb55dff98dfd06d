import numpy as np
import pytest

from batchload import DataLoader
from batchload import transforms as T
from tests.helpers import assert_same, mx_array, random_images
from tests.transforms.support import (
    as_tensors,
    assert_same_distribution,
    dataset_of,
    load,
    seeded,
)

LABELS = np.arange(12)
mixers = pytest.mark.parametrize("cls", [T.MixUp, T.CutMix])


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_mixup_blends_images_as_it_does_labels(dtype):
    images = random_images().astype(dtype)
    mixed, labels = T.MixUp(12, alpha=2)(images, LABELS)
    assert (mixed.dtype, labels.dtype) == (dtype, np.float32)
    assert ((labels > 0).sum(axis=1) == 2).all() and (labels.diagonal() > 0).all()
    error = np.abs(mixed - np.tensordot(labels.astype(float), images, 1)).max()
    assert error < (0.5001 if dtype == "uint8" else 1e-4)


@pytest.mark.parametrize("shape", [(9, 14, 3), (3, 9, 14), (9, 14, 1), (9, 14)])
def test_cutmix_pastes_one_box_and_weighs_labels_by_its_area(shape):
    offsets = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    mixed, labels = T.CutMix(12)(np.stack([offsets + 1000 * row for row in LABELS]), LABELS)
    assert (labels.diagonal() < 1).sum() > 8
    for row, owners in enumerate((mixed - offsets) / 1000):
        owners = (owners.transpose(1, 2, 0) if shape[0] == 3 else owners).reshape(9, 14, -1)
        assert np.isin(owners, LABELS).all() and (owners == owners[..., :1]).all()
        np.testing.assert_allclose(labels[row], [(owners == n).mean() for n in LABELS], atol=1e-6)
        pasted = owners[..., 0] != row
        assert_same(pasted, np.outer(pasted.any(axis=1), pasted.any(axis=0)))


@pytest.mark.parametrize("alpha", [0.001, 0.2, 0.5, 1, 8])
def test_shares_follow_the_beta_distribution(alpha):
    weights = np.zeros((20_000, 2), np.float32)
    weights[::2, 0] = weights[1::2, 1] = 1
    _, labels = T.MixUp(2, alpha)(weights, weights)
    own, expected = (labels * weights).sum(axis=1), np.random.beta(alpha, alpha, 20_000)
    expected[::2] = 1  # half of the partners have the same class
    assert_same_distribution(own.round(4), expected.astype(np.float32).round(4))


@mixers
def test_p_leaves_samples_whole(cls):
    images = random_images(400, 30, 30)
    mixed, labels = cls(400, alpha=5, p=0.3)(images, np.arange(400))
    is_whole = labels.diagonal() == 1
    assert is_whole.mean() == pytest.approx(0.7, abs=0.1)
    assert_same(mixed[is_whole], images[is_whole])


@mixers
def test_any_form_of_labels_and_arrays_gives_the_same(cls, either_mode):
    images, mixer = as_tensors(random_images()), cls(12)
    expected = seeded(mixer, images, LABELS)
    for labels in (list(LABELS), LABELS[:, None].astype("float32"), np.eye(12)):
        assert_same(seeded(mixer, images, labels), expected)
    assert_same(seeded(mixer, np.asfortranarray(images), LABELS), expected)
    assert_same(seeded(mixer, mx_array(images), mx_array(LABELS)), tuple(map(mx_array, expected)))
    assert_same(images, as_tensors(random_images()))


@mixers
@pytest.mark.parametrize("before", [[], [T.Cast("float32")]], ids=["stored", "computed"])
def test_in_a_shuffled_loader(cls, before):
    images = np.broadcast_to(LABELS[:, None, None, None], (12, 8, 8, 3)).astype("float32", "C")
    dataset = dataset_of(images, LABELS).transform_batch(T.Compose([*before, cls(12, alpha=1)]))
    mixed, labels = load(dataset, 5, shuffle=True)
    np.testing.assert_allclose(mixed.mean(axis=(1, 2, 3)), labels @ LABELS, atol=1e-4)
    assert (labels.max(axis=1) < 1).any()


@mixers
def test_a_single_sample_stays_itself(cls):
    dataset = dataset_of(random_images(), LABELS).transform_batch(cls(12))
    with pytest.raises(ValueError, match="would mix nothing"):
        dataset[4]
    ((images, labels),) = DataLoader(dataset, batch_sampler=[[4]])
    image, label = images[0], labels[0]
    assert_same(image.asnumpy(), random_images()[4])
    np.testing.assert_allclose(label.asnumpy(), np.eye(12)[4], atol=1e-6)


def test_compose_passes_labels_to_a_mixer():
    images, labels = T.Compose([T.ToTensor(), T.MixUp(12), T.CutMix(12)])(random_images(), LABELS)
    assert images.shape == (12, 3, 8, 6)
    np.testing.assert_allclose(labels.sum(axis=1), 1, atol=1e-6)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (LABELS + 1, "sample 11 has label 12, but .* takes 0 to 11; check num_classes"),
        (LABELS - 1, "sample 0 has label -1"),
        (LABELS / 2, "sample 1 has label 0.5"),
        (LABELS * np.nan, "sample 0 has label nan"),
        (np.zeros((12, 5)), "a class number or 12 weights"),
        (LABELS.astype(str), "needs class numbers"),
        (LABELS[:5], "12 images and 5 labels"),
        (None, "attach it with transform_batch"),
    ],
)
def test_bad_labels(labels, message):
    with pytest.raises((ValueError, TypeError), match=message):
        T.MixUp(12)(random_images(), labels)


def test_wrong_ways_to_attach_a_mixer():
    dataset = dataset_of(random_images(), LABELS)
    with pytest.raises(TypeError, match="attach it with transform_batch"):
        list(DataLoader(dataset.transform_first(T.MixUp(12)), 4))
    with pytest.raises(ValueError, match="cannot be used with masks="):
        list(DataLoader(dataset.transform_batch(T.CutMix(12), masks=1), 4))
    with pytest.raises(ValueError, match="set their own p"):
        T.RandomApply([T.MixUp(12)])

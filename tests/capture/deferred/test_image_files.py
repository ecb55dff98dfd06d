"""`cache=` for the files that per-sample code reads with OpenCV or Pillow."""

import sys

import numpy as np
import pytest
from mxnet import gluon, image
from PIL import Image

from batchload import DataLoader
from batchload.capture.deferred import image_files, lazy_images
from tests.capture.deferred.test_lazy_images import FILES, assert_like_pillow, inside_loader
from tests.formats.files import encoded, oriented, picture, write_folder
from tests.helpers import assert_same, epochs, needs_fork

cv2 = pytest.importorskip("cv2")


def described(array):
    if array is None:
        return None
    result = type(array), array.dtype, array.shape, array.strides, array.tobytes()
    array[...] = 0  # it is the code's own
    return result


@pytest.mark.parametrize("name", ["4:2:0", "turned", "palette", "alpha", "16 bits", "cut", "empty"])
def test_imread_gives_what_opencv_gives(name, tmp_path):
    others = {"turned": oriented(6, jfif=True), "cut": FILES["png"][:999], "empty": b""}
    (path := tmp_path / "image").write_bytes({**FILES, **others}[name])

    def read():
        images = [cv2.imread(str(path), flags) for flags in (-1, 0, 1, 2, 3, 17, 129)]
        images += cv2.imread(filename=str(path)), cv2.imread(str(path), flags=0), cv2.imread(path)
        return list(map(described, [*images, cv2.imread(str(tmp_path / "missing"))]))

    assert_like_pillow(read, cache="9MB")


@pytest.mark.parametrize("args", [(), (None,), (3,), (__file__, "1"), (__file__, 1, 2, 3)])
def test_wrong_arguments_get_opencvs_error(args):
    assert_like_pillow(lambda: cv2.imread(*args), cache="9MB")


@pytest.mark.parametrize("library", ["opencv", "pillow", "pillow's load"])
@pytest.mark.parametrize("format", ["JPEG", "PNG"])
@pytest.mark.parametrize("is_large", [False, True])
def test_a_file_is_decoded_once_and_again_when_it_changes(
    library, format, is_large, tmp_path, monkeypatch
):
    path, decodes, seeds = tmp_path / "image", [], iter([0, 0, 0, 1, 1])
    imread, decoded, get_decoder = cv2.imread, image_files._decoded, Image._getdecoder
    read = {
        "opencv": lambda: cv2.imread(str(path)).tobytes(),
        "pillow": lambda: np.array(Image.open(path)).tobytes(),
        "pillow's load": lambda: Image.open(path).convert("L").tobytes(),
    }[library]

    def rewrite_and_read():
        path.write_bytes(encoded(picture(seed=next(seeds)), format))
        return read()

    def pillows_decoder(mode, name, *args):
        if name != "raw":
            decodes.append(1)
        return get_decoder(mode, name, *args)

    expected = [rewrite_and_read() for _ in range(5)]
    seeds = iter([0, 0, 0, 1, 1])
    assert image_files._agrees(format, is_large)
    monkeypatch.setattr(lazy_images, "_is_large", lambda image: is_large)
    monkeypatch.setattr(Image, "_getdecoder", pillows_decoder)
    monkeypatch.setattr(cv2, "imread", lambda *args: decodes.append(1) or imread(*args))
    monkeypatch.setattr(image_files, "_decoded", lambda *args: decodes.append(1) or decoded(*args))
    assert inside_loader(rewrite_and_read, times=5, cache="9MB") == expected
    assert len(decodes) == 2


@pytest.mark.parametrize("method", [pytest.param("fork", marks=needs_fork), "spawn"])
def test_one_cache_serves_all_workers(method, tmp_path):
    paths = [str(tmp_path / f"{number}.jpg") for number in range(6)]
    for number, path in enumerate(paths):
        picture(seed=number).save(path)

    class Reading:
        def __len__(self):
            return 24

        def __getitem__(self, index):
            is_light = not {"mxnet", "numba"} & set(sys.modules)
            photo = Image.open(paths[index % 6]).convert("RGB").resize((200, 200))
            return cv2.imread(paths[index % 6]), np.array(photo), is_light

    expected = [batch[:2] for batch in DataLoader(Reading(), 3, vectorize=False)]
    with DataLoader(Reading(), 3, num_workers=2, start_method=method, cache="9MB") as loader:
        for _ in range(2):
            batches = list(loader)
            assert_same([batch[:2] for batch in batches], expected)
        assert all(batch[2].asnumpy().all() == (method == "spawn") for batch in batches)
        assert "12 images that your code read" in str(loader.explain())


def test_a_dataset_and_its_code_share_one_budget(tmp_path):
    images = [encoded(picture(32, 32, seed)) for seed in range(8)]
    folder = gluon.data.vision.ImageFolderDataset(write_folder(tmp_path, images))
    paths = iter([path for path, _ in folder.items] * 3)
    dataset = folder.transform_first(lambda x: x.asnumpy() + cv2.imread(next(paths))[..., ::-1])
    loader = DataLoader(dataset, 2, cache=10 * 3200)
    epochs(loader, 2)
    assert "6 of 8 images" in str(loader.explain())
    assert "4 images that your code read" in str(loader.explain())


@needs_fork
def test_a_worker_that_needs_mxnets_pixels_gets_them_from_the_cache(tmp_path, monkeypatch):
    picture().save(path := str(tmp_path / "a.jpg"))

    def sample(index):
        if index:
            monkeypatch.setattr("batchload.formats.jpeg.Jpeg.decode", None)
        return image.imread(path).asnumpy(), image.imread(path)[3:]

    dataset = gluon.data.SimpleDataset(range(4)).transform(sample)
    with DataLoader(dataset, 2, num_workers=1, start_method="fork", cache="9MB") as loader:
        for whole, part in loader:
            assert np.array_equal(whole[1].asnumpy(), Image.open(path))
            assert_same(part, whole[:, 3:])

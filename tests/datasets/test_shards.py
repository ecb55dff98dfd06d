import bz2
import contextlib
import gzip
import io
import lzma
import os
import pickle
import re
import tarfile

import numpy as np
import pytest
import simplejpeg
from hypothesis import given
from hypothesis import strategies as st

from batchload import DataLoader, datasets
from batchload import transforms as T
from batchload.formats.recordio import DamagedFile
from batchload.formats.tar import archives
from tests.datasets.files import tar, write_all
from tests.formats.files import encoded, jpegs, picture, write_records
from tests.helpers import assert_same

JPEGS = jpegs(9)
SMALL = encoded(picture(8, 8))
PAIR = {"a.jpg": SMALL, "a.cls": b"3"}


def write_shards(folder):
    for shard in range(3):
        contents = {}
        for index in range(3 * shard, 3 * shard + 3):
            contents.update({f"{index}.jpg": JPEGS[index], f"{index}.cls": b"%d" % index})
        write_all(folder, {f"train-{8 + shard:02}.tar": tar(contents)})


def opened(folder, content, **options):
    (folder / "one.tar").write_bytes(content)
    return datasets.ImageTarDataset(folder / "one.tar", **options)


def labels_of(dataset):
    return [dataset[index][1] for index in range(len(dataset))]


@pytest.mark.parametrize("options", [{}, {"num_workers": 2, "cache": "1GB"}, {"shard": (1, 2)}])
def test_batches_equal_those_of_a_record_file(tmp_path, options):
    def batches(dataset):
        dataset = dataset.transform_batch(T.RandomResizedCrop(16))
        with DataLoader(dataset, 2, True, seed=1, **options) as loader:
            assert loader.explain().batched
            return [(x, y.astype("float32")) for _ in range(3) for x, y in loader]

    write_shards(tmp_path)
    shards = pickle.loads(pickle.dumps(datasets.ImageTarDataset(tmp_path)))
    records = datasets.ImageRecordDataset(write_records(tmp_path, JPEGS))
    assert_same(batches(shards), batches(records))


def test_crops_seek_in_the_members(tmp_path):
    photos = [encoded(picture(200, 240, seed), quality=95) for seed in range(4)]
    for shard in range(2):  # whose members have the same names and offsets
        contents = {"a.jpg": photos[2 * shard], "b.jpg": photos[2 * shard + 1]}
        write_all(tmp_path, {f"{shard}.tar": tar(contents)})
    dataset = datasets.ImageTarDataset(tmp_path, label_extension=None)
    loader = DataLoader(dataset.transform_batch(T.CropResize(100, 120, 60, 50)), 4)
    expected = np.stack([simplejpeg.decode_jpeg(photo)[120:170, 100:160] for photo in photos])
    for _ in range(2):
        ((images, _),) = loader
        assert_same(images.asnumpy(), expected)
        assert re.search("seek index.* 4 of 4 images", str(loader.explain()))


def test_resume(tmp_path):
    write_shards(tmp_path)
    first, second = (
        DataLoader(datasets.ImageTarDataset(tmp_path).transform_batch(T.Resize(8)), 2, True, seed=0)
        for _ in range(2)
    )
    batches = iter(first)
    next(batches)
    second.load_state_dict(first.state_dict())
    assert_same(list(second), list(batches))


@pytest.mark.parametrize(
    ("shards", "labels"),
    [
        ("train-{08..10}.tar", range(9)),
        ("train-*.tar", range(9)),
        ("train-{10,08}.tar", [6, 7, 8, 0, 1, 2]),
        (["train-09.tar", "train-1?.tar"], range(3, 9)),
    ],
)
def test_patterns(tmp_path, monkeypatch, shards, labels):
    write_shards(tmp_path)
    monkeypatch.chdir(tmp_path)
    dataset = datasets.ImageTarDataset(shards)
    monkeypatch.chdir(tmp_path.parent)
    assert labels_of(dataset) == list(labels)


def test_a_missing_shard_is_named(tmp_path):
    write_shards(tmp_path)
    with pytest.raises(FileNotFoundError, match=r"train-11\.tar"):
        datasets.ImageTarDataset(tmp_path / "train-{08..99999999999}.tar")
    with pytest.raises(ValueError, match="shards is empty"):
        datasets.ImageTarDataset([])


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_a_shard_as_people_pack_it(tmp_path, format):
    deep = "v1.0/" + "é" * 60
    contents = {
        "README.md": b"",
        "v1.0": (tarfile.DIRTYPE, ""),
        f"{deep}/b.JPG": JPEGS[0],
        f"{deep}/._b.JPG": b"resource fork",
        "b.png": encoded(picture(5, 6), "PNG"),
        "b.json": b"{}",
        "latest": (tarfile.SYMTYPE, "v1.0"),
        f"{deep}/b.cls": b"16777217\r\n",
        "b.cls": b"2.0",
        "v1.0/c.jpg": (tarfile.SYMTYPE, "../b.png"),
        "v1.0/c.cls": (tarfile.LNKTYPE, "./b.cls"),
    }
    dataset = opened(tmp_path, tar(contents, "./", format) + tar(PAIR))
    assert labels_of(dataset) == [16777217, 2, 2, 3]
    assert [dataset[index][0].shape[0] for index in range(4)] == [60, 5, 5, 8]


def test_members_are_chosen_by_extension(tmp_path):
    content = tar({"a.jpg": SMALL, "a.seg.png": encoded(picture(5, 6), "PNG"), "a.id": b"7"})
    image, label = opened(tmp_path, content, image_extension="seg.png", label_extension=".id")[0]
    assert (image.shape, label) == ((5, 6, 3), 7)
    assert labels_of(opened(tmp_path, content, image_extension="jpg", label_extension=None)) == [-1]
    with pytest.warns(UserWarning, match=r"sample 'b' .*image_extension="):
        opened(tmp_path, tar({**PAIR, "b.png": SMALL}), image_extension="jpg", label_extension=None)


def claiming(size, kind=tarfile.REGTYPE):
    member = tarfile.TarInfo("a.jpg")
    member.size, member.type = size, kind
    return member.tobuf(tarfile.GNU_FORMAT)


FAULTS = {
    "compressed.*gunzip": gzip.compress(tar(PAIR)),
    "compressed.*bunzip2": bz2.compress(tar(PAIR)),
    "compressed.*unxz": lzma.compress(tar(PAIR)),
    "not a tar archive": b"<html>" * 200,
    "no tar header begins at byte 1536": tar(PAIR).replace(b"a.cls", b"b.cls"),
    "over the limit of 2,147,483,648": claiming(2**40),
    "truncated": claiming(2**60, tarfile.XHDTYPE),
    "sparse": claiming(0, tarfile.GNUTYPE_SPARSE),
    "holds no images": tar({}),
    "has no images": tar({"b.cls": b"1"}),
    "2 images.*image_extension=": tar({**PAIR, "a.png": SMALL}),
    "no .cls.*label_extension=": tar({"b.jpg": SMALL}),
    "holds b'cat', not a whole number": tar({**PAIR, "a.cls": b"cat"}),
    "If the dots belong": tar({"a.1.gif": encoded(picture(4, 4), "GIF"), "a.1.cls": b"1"}),
    "lacks the end": tar(PAIR) + bytes(2**24),
    "--dereference": tar({**PAIR, "a.jpg": (tarfile.SYMTYPE, "/photos/a.jpg")}),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_bad_shard_is_refused_at_once(tmp_path, cause):
    with pytest.raises(DamagedFile, match=f"one.tar.*{cause}"):
        opened(tmp_path, FAULTS[cause])


def test_a_cut_anywhere_is_noticed(tmp_path):
    content = tar({**PAIR, "b.cls": b"1", "b.jpg": SMALL})
    for length in range(0, 5121, 128):
        with pytest.raises(DamagedFile, match=r"truncated.*copy it again"):
            opened(tmp_path, content[:length])


def test_a_bad_image_and_a_changed_shard_are_named(tmp_path):
    dataset = opened(tmp_path, tar({**PAIR, "b.jpg": b"junk", "b.cls": b"1"}))
    with pytest.raises(DamagedFile, match=r"sample 1 .*'b\.jpg' in .*one\.tar"):
        list(DataLoader(dataset, 2))
    os.utime(tmp_path / "one.tar", (1, 1))
    assert dataset[0][1] == 3
    (tmp_path / "one.tar").write_bytes(tar({"z.jpg": SMALL, "z.cls": b"4"}))
    os.utime(tmp_path / "one.tar", (2, 2))
    with pytest.raises(DamagedFile, match="rewritten while in use"):
        dataset[0]


NAMES = st.text(st.sampled_from("ab.é猫 ="), min_size=1, max_size=150)


@given(st.dictionaries(NAMES, st.binary(max_size=600), max_size=4), st.sampled_from([1, 2]))
def test_members_are_those_that_tarfile_wrote(contents, format):
    data = tar(contents, format=format)
    (found,) = archives(io.BytesIO(data), "")
    assert {each.name: data[each.offset_data :][: each.size] for each in found} == contents


@given(st.integers(0, 4000), st.binary(min_size=1, max_size=12))
def test_any_bytes_give_samples_or_an_error(tmp_path, at, junk):
    content = tar(PAIR, "é/")
    with contextlib.suppress(DamagedFile):
        assert len(opened(tmp_path, content[:at] + junk + content[at + len(junk) :])) == 1


def test_a_rewritten_shard_is_noticed_whatever_its_time(tmp_path):
    other = {"b.jpg": SMALL, "b.cls": b"1"}
    dataset = opened(tmp_path, tar({**PAIR, **other}))
    status = os.stat(tmp_path / "one.tar")
    (tmp_path / "one.tar").write_bytes(tar({**other, **PAIR}))
    os.utime(tmp_path / "one.tar", ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(DamagedFile, match="rewritten while in use"):
        list(DataLoader(dataset, 2))


@pytest.mark.parametrize("start", ["", "./", "../cats/", "home/.cache/cats/"])
def test_hidden_folders_are_left_out(tmp_path, start):
    members = {**PAIR, ".ipynb_checkpoints/a.jpg": SMALL, "@eaDir/a.jpg/thumb.jpg": SMALL}
    dataset = opened(tmp_path, tar({start + name: data for name, data in members.items()}))
    assert [label for _, label in dataset] == [3]


def sizes_and_labels(dataset):
    return [(image.shape[0], label) for image, label in dataset]


def tall(height, format="JPEG"):
    return encoded(picture(height, 4), format)


@pytest.mark.parametrize("kind", [tarfile.DIRTYPE, tarfile.LNKTYPE, tarfile.SYMTYPE])
def test_no_data_follows_an_entry_that_is_no_file_whatever_its_size(tmp_path, kind):
    entry = tarfile.TarInfo("folder")
    entry.type, entry.size, entry.linkname = kind, 4096, "a.cls"
    content = entry.tobuf() + tar({**PAIR, "b.jpg": SMALL, "b.cls": b"4"})
    assert labels_of(opened(tmp_path, content)) == [3, 4]


@pytest.mark.parametrize("options", [{}, {"image_extension": "jpg"}])
def test_a_stem_may_have_dots(tmp_path, options):
    stems = ["x_jpg.rf.0A1b", "x_jpg.rf.77ff", "a", "a.1", "a.1.2", "v1.0/cat.7"]
    contents = {f"{stem}.jpg": tall(1 + at) for at, stem in enumerate(stems)}
    contents.update({f"{stem}.cls": b"%d" % at for at, stem in enumerate(stems)})
    contents.update({"a.coarse.cls": b"9", "a.1.json": b"{}"})
    dataset = opened(tmp_path, tar(contents), **options)
    assert sizes_and_labels(dataset) == [(1 + at, at) for at in range(len(stems))]


def test_dotted_names_without_labels_need_the_extension(tmp_path):
    content = tar({"cat.0.jpg": tall(1), "cat.1.jpg": tall(2), "cat.1.depth.jpg": tall(3)})
    with pytest.raises(DamagedFile, match=r"first dot.*image_extension="):
        opened(tmp_path, content, label_extension=None)
    dataset = opened(tmp_path, content, label_extension=None, image_extension="jpg")
    assert sizes_and_labels(dataset) == [(1, -1), (2, -1)]


def test_images_with_other_extensions_are_samples_too(tmp_path):
    contents = {"a.jpg": tall(1), "a.gif": tall(9, "GIF"), "b.gif": tall(2, "GIF"), "c": tall(3)}
    contents.update({"d.jpg_large": tall(4), "LICENSE": b"BMW", "e.heic": b"\0\0\0\x18ftypheic"})
    dataset = opened(tmp_path, tar(contents), label_extension=None)
    assert [dataset[at][0].shape[0] for at in range(len(dataset) - 1)] == [1, 2, 3, 4]
    with pytest.raises(DamagedFile, match=r"(?s)not an image in a known format.*e\.heic"):
        dataset[4]


def test_an_image_without_first_bytes_of_its_own_is_a_sample(tmp_path):
    picture(3, 8).save(tga := io.BytesIO(), "TGA")
    contents = {"a.jpg": SMALL, "b.tga": tga.getvalue(), "notes.pdf": b"%PDF"}
    assert len(opened(tmp_path, tar(contents), label_extension=None)) == 2


def test_a_class_may_be_named_like_metadata(tmp_path):
    contents = {"__background__/b.jpg": SMALL, "__background__/b.cls": b"0", **PAIR}
    assert labels_of(opened(tmp_path, tar({"__meta__/all.cls": b"cat", **contents}))) == [0, 3]


def appended(*shards):
    """As `tar -A` joins them, with no end between them."""
    blocks = [tar(shard).rstrip(b"\0") for shard in shards]
    return b"".join(each + bytes(-len(each) % 512) for each in blocks) + bytes(1024)


def test_a_label_stays_with_its_neighbour_where_an_earlier_one_is_missing(tmp_path):
    first = {"a.jpg": tall(1), "b.jpg": tall(3), "b.cls": b"3"}
    with pytest.warns(UserWarning, match="1 of 3 samples lack"):
        dataset = opened(tmp_path, appended(first, {"a.cls": b"2", "a.jpg": tall(2)}))
    assert [(dataset[at][0].shape[0], dataset[at][1]) for at in (1, 2)] == [(3, 3), (2, 2)]


@pytest.mark.parametrize("extra", [[], [{"a.json": b"{}"}]])
@pytest.mark.parametrize("kind", ["jpg", "png"])
def test_repeated_images_and_labels_pair_in_order(tmp_path, kind, extra):
    photos = [{f"a.{kind}": tall(height)} for height in (1, 2, 3)]
    labels = [{"a.cls": b"%d" % height} for height in (1, 2, 3)]
    for members in (photos + extra + labels, labels + photos + extra):
        assert sizes_and_labels(opened(tmp_path, appended(*members))) == [(1, 1), (2, 2), (3, 3)]


def test_repeated_images_with_too_few_labels_get_none(tmp_path):
    members = [{"a.jpg": SMALL}] * 3 + [{"a.cls": b"1"}] * 2 + [{"b.jpg": SMALL, "b.cls": b"7"}]
    with pytest.warns(UserWarning, match="5 of 6 samples lack a member"):
        assert opened(tmp_path, appended(*members))[5][1] == 7


def test_without_labels_no_folder_named_like_metadata_goes_in_silence(tmp_path):
    contents = {"__background__/b.jpg": tall(2), "__background__/b.cls": b"0", "a.jpg": tall(1)}
    dataset = opened(tmp_path, tar({**contents, "__meta__/a.json": b"{}"}), label_extension=None)
    assert sizes_and_labels(dataset) == [(2, -1), (1, -1)]
    contents["__x__/c.jpg"] = SMALL
    with pytest.warns(UserWarning, match="Ignoring 1 images.*'__x__/c'.*rename"):
        assert len(opened(tmp_path, tar(contents), label_extension=None)) == 2


def test_neighbours_from_two_whole_shards_stay_apart(tmp_path):
    first = {"a.jpg": tall(1), "b.jpg": tall(3), "b.cls": b"3", "a.cls": b"1"}
    dataset = opened(tmp_path, appended(first, {"a.jpg": tall(2), "a.cls": b"2"}))
    assert sizes_and_labels(dataset) == [(1, 1), (3, 3), (2, 2)]


def test_metadata_is_no_sample(tmp_path):
    contents = {"__meta__/preview.jpg": SMALL, "__cover__": SMALL, **PAIR}
    contents.update({"x/__background__/b.jpg": SMALL, "x/__background__/b.cls": b"0"})
    for start in ("", "./"):
        assert labels_of(opened(tmp_path, tar(contents, start))) == [3, 0]


@pytest.mark.parametrize("keeps_ends", [True, False], ids=["cat", "tar -A"])
def test_a_name_that_comes_again_starts_a_new_sample(tmp_path, keeps_ends):
    links = {"b.jpg": (tarfile.LNKTYPE, "a.jpg"), "b.cls": b"7"}
    first, second = (tar({"a.jpg": tall(n), **links, "a.cls": b"%d" % n}) for n in (1, 2))
    first = first if keeps_ends else first.rstrip(b"\0") + bytes(511)
    assert sizes_and_labels(opened(tmp_path, first + second)) == [(1, 1), (1, 7), (2, 2), (2, 7)]


def test_a_label_does_not_go_to_an_earlier_shards_image(tmp_path):
    content = tar({"a.jpg": tall(1)}) + tar({"a.cls": b"2", "a.jpg": tall(2)})
    with pytest.warns(UserWarning, match="1 of 2 samples lack a member"):
        image, label = opened(tmp_path, content)[1]
    assert (image.shape[0], label) == (2, 2)
    content = tar({"a.jpg": tall(1)}) + tar({"a.cls": b"2"})
    assert sizes_and_labels(opened(tmp_path, content)) == [(1, 2)]


@pytest.mark.parametrize("options", [{}, {"num_workers": 2, "cache": "1MB"}])
def test_a_sample_that_lacks_a_member_can_be_skipped(tmp_path, options):
    lacking = {"b.jpg": SMALL, "c.cls": b"1", "d.rf.1.cls": b"1"}
    write_all(tmp_path, {"0.tar": tar(PAIR), "1.tar": tar(lacking), "2.tar": tar(PAIR)})
    with pytest.warns(UserWarning, match="3 of 5 samples lack a member.*sample 'b' of"):
        dataset = pickle.loads(pickle.dumps(datasets.ImageTarDataset(tmp_path)))
    with pytest.raises(DamagedFile, match=r"sample 'b' of .*1\.tar has no \.cls"):
        list(DataLoader(dataset, 5, **options))
    with pytest.raises(DamagedFile, match=r"sample 'c' of .*has no images"):
        dataset[-3]
    with DataLoader(dataset, 5, on_error="skip", **options) as loader:
        for _ in range(2):
            with pytest.warns(RuntimeWarning, match="skipped"):
                assert [labels.asnumpy().tolist() for _, labels in loader] == [[3, 3]]
            assert [bad.index for bad in loader.errors] == [1, 2, 3]

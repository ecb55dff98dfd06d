import contextlib
import csv
import io
import locale
import pathlib
import unicodedata
import warnings

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from batchload import DataLoader, datasets
from batchload.formats.recordio import DamagedFile
from tests.formats.files import encoded, picture

NAMES = ["a.jpg", "b.jpg", "007.png", "1.png", "2 my cat.jpg", "#1.jpg", "x,y.jpg", "café.jpg"]


@pytest.fixture
def read(tmp_path):
    for name in NAMES:
        (tmp_path / name).write_bytes(encoded(picture(4, 4)))

    def read(content, **options):
        (tmp_path / "list").write_bytes(content.encode() if isinstance(content, str) else content)
        return datasets.ImageListDataset(tmp_path / "list", **options)

    return read


def pairs(dataset):
    return [(pathlib.Path(path).name, np.array(label).tolist()) for path, label in dataset.items]


@pytest.mark.parametrize(
    "text",
    [
        "a.jpg 1\nb.jpg 0\n",
        "/a.jpg 1\n/b.jpg 0\n",
        "a.jpg\t1\nb.jpg\t0\n",
        "a.jpg 1 # sure\n#c.jpg 5\nb.jpg   0\n",
        "path label\na.jpg 1\nb.jpg 0",
        "Labels for training\n0 1 a.jpg\n1 0 b.jpg",
        "a.jpg,1\nb.jpg,0\n,\n",
        ",a.jpg,1,\n,b.jpg,0,\n",
        "0;1;a.jpg\n1;0;b.jpg\n",
        "0,a.jpg,1\n1,b.jpg,0\n",
        "index\tlabel\tpath\n0\t1\ta.jpg\n1\t0\tb.jpg\n",
        "# made by im2rec\n0\t1\ta.jpg\n1\t0\tb.jpg\n",
        "0\t\t1\t\ta.jpg\n1\t\t0\t\tb.jpg\n",
        "\t0\t1\ta.jpg\n\t0\t0\tb.jpg\n",
        "Pets, as .jpg files\nRows:,2\n\nLabel ,File Name,fold\n1,a.jpg,3\n0,b.jpg,\n",
        'sep=;\n"Bild";"Art"\n"a.jpg";"1"\n"b.jpg";"0"\n',
        ",image,breed\n0,a.jpg,pug\n1,b.jpg,collie\n",
        "# fold,path,label\n3,a.jpg,1\n3,b.jpg,0\n",
        "id,label\na.jpg,1\n\ufeffid,label\nb.jpg,0\n",
        'image,mask,label,note\na.jpg,b.jpg,1,"two\nlines, really"\nb.jpg,a.jpg,0,\n',
        "0\tdog\ta.jpg\n1\tcat\tb.jpg\n",
        '"file","label","fold"\n"1","a.jpg",1,3\n"2","b.jpg",0,3\n',
        "0 1 a.jpg\n\t1 0 b.jpg\n",
        "dog a.jpg\ncat b.jpg\n",
        'a.jpg "big dog"\nb.jpg "big cat"\n',
        "a.jpg, True\nb.jpg, False\n",
        "0,1\na.jpg,1\nb.jpg,0\n",
        "0,1\n1,a.jpg\n0,b.jpg\n",
        ",0,1\n0,a.jpg,1\n1,b.jpg,0\n",
        ",0,1\n0,1,a.jpg\n1,0,b.jpg\n",
        ",Unnamed: 0,0,1\n0,0,a.jpg,1\n1,1,b.jpg,0\n",
        ",0\na.jpg,1\nb.jpg,0\n",
        "0 1\na.jpg 1\nb.jpg 0\n",
        " 0 1\n0 a.jpg 1\n1 b.jpg 0\n",
        "\t0\t1\n0\t1\ta.jpg\n1\t0\tb.jpg\n",
        '"0";"1"\n"a.jpg";"dog"\n"b.jpg";"cat"\n',
    ],
)
def test_forms(read, text):
    dataset = read(text)
    assert pairs(dataset) == [("a.jpg", 1), ("b.jpg", 0)]
    ((_, labels),) = DataLoader(dataset, 2)
    assert labels.asnumpy().tolist() == [1, 0]


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("2 my cat.jpg 3\n#1.jpg 4\n", {}, [("2 my cat.jpg", 3), ("#1.jpg", 4)]),
        (",0,1,2\n0,a.jpg,3,4\n", {}, [("a.jpg", [3, 4])]),
        ("0,1\n007,3\n1,4\n", {"suffix": ".png"}, [("007.png", 3), ("1.png", 4)]),
        ("x,y.jpg 3\n", {}, [("x,y.jpg", 3)]),
        ("0 3 2 my cat.jpg\n", {}, [("2 my cat.jpg", 3)]),
        ('"x,y.jpg",3\n', {}, [("x,y.jpg", 3)]),
        ("gone.jpg,3\na.jpg,4\n", {}, [("gone.jpg", 3), ("a.jpg", 4)]),
        ("3 a.jpg\n3 b.jpg\n", {}, [("a.jpg", 3), ("b.jpg", 3)]),
        ("0,a.jpg\n1,b.jpg\n", {"label_columns": 0}, [("a.jpg", 0), ("b.jpg", 1)]),
        ("cafe\u0301.jpg,3\n", {}, [("café.jpg", 3)]),
        ("a.jpg;0,5\nb.jpg;1,250\n", {}, [("a.jpg", 0.5), ("b.jpg", 1.25)]),
        ("0\t1\t2\ta.jpg\n1\t3\tb.jpg\n", {}, [("a.jpg", [1, 2]), ("b.jpg", 3)]),
        ("index\tlabel\tpath\n1\t3\t4\ta.jpg\n2\t5\tb.jpg", {}, [("a.jpg", [3, 4]), ("b.jpg", 5)]),
        ("path,label_1,label_2,fold\na.jpg,1,2,3\n", {}, [("a.jpg", [1, 2])]),
        ("index\tx\tz\tpath\n0\t1\t2\ta.jpg\n", {}, [("a.jpg", [1, 2])]),
        ("id,label\n007,1\n1,0\n", {"suffix": ".png"}, [("007.png", 1), ("1.png", 0)]),
        ("image,label\n3,1\n1,0\n", {"suffix": ".png"}, [("3.png", 1), ("1.png", 0)]),
        ("0\t70.000000\ta.jpg\n", {"classes": [7, 70]}, [("a.jpg", 1)]),
        ("a.jpg,1,2\n", {"label_columns": np.int64(2)}, [("a.jpg", 2)]),
        ("gone,cat\n1,cat\n", {"suffix": ".png"}, [("gone.png", 0), ("1.png", 0)]),
        (
            "p,q,r,s\na.jpg,b.jpg,1,2",
            {"path_column": "Q", "label_columns": ["s", 2]},
            [("b.jpg", [2, 1])],
        ),
        ("1\nBald Young\na.jpg -1  1\n", {"label_columns": "Young"}, [("a.jpg", 1)]),
        ("a.jpg,7\nb.jpg,A\n", {"classes": ["a", "A", 7]}, [("a.jpg", 2), ("b.jpg", 1)]),
    ],
)
@pytest.mark.filterwarnings("ignore:.*there is no such file")
def test_columns(read, text, options, expected):
    assert pairs(read(text, **options)) == expected


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("0\t1\t\t3\ta.jpg\n1\t\t2\t3\ta.jpg\n", 1, "blank"),
        ("0\t\t1\t\ta.jpg\n1\t2\t\t\ta.jpg\n", 1, "blank"),
        ("0\t1\t2\ta.jpg\n\t1\t2\tb.jpg\n", 2, "blank"),
        ("0\t1\t2\ta.jpg\n1\t1\t2\t\n", 2, "blank"),
        ("0\t\ta.jpg\n1\t1\tb.jpg\n", 1, "blank"),
        ("path,label\n\na.jpg,\nb.jpg,1\n", 3, "blank"),
        ("a.jpg,\nb.jpg,1\n", 1, "blank"),
        ("path,label\na.jpg,\nb.jpg,\n", 2, "blank"),
        (",1\nb.jpg,1\n", 1, "blank"),
        ("a.jpg,1,\nb.jpg,1,2\n", 2, "2 cells of line 1"),
        ("path,label\na.jpg,0,5\n", 2, "2 cells of the header"),
        ("a.jpg 1\nb.jpg\n", 2, "2 cells"),
        ("path,label\na.jpg,1\nTotal,1\n", 3, "names no image"),
        ('path,label,note\na.jpg,1,"so\nb.jpg,0,\n', 2, "quote is not closed"),
        ("0\ta.jpg\n1\tb.jpg\n", 1, "an index or a label"),
        ("1,0,a.jpg\n1,1,b.jpg\n", 1, "an index or a label"),
        ("file,width,age\na.jpg,1,2\n", 1, "label_columns="),
        ("0\t1\t2\n3\t1\ta.jpg\n", 1, "label_columns="),
        ("path,label\na.jpg,1\n#N/A,2\n", 3, "names no image"),
        ("path,x,y\na.jpg,1,2\n", 1, "label_columns="),
        ("a.jpg\tn01\t0\t32\n", 1, "label_columns="),
        ("0\t1\t\t3\ta.jpg\n1\t2\t\t4\tb.jpg\n", 1, "blank"),
        ("a.jpg,b.jpg,1\n", 1, "path_column="),
        ("id,label\n007,1\n", 2, "suffix="),
        ("a.jpg,1\nb.jpg,one\n", 2, "mix numbers and names"),
        ("a.jpg,cat\nb.jpg,Cat\n", 2, "one class or two"),
        ("a.jpg,cat\nb.jpg,#N/A\n", 2, "nor likely a name"),
        ("a.jpg;1,234\n", 1, "plain number"),
        ("a.jpg;0,5\nb.jpg;1.234\n", 1, "plain number"),
        ("a.jpg,16 0\nb.jpg,7 1\n", 1, "plain number"),
        ("image,mask\na.jpg,b.jpg\n", 2, "'b.jpg' names a file.*label_columns="),
        ("image,label\na.jpg,none\nb.jpg,masks/b.npy\n", 3, "names a file.*classes="),
        ("path,depth\na.jpg,list\n", 2, "names a file"),
        ("a.jpg,16777217,1\n", 1, "float32 cannot hold the label 16777217.*label_columns="),
        ("a.jpg,cat,train\n", 1, "several columns hold names"),
    ],
)
def test_what_is_blank_or_ambiguous_shows_its_line(read, text, line, cause):
    with pytest.raises(DamagedFile, match=f"line {line} of .*{cause}") as caught:
        read(text)
    assert repr(text.split("\n")[line - 1]) in str(caught.value)


def test_ids_from_0_are_told_from_pandas_header(read, tmp_path):
    (tmp_path / "0.png").write_bytes(encoded(picture(4, 4)))
    options = {"suffix": ".png", "path_column": 0}
    assert pairs(read("0,1\n007,3\n", **options)) == [("0.png", 1), ("007.png", 3)]
    assert pairs(read("0,1\n0,5\n007,3\n", **options)) == [("0.png", 5), ("007.png", 3)]


def test_a_row_of_totals_below_ids_is_pointed_out(read):
    with pytest.warns(UserWarning, match="line 3 of .*Total"):
        read("id,label\n007,1\nTotal,1\n", suffix=".png")


def test_what_could_be_a_header_or_a_row_is_kept_and_pointed_out(read):
    with pytest.warns(UserWarning, match="line 1 of .*gone"):
        dataset = read("gone,dog\na,cat\n", suffix=".jpg")
    assert pairs(dataset) == [("gone.jpg", 1), ("a.jpg", 0)]


def test_class_names(read):
    train = read("a.jpg,dog\nb.jpg,Käfer\na.jpg,Ka\u0308fer \nb.jpg,cat\n")
    assert train.synsets == ["Käfer", "cat", "dog"]
    assert [label for _, label in train.items] == [2, 0, 0, 1]
    assert pairs(read("a.jpg,dog\n", classes=train.synsets)) == [("a.jpg", 2)]
    with pytest.raises(DamagedFile, match="'cow' is not among classes"):
        read("a.jpg,cow\n", classes=train.synsets)
    with pytest.raises(ValueError, match=r"\['path', 'label'\], so 'lable'"):
        read("path,label\na.jpg,1\n", label_columns="lable")
    with pytest.raises(DamagedFile, match="chooses the image's column"):
        read("a.jpg,1\n", label_columns=0)
    for unordered in ({"dog": 1, "cat": 0}, {"dog", "cat"}):
        with pytest.raises(TypeError, match="list of names in order"):
            read("a.jpg,cat\n", classes=unordered)


@pytest.mark.parametrize("form", ["0\t{}\ta.jpg", "0 {} a.jpg", "a.jpg {}", "id,label\na.jpg,{}"])
def test_labels_at_the_limits_of_float32(read, form):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for label in ("nan", "NaN", "-inf", "0.1", "0.123456789012", "16777216"):
            np.testing.assert_equal(read(form.format(label)).items[0][1], float(np.float32(label)))
        for label in ("16777217", "-20000001.000000", str(2**53 - 1)):
            ((_, labels),) = DataLoader(read(form.format(label)), 1)
            assert labels.asnumpy().tolist() == [float(label)]
    for label in ("1e39", "1e400", str(2**53 + 1)):
        with pytest.raises(DamagedFile, match=f"float32 cannot hold the label {label}.*classes="):
            read(form.format(label))
    for label in ("1e-50", "8388608.5"):
        with pytest.warns(UserWarning, match=f"line . of .*float32 rounds the label {label}"):
            read(form.format(label))


def with_labels(cells):
    return "image,labels\n" + "".join(f'a.jpg,"{cell}"\n' for cell in cells)


@pytest.mark.parametrize(
    "cells",
    [
        ["rot", "mould spots", "spots mould"],
        ["rot", "mould, spots", "spots, mould"],
        ["rot", "leaf spot|rot"],
        ["rust", "rot;mould", "mould;spots"],
        ["rot", "rot,mould", "mould"],
        ["['rot']", "['rot', 'mould']", "['mould']"],
        ["['rot']", "['rot', 'mould']"],
        ["scab", "rust scab", "rust", "complex", "rust complex"],
        ["fog", "clear primary road water", "clear primary road", "clear road water", "clear road",
         "clear primary", "clear water"],
    ],
    ids=str,
)  # fmt: skip
def test_tags_are_not_taken_for_classes(read, cells):
    with pytest.raises(DamagedFile, match=r"line 3 .*several tags.*label_columns=") as caught:
        read(with_labels(cells))
    assert repr(cells[1]) in str(caught.value)
    assert read(with_labels(cells), classes=cells).synsets == cells


@pytest.mark.parametrize(
    "cells",
    [
        ["golden retriever", "labrador retriever", "retriever"],
        ["baseball", "bat", "baseball bat", "hot dog", "dog"],
        ["red car", "red van", "blue car", "blue van"],
        ["maillot", "maillot, tank suit", "missile", "projectile, missile"],
        ["T-shirt/top", "Shirt", "St. Bernard", "001.Black_footed_Albatross", "Bora Bora", "Bora"],
    ],
    ids=str,
)
def test_names_of_several_words_are_classes(read, cells):
    assert read(with_labels(cells)).synsets == sorted(cells)


@pytest.mark.parametrize(
    ("code_page", "name"),
    [
        *zip(["cp1250", "cp1251", "cp1252", "cp1253"], ["żółw", "кошка", "œuf", "γάτα"]),
        *zip(["cp1254", "cp1255", "cp1256", "cp1257"], ["kuş", "חתול", "قطة", "katė"]),
        *zip(["cp874", "cp932", "cp936", "cp949", "cp950"], ["แมว", "猫", "飞机", "고양이", "貓"]),
    ],
)
def test_the_locales_code_page_is_read(read, monkeypatch, code_page, name):
    monkeypatch.setattr(locale, "getpreferredencoding", lambda _: code_page)
    for encoding in (code_page, "utf-8", "utf-16"):
        assert read(f"a.jpg,{name}\n".encode(encoding)).synsets == [name]


@pytest.mark.parametrize(
    ("code_page", "name"),
    [("cp1253", "γάτα"), ("cp1254", "kuş"), ("cp874", "แมว"), ("cp1252", "œuf"), ("cp932", "猫")],
)
def test_class_names_are_not_read_in_a_guessed_code_page(read, monkeypatch, code_page, name):
    monkeypatch.setattr(locale, "getpreferredencoding", lambda _: "UTF-8")
    content = f"path,label,note\na.jpg,dog,\nb.jpg,{name},\n".encode(code_page)
    with pytest.raises(DamagedFile, match=r"line 3 .*may be garbled.*encoding="):
        read(content)
    assert read(content, encoding=code_page).synsets == ["dog", name]
    assert read(f"path,label,note\na.jpg,dog,{name}\n".encode(code_page)).synsets == ["dog"]


def test_classes_confirm_a_guessed_code_page(read, monkeypatch):
    monkeypatch.setattr(locale, "getpreferredencoding", lambda _: "UTF-8")
    assert pairs(read("a.jpg,œuf".encode("cp1252"), classes=["x", "œuf"])) == [("a.jpg", 1)]
    with pytest.raises(DamagedFile, match="not among classes="):
        read("a.jpg,kuş".encode("cp1254"), classes=["kuş"])


def test_encodings(read, monkeypatch):
    content = "0\t0\t董据刚.jpg\n".encode("gbk")
    assert pairs(read(content, encoding="gbk")) == [("董据刚.jpg", 0)]
    with pytest.raises(FileNotFoundError, match=r"read as cp1252.*encoding="):
        list(DataLoader(read(content), 1))
    with pytest.raises(DamagedFile, match="not text in the encoding utf-8"):
        read(content, encoding="utf-8")
    with pytest.raises(DamagedFile, match="encoding="):
        read("a.jpg,1".encode("utf-16-le"))
    monkeypatch.setattr(locale, "getpreferredencoding", lambda _: "cp936")
    assert pairs(read(content)) == [("董据刚.jpg", 0)]
    assert pairs(read("café.jpg,1".encode("cp1252"))) == [("café.jpg", 1)]


def test_a_byte_that_windows_1252_lacks_spoils_only_its_own_line(read):
    dataset = read(b"0\t1\tcaf\xe9.jpg\n1\t0\t\x81.jpg\n")
    assert dataset[0][1] == 1
    with pytest.raises(FileNotFoundError, match=r"read as latin_1.*encoding="):
        dataset[1]


@given(
    st.lists(st.text("aZ_é€’°×猫图абไ😀", min_size=1, max_size=9), min_size=1, max_size=4),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_names_that_look_like_noise_keep_their_encoding(read, stems, encoding):
    content = "".join(f"{stem}x.jpg,1\n" for stem in stems).encode(encoding, "ignore")
    assume(encoding != "cp1252" or "\ufffd" in content.decode("utf-8", "replace"))
    expected = [(line[:-2], 1) for line in content.decode(encoding).splitlines()]
    assert pairs(read(content)) == expected


def test_entries_in_either_order(tmp_path):
    def listed(entries, **options):
        return pairs(datasets.ImageListDataset(tmp_path, entries, **options))

    for label, expected in ((3, 3), ("3", 3), (True, 1), ([1, 2], [1, 2]), ("cat", 0)):
        for name in ("a.jpg", pathlib.Path("a.jpg")):
            for entries in ([(name, label)], [[label, name]], {name: label}, zip([name], [label])):
                assert listed(entries) == [("a.jpg", expected)]
    assert (listed([]), listed([["a.jpg"]])) == ([], [("a.jpg", [])])
    assert listed([("007", 1)], suffix=".png") == [("007.png", 1)]
    assert listed([("a.jpg", 2**24 + 1)]) == [("a.jpg", 2**24 + 1)]
    with pytest.raises(DamagedFile, match=r"entry 0 .*cannot hold"):
        listed([("a.jpg", 2**24 + 1, 0)])
    for entries in ([("a.jpg", 1), (1, "b.jpg")], [("cat", "dog")], ["a.jpg"], [(1, 2)]):
        with pytest.raises(ValueError, match=f"entry {len(entries) - 1} of imglist"):
            listed(entries)


STEMS = st.text('abé猫 ,;"', min_size=1, max_size=6).map(lambda stem: f"x{stem}.jpg")


@given(
    st.lists(st.tuples(STEMS, st.integers(-5, 999), st.text("no ,;", max_size=3)), min_size=1),
    st.sampled_from(",;\t"),
    st.permutations(range(3)),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_what_csv_writes_is_read_back(read, rows, delimiter, order, encoding):
    file = io.StringIO()
    table = [("path", "label", "note"), *rows]
    csv.writer(file, delimiter=delimiter).writerows([row[at] for at in order] for row in table)
    expected = [(unicodedata.normalize("NFC", name), label) for name, label, _ in rows]
    assert pairs(read(file.getvalue().encode(encoding))) == expected


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from([*'\t\n\n ,;"#/1', "a.jpg", "2", "cat", "label", "path"]), max_size=14)
)
def test_any_text_gives_items_or_an_error(read, pieces):
    with contextlib.suppress(DamagedFile):
        assert len(read("".join(pieces))) > 0


def test_backslashes_in_a_python_list_lead_to_the_file(tmp_path):
    (tmp_path / "cat").mkdir()
    (tmp_path / "cat/a.jpg").write_bytes(encoded(picture(4, 4)))
    assert datasets.ImageListDataset(tmp_path, [("cat\\a.jpg", 1)])[0][0].shape == (4, 4, 3)

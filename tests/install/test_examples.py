import re
import runpy
import sys

import numpy as np
import pytest
from PIL import Image

from batchload.cli.demo import SAMPLE
from tests.datasets.files import CIFAR10_FILES, cifar_records, write_all
from tests.helpers import ROOT, random_images


@pytest.fixture
def run_example(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def last_accuracy(report):
    return float(re.findall(r"accuracy ([\d.]+)%", report)[-1])


def test_mnist_reaches_the_same_weights_through_both_loaders(run_example):
    report = run_example("train_mnist.py", "--data", SAMPLE, "--epochs", 1, "--compare")
    assert "The weights are identical." in report
    assert last_accuracy(report) > 55


@pytest.mark.parametrize("layout", ["binary", "folders"])
def test_cifar_learns_to_tell_red_from_green(run_example, tmp_path, layout):
    labels = np.arange(40) % 2
    images = random_images(40, 32, 32) // 2
    images[np.arange(40), :, :, labels] += 127
    if layout == "binary":
        parts = [*np.split(np.arange(30), 5), np.arange(30, 40)]
        records = (cifar_records(images[part], labels[part]) for part in parts)
        write_all(tmp_path, dict(zip(CIFAR10_FILES, records)))
    else:
        for index, (image, label) in enumerate(zip(images, labels)):
            folder = tmp_path / ("train" if index < 30 else "test") / str(label)
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(folder / f"{index}.jpg")
    report = run_example("train_cifar10.py", "--data", tmp_path, "--epochs", 8, "--batch-size", 10)
    assert last_accuracy(report) == 100


def losses(report):
    return [float(loss) for loss in re.findall(r"loss ([\d.]+)", report)]


def test_simclrs_loss_falls(run_example):
    first, last = losses(run_example("train_simclr.py", "--epochs", 2))
    assert last < 0.95 * first


def test_ssds_loss_falls(capsys, monkeypatch):
    pytest.importorskip("gluoncv")
    from examples import train_ssd

    monkeypatch.setattr(sys, "argv", ["", "--samples", "96", "--epochs", "3", "--batch-size", "16"])
    train_ssd.main()
    first, _, last = losses(capsys.readouterr().out)
    assert last < 0.8 * first

"""Gluon's datasets, for files that you already have."""

from batchload.datasets.cifar import CIFAR10, CIFAR100
from batchload.datasets.mnist import MNIST, FashionMNIST
from batchload.datasets.parts import ConcatDataset, Subset, random_split
from batchload.datasets.photos import ImageFolderDataset, ImageListDataset, ImageRecordDataset
from batchload.datasets.shards import ImageTarDataset

__all__ = [
    "CIFAR10",
    "CIFAR100",
    "MNIST",
    "ConcatDataset",
    "FashionMNIST",
    "ImageFolderDataset",
    "ImageListDataset",
    "ImageRecordDataset",
    "ImageTarDataset",
    "Subset",
    "random_split",
]

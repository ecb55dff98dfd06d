"""Train a PyTorch model on Fashion-MNIST, with batchload doing the loading.

    python examples/train_pytorch.py --data /usr/share/datasets/fashion-mnist

The dataset and the transforms are those of an MXNet script. Only output="torch" is new.
"""

import argparse

import torch
from torch import nn

import batchload
from batchload import transforms as T


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", help="a folder with the four IDX files (default: download them)")
    parser.add_argument("--epochs", type=int, default=3)
    options = parser.parse_args()

    def loader(train):
        place = {"root": options.data} if options.data else {}
        dataset = batchload.datasets.FashionMNIST(train=train, **place)
        dataset = dataset.transform_batch(T.Compose([T.ToTensor(), T.Normalize(0.286, 0.353)]))
        return batchload.DataLoader(dataset, 100, shuffle=train, seed=0, output="torch")

    train_loader, test_loader = loader(train=True), loader(train=False)
    torch.manual_seed(0)
    net = nn.Sequential(nn.Flatten(), nn.Linear(28 * 28, 128), nn.ReLU(), nn.Linear(128, 10))
    optimizer = torch.optim.Adam(net.parameters())

    for epoch in range(1, options.epochs + 1):
        for images, labels in train_loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(net(images), labels.long()).backward()  # they are int32
            optimizer.step()
        with torch.no_grad():
            hits = torch.cat([net(images).argmax(1) == labels for images, labels in test_loader])
        print(f"epoch {epoch}: test accuracy {hits.float().mean():.1%}")


if __name__ == "__main__":
    main()

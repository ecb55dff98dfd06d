"""Why timing `next(data_iter)` misleads, and what the true figures are.

Alone, `forward_backward` seems to take no time, and so does `next`. Together they are slow, and a
plain timer blames `next`: it is merely the first call that has to wait for the queued operators.
Run it with `python examples/where_time_goes.py`; it makes its own images.
"""

import argparse
import io
import pathlib
import tempfile
import time

import mxnet as mx
import numpy as np
from PIL import Image

import batchload

BATCH_SIZE, SIDE, CLASSES = 32, 32, 10


def write_records(path, count):
    writer = mx.recordio.MXRecordIO(str(path), "w")
    pixels = np.random.RandomState(0).randint(0, 256, (count, SIDE, SIDE, 3), dtype=np.uint8)
    for index, image in enumerate(pixels):
        jpeg = io.BytesIO()
        Image.fromarray(image).save(jpeg, "JPEG")
        header = mx.recordio.IRHeader(0, index % CLASSES, index, 0)
        writer.write(mx.recordio.pack(header, jpeg.getvalue()))
    writer.close()


def make_module(batches):
    net = mx.sym.var("data")
    for filters in (32, 64, 128):
        net = mx.sym.Convolution(net, kernel=(3, 3), pad=(1, 1), num_filter=filters)
        net = mx.sym.relu(mx.sym.BatchNorm(net))
        net = mx.sym.Pooling(net, kernel=(2, 2), stride=(2, 2), pool_type="max")
    net = mx.sym.FullyConnected(net, num_hidden=CLASSES)
    module = mx.mod.Module(mx.sym.SoftmaxOutput(net, name="softmax"))
    module.bind(batches.provide_data, batches.provide_label)
    module.init_params(mx.init.Xavier())
    return module


def timed(call, *args):
    start = time.perf_counter()
    return call(*args), time.perf_counter() - start


def naive_figures(module, batches, steps):
    """Seconds for each step: of each call alone, and of both in one loop."""
    batch = next(batches)
    module.forward_backward(batch)  # the first call also sets the operators up
    mx.nd.waitall()
    compute_alone = sum(timed(module.forward_backward, batch)[1] for _ in range(steps))
    mx.nd.waitall()

    batches.reset()
    data_alone = sum(timed(next, batches)[1] for _ in range(steps))

    batches.reset()
    data = compute = 0.0
    for _ in range(steps):
        batch, seconds = timed(next, batches)
        data += seconds
        compute += timed(module.forward_backward, batch)[1]
    mx.nd.waitall()
    return np.array([[data_alone, compute_alone], [data, compute]]) / steps


def profile(module, batches):
    batches.reset()
    profiler = batchload.Profiler()
    for batch in profiler.watch(batches, "train"):
        with profiler.section("forward"):
            module.forward(batch, is_train=True)
        with profiler.section("backward"):
            module.backward()
    return profiler


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=40, help="batches in each loop (default: 40)")
    steps = parser.parse_args().steps
    if steps < 1:
        parser.error("--steps must be at least 1")

    with tempfile.TemporaryDirectory() as folder:
        path = pathlib.Path(folder) / "images.rec"
        write_records(path, steps * BATCH_SIZE)
        batches = mx.io.ImageRecordIter(
            path_imgrec=str(path),
            data_shape=(3, SIDE, SIDE),
            batch_size=BATCH_SIZE,
            preprocess_threads=1,
            verbose=False,
        )
        module = make_module(batches)
        alone, together = naive_figures(module, batches, steps)
        profiler = profile(module, batches)
        del batches  # it holds the file open, and Windows deletes no open file

    totals = profiler.totals()
    rows = {
        "plain timers, each call alone": alone,
        "plain timers, both in one loop": together,
        "batchload.Profiler": (totals["data"] / steps, totals["compute"] / steps),
    }
    print(f"{'milliseconds for each step':32}{'next':>10}{'forward_backward':>20}")
    for name, (data, compute) in rows.items():
        print(f"{name:32}{data * 1000:10.2f}{compute * 1000:20.2f}")
    print(f"\n{profiler.report()}")


if __name__ == "__main__":
    main()

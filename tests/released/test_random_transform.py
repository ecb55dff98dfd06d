"""Version 0.1.0 kept the wrappers themselves as the loader's dataset and batch sampler."""

import pickle

import numpy as np
from mxnet import gluon

from batchload.loader.random_transform import RandomTransformDataLoader


def test_a_pickle_with_a_wrapped_dataset_loads():
    loader = RandomTransformDataLoader([np.negative], gluon.data.SimpleDataset([1, 2]), 1, 2)
    loader._dataset, loader._batch_sampler = loader._dataset_to_load(), loader._batches_to_load()
    del loader._choices, loader._transform_fns, loader._interval, loader._dataset._parts
    (batch,) = pickle.loads(pickle.dumps(loader))
    assert batch.asnumpy().tolist() == [-1, -2]

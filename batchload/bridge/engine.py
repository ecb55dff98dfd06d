"""What profiling needs of MXNet: waiting for just the right operators, and its training loops."""

from __future__ import annotations

import dataclasses
import sys
from typing import Any, Callable, Mapping

from batchload.bridge import arrays
from batchload.common import nesting

_DEEPEST_FIELD = 7


def wait_for_batch(batch: Any) -> None:
    """Wait for the operators that make this batch, and not for those of the batches after it."""
    if "mxnet" in sys.modules:
        for array in filter(arrays.is_mxnet, nesting.leaves(batch, _batch_parts, _DEEPEST_FIELD)):
            arrays.wait(array)


def _batch_parts(batch: Any) -> Any:
    if isinstance(batch, (int, float, str)):  # the quickest answer for a long list of them
        return None
    if isinstance(batch, sys.modules["mxnet"].io.DataBatch):
        return batch.data, batch.label
    if dataclasses.is_dataclass(batch):
        return [getattr(batch, field.name, None) for field in dataclasses.fields(batch)]
    return batch.values() if isinstance(batch, Mapping) else nesting.items_of(batch)


def wait_for_compute(models: Any) -> None:
    """Wait for all operators, or only for those that read or write the arrays of `models`."""
    if "mxnet" not in sys.modules:
        return
    if models is None:
        arrays.wait_for_all()
    for array in arrays_of(models):
        arrays.wait_to_write(array)


def arrays_of(model: Any) -> list[Any]:
    """The arrays that a Block, Parameter, Module or collection of them has by now."""
    return list(filter(arrays.is_mxnet, nesting.leaves(model, _model_parts)))


def _model_parts(model: Any) -> Any:
    if model is None or arrays.is_mxnet(model):
        return None
    if isinstance(model, (list, tuple)):
        return model
    if isinstance(model, Mapping):
        return model.values()
    if (mxnet := sys.modules.get("mxnet")) is not None:
        if isinstance(model, mxnet.gluon.Block):
            return model.collect_params().values()
        if isinstance(model, mxnet.gluon.ParameterDict):
            return model.values()
        if isinstance(model, mxnet.gluon.Parameter):
            return model._data, model._grad
        if isinstance(model, mxnet.mod.Module):
            executors = model._exec_group.execs if model.binded else ()
            return [(each.outputs, each.grad_arrays, each.arg_arrays) for each in executors]
    raise TypeError(
        "wait_for must be a Block, a Parameter, a Module, an NDArray, or a list or dict of them, "
        f"not {type(model).__name__}"
    )


def join_validation(estimator: Any, handler: Any) -> Callable[[], None]:
    """Add `handler` to the estimator's validation runs, until the result is called.

    Those get none of the handlers that were given to `fit`.
    """
    name = "_prepare_default_validation_handlers"

    def with_handler(*args: Any, **kwargs: Any) -> list[Any]:
        return [*getattr(type(estimator), name)(estimator, *args, **kwargs), handler]

    setattr(estimator, name, with_handler)
    return lambda: vars(estimator).pop(name, None)

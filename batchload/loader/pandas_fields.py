"""pandas looks `values[i]` up by label, where a loader means the position."""

from __future__ import annotations

import sys
from typing import Any

from batchload.planning.layers import layers
from batchload.stock import gluon_data


def check(dataset: Any, has_own_sampler: bool) -> None:
    """Refuse a DataFrame, and a Series whose items would meet the wrong rows."""
    pandas = sys.modules.get("pandas")
    if pandas is None:
        return
    *_, (innermost, layer) = layers(dataset)
    fields = layer.fields if isinstance(layer, gluon_data.Zipped) else [innermost]
    for at, field in enumerate(fields):
        name = f"field {at} of the dataset" if len(fields) > 1 else "the dataset"
        if isinstance(field, pandas.DataFrame) and not (has_own_sampler and len(fields) == 1):
            if not set(range(len(field))) <= set(field.columns):
                raise TypeError(
                    f"{name} is a pandas DataFrame, whose [i] is a column and not a row; "
                    "pass frame.to_numpy()"
                )
        elif isinstance(field, pandas.Series) and field.index.dtype.kind in "iuf":
            positions = pandas.RangeIndex(len(field))
            # Fields that share one index stay together, in whatever order.
            agree = all(
                isinstance(f, pandas.Series) and f.index.equals(field.index) for f in fields
            )
            is_whole = has_own_sampler or field.index.sort_values().equals(positions)
            if not (field.index.equals(positions) or (agree and is_whole)):
                raise ValueError(
                    f"{name} is a pandas Series whose index is not 0, 1, 2 and so on. Its items "
                    "are looked up by that index and not by position, so they would be missed or "
                    "meet other rows; pass series.to_numpy()"
                )

"""The bar of ``progress=True``."""

from __future__ import annotations

import time
import warnings
from typing import Any, Iterator

from tqdm import TqdmWarning

from batchload.loader.stats import Stats, last_batch

with warnings.catch_warnings():
    # In a notebook without ipywidgets the bar is text, which is no cause for a warning.
    warnings.simplefilter("ignore", TqdmWarning)
    from tqdm.auto import tqdm

_REFRESH_SECONDS = 0.05


def with_bar(
    batches: Iterator[Any], stats: Stats, title: str, total: int | None, done: int
) -> Iterator[Any]:
    """Each epoch gets a bar of its own, so that training and validation count apart."""
    start, shown = time.perf_counter(), float("-inf")
    # Summed here, since `stats` may be reset, or count another iterator too.
    samples, waited = 0, 0.0

    def show_rates(now: float) -> None:
        seconds = max(now - start, waited, 1e-9)
        rates = f"{samples / seconds:,.0f} img/s, {waited / seconds:.0%} waiting"
        bar.set_postfix_str(rates, refresh=False)

    with tqdm(desc=title, total=total, initial=done, unit="batch") as bar:
        try:
            for batch in batches:
                count, _ = last_batch(stats)
                samples += count
                waited += stats.data_time
                if (now := time.perf_counter()) - shown > _REFRESH_SECONDS:
                    show_rates(shown := now)
                bar.update()
                yield batch
        finally:
            show_rates(time.perf_counter())

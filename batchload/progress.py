"""The bar of ``progress=True``."""

from __future__ import annotations

import time
from typing import Any, Iterator

from tqdm.auto import tqdm

from batchload.stats import Stats

_REFRESH_SECONDS = 0.1


def with_bar(
    batches: Iterator[Any], stats: Stats, title: str, total: int | None, done: int
) -> Iterator[Any]:
    """Each epoch gets a bar of its own, so that training and validation count apart."""
    start = shown = time.perf_counter()
    samples, waited = stats.samples, stats.total_data_time

    def show_rates(now: float) -> None:
        seconds = max(now - start, 1e-9)
        rate, share = (
            (stats.samples - samples) / seconds,
            (stats.total_data_time - waited) / seconds,
        )
        bar.set_postfix_str(f"{rate:,.0f} img/s, {share:.0%} waiting", refresh=False)

    with tqdm(desc=title, total=total, initial=done, unit="batch") as bar:
        try:
            for batch in batches:
                if (now := time.perf_counter()) - shown > _REFRESH_SECONDS:
                    show_rates(shown := now)
                bar.update()
                yield batch
        finally:
            show_rates(time.perf_counter())

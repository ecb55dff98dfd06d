"""Photos whose sizes are known and whose decoding is put off until a kernel wants the pixels.

By then the crop is drawn, so what lies outside it needs no decoding. And one buffer serves for
every photo of a thread, still in the processor's cache when the kernels read it.
"""

from __future__ import annotations

import contextlib
import functools
import math
from itertools import repeat
from typing import Any, Callable, NamedTuple, Sequence

import numpy as np

from batchload.bridge import arrays
from batchload.common.scratch import Scratch
from batchload.common.shapes import Pixels, Run, Size
from batchload.formats import batch_decoding
from batchload.formats.decoding import Encoded
from batchload.formats.seeking import SeekIndex
from batchload.fusion.chain import UINT8, Chain
from batchload.sources.cache import ImageCache, view_of
from batchload.sources.photo_reader import PhotoReader
from batchload.steps import trees
from batchload.steps.base import ExplainRow, Step
from batchload.steps.batch import Batch
from batchload.steps.columns import Column, Items
from batchload.steps.kernel_pass import run_program

# Photos are decoded many at a time, but few enough that their crops stay in the processor's cache.
_RUN_BYTES = 16 << 20

_scratch = Scratch()


class Decoder(NamedTuple):
    """What a source keeps between epochs, and the function that reports a damaged photo."""

    seek_index: SeekIndex
    cache: ImageCache | None
    fail: Callable[[Encoded, OSError], None]  # raises, or has the sample skipped


class Photos(Column):
    """Sample i is `images[i]`. Where that is None, `owner` has it at `addresses[i]`."""

    def __init__(
        self,
        images: Sequence[Encoded | None] | None,
        decoder: Decoder,
        shapes: np.ndarray,
        addresses: np.ndarray,
        owner: object = None,
    ) -> None:
        self.library = arrays.current_library()
        self._images, self._decoder = images, decoder
        self._shapes, self._addresses, self._owner = shapes, addresses, owner

    @classmethod
    def of(cls, sources: Sequence[Any], reader: PhotoReader) -> Photos:
        """For pixels, and for encoded images that the reader has found sound."""
        held: list[Any] = [
            it if type(it) is Encoded else np.ascontiguousarray(it) for it in sources
        ]
        images = [it if type(it) is Encoded else None for it in held]
        addresses = np.array([0 if image else it.ctypes.data for image, it in zip(images, held)])
        index = batch_decoding.NO_INDEX if reader.seek_index is None else reader.seek_index
        decoder = Decoder(index, reader.cache, _raise)
        shapes = np.array([it.shape for it in held], np.int32)
        return cls(images, decoder, shapes, addresses.astype(np.int64), held)

    def __len__(self) -> int:
        return len(self._shapes)

    def pixels(self) -> Pixels:
        shape = tuple(map(_common, self._shapes.T))
        load = self._load if self._images else None
        return Pixels(0, 1, self._addresses, shape, UINT8, (self._decoder, self._owner), load)

    def decoded(self) -> Column:
        pixels = self.pixels()
        return run_program(Chain(pixels.shape, UINT8).finish(), pixels, self.library)

    def undecoded(self) -> Column:
        """Those that the cache has room for are decoded now, since a worker cannot fill it."""
        cache, owner = self._decoder.cache, (self._decoder, self._owner)
        sources: list[Any] = []
        for image, address, shape in zip(
            self._images or repeat(None), self._addresses, self._shapes
        ):
            if image is None:
                sources.append(view_of(owner, address, shape))
                continue
            if cache is not None and cache.has_room(math.prod(image.shape)):
                with contextlib.suppress(OSError):  # it is raised again in the sample's turn
                    cache.keep(image.key, batch_decoding.decode_one(image))
            pixels = cache and cache.get(image.key)
            sources.append(image if pixels is None else pixels)
        return Items(sources, self.library)

    def samples(self) -> list[Any]:
        return self.decoded().samples()

    def stacked(self) -> np.ndarray:
        return self.decoded().stacked()

    def unstacked(self) -> list[np.ndarray]:
        return self.decoded().unstacked()

    def select(self, rows: Sequence[int]) -> Column:
        rows = list(rows)
        images = self._images and [self._images[row] for row in rows]
        return Photos(images, self._decoder, self._shapes[rows], self._addresses[rows], self._owner)

    def _load(self, regions: np.ndarray) -> list[Run]:
        """Cut the photos into runs, which are decoded one after the other into the same memory."""
        is_encoded = self._addresses == 0
        sizes = self._shapes.prod(axis=1, dtype=np.int64) * is_encoded
        runs, starts = np.divmod(sizes.cumsum() - sizes, _RUN_BYTES)
        edges = [0, *(np.flatnonzero(np.diff(runs)) + 1).tolist(), len(self)]
        (memory,) = _scratch.arrays(int((starts + sizes).max()))
        addresses = np.where(is_encoded, starts + memory.ctypes.data, self._addresses)
        decode = functools.partial(self._decode, regions, starts, memory)
        return [
            Run(start, addresses[start:end], functools.partial(decode, slice(start, end)))
            for start, end in zip(edges, edges[1:])
        ]

    def _decode(
        self, regions: np.ndarray, starts: np.ndarray, memory: np.ndarray, run: slice
    ) -> None:
        seek_index, cache, fail = self._decoder
        images, shapes = (self._images or ())[run], self._shapes[run]
        regions, starts = regions[run], starts[run]
        is_kept = np.zeros(len(images), bool)
        if cache is not None:
            is_kept[:] = cache.has_room(shapes.prod(axis=1, dtype=np.int64))
            regions = np.where(is_kept[:, None], batch_decoding.EVERYTHING, regions)
        is_done = batch_decoding.decode(images, shapes, regions, starts, memory, seek_index)
        for row in np.flatnonzero(is_kept | ~is_done).tolist():
            if (image := images[row]) is None:
                continue
            target: np.ndarray = np.ndarray(image.shape, UINT8, memory, starts[row])
            try:
                if not is_done[row]:
                    image.decode_into(target)
                if cache is not None and is_kept[row] and type(image.key) is int:
                    cache.keep(image.key, target)
            except OSError as error:
                fail(image, error)  # if it is to be skipped, the kernels still visit its row


class Decode(Step):
    """Decode the photos that no kernel has, before a step that cannot put it off."""

    label = "decode"

    def run(self, batch: Batch) -> None:
        batch.data = trees.map_columns(
            batch.data, lambda column: column.decoded() if isinstance(column, Photos) else column
        )

    def lines(self) -> list[ExplainRow]:
        return []


def _raise(image: Encoded, error: OSError) -> None:
    raise error


def _common(sizes: np.ndarray) -> Size:
    values = sizes.tolist()
    return values[0] if values.count(values[0]) == len(values) else sizes.astype(np.int64)

"""What batchload's image datasets have in common, as far as planning needs to know it."""

from __future__ import annotations

from typing import Any, Callable

from batchload.bridge import arrays
from batchload.common.errors import with_origin
from batchload.common.stored import stored
from batchload.formats.decoding import Decoding, Encoded
from batchload.sources.stores import Store


@stored
class PhotoDataset:
    _decoding: Decoding
    _transform: Callable[..., Any] | None

    def _store(self) -> Store:
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self._store())

    def __getitem__(self, index: int) -> Any:
        store = self._store()
        try:
            data, label = store.fetch(index)
            pixels = Encoded(data, self._decoding, index, store.origin).decode()
        except OSError as error:
            raise with_origin(error, store.origin(index)) from None
        image = arrays.copy_in(pixels, arrays.current_library())
        return (image, label) if self._transform is None else self._transform(image, label)


def opened(dataset: PhotoDataset) -> tuple[Store, Decoding, Callable[..., Any] | None]:
    return dataset._store(), dataset._decoding, dataset._transform

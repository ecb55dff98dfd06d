"""MXNet's NumPy mode, which a new thread or process does not inherit."""

from __future__ import annotations

from typing import NamedTuple


class Modes(NamedTuple):
    np_shape: bool
    np_array: bool

    @classmethod
    def current(cls) -> Modes:
        from mxnet import util

        return cls(bool(util.is_np_shape()), bool(util.is_np_array()))

    def adopt(self) -> None:
        """Make these the modes of the calling thread."""
        from mxnet import util

        if self != Modes.current():
            util.set_np(shape=self.np_shape, array=self.np_array)

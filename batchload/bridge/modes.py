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
            # `set_np` refuses one of the four pairs, which the scopes do allow.
            util._set_np_array(self.np_array)
            util.set_np_shape(self.np_shape)

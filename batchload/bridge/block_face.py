"""What a Gluon container asks of its children."""

from __future__ import annotations

from typing import Any, Callable


class BlockFace:
    """Lets an object without parameters be the child of a Block, with no import of MXNet."""

    def hybridize(self, active: bool = True, **options: Any) -> None:
        """Do nothing: there is no graph to build."""

    def initialize(self, *args: Any, **options: Any) -> None:
        """Do nothing: there are no parameters."""

    def cast(self, dtype: Any) -> None:
        """Do nothing: there are no parameters."""

    def collect_params(self, select: str | None = None) -> dict[str, Any]:
        return {}

    def _collect_params_with_prefix(self, *args: Any) -> dict[str, Any]:
        return {}

    def apply(self, visit: Callable[[Any], None]) -> BlockFace:
        """Skip the visit, which is meant for Blocks."""
        return self

"""Leave out what costs time in every batch, while the user's code makes no use of it."""

_BATCHES_WITHOUT_USE, _BATCHES_BETWEEN_TRIES = 4, 64


class Habit:
    """Whether recent batches made use of something. It may decide only speed, never a result."""

    def __init__(self) -> None:
        self._unused = 0  # batches in a row

    @property
    def is_worth_trying(self) -> bool:
        """Also true now and then without use, which shows whether the code has changed its ways."""
        return self._unused < _BATCHES_WITHOUT_USE or self._unused % _BATCHES_BETWEEN_TRIES == 0

    def note(self, was_used: bool) -> None:
        self._unused = 0 if was_used else self._unused + 1

"""Read a batch's boxes or keypoints, in whichever form its samples hold them."""

from __future__ import annotations

from typing import Hashable

import numpy as np

from batchload.common.errors import InputError, RowProblem, shape_text
from batchload.graph import operations as op
from batchload.graph.coordinates import PADDING
from batchload.graph.params import Param
from batchload.graph.types import Role
from batchload.steps import trees
from batchload.steps.batch import Batch
from batchload.steps.inputs import column_of
from batchload.steps.kernel_pass import BATCH, FIELDS
from batchload.steps.objects import FORMS, numbers_in
from batchload.steps.selection import ARGUMENTS

_LARGEST_FRACTION = 1.1  # a box that is worked out from its centre may end a little outside


class CoordinateReader:
    """Checks one field, and gives it in the form of `graph/coordinates.py`."""

    def __init__(self, role: Role, key: Hashable) -> None:
        self._role, self._name, self._key = role, ARGUMENTS[role], key
        self._are_boxes = role is Role.BOXES
        self._latest: tuple[int, ...] = ()  # the shape of a row, for a batch of only `[]`
        self._has_seen_pixels = False

    def __call__(self, fields: dict[Hashable, trees.Tree], batch: Batch) -> np.ndarray:
        column = column_of(fields[self._key], self._key, f"{self._name}=")
        rows = self._padded(numbers_in(column, self._role), batch)
        # Padding from an earlier step, or from a batchify_fn.
        if rows.shape[-1] > 3:
            rows[(rows[..., :-1][..., :4] == PADDING).all(-1), -1] = PADDING
        self._require_pixels(rows)
        self._require_valid(rows, batch)
        return rows

    def _fits(self, shape: tuple[int, ...]) -> bool:
        if self._are_boxes:
            return len(shape) == 2 and shape[1] >= 4
        return len(shape) in (2, 3) and shape[-1] in (2, 3)

    def _padded(self, samples: list[np.ndarray], batch: Batch) -> np.ndarray:
        fitting = [sample for sample in samples if self._fits(sample.shape)]
        forms = [sample.shape[1:] for sample in [s for s in fitting if s.size] or fitting]
        known = batch.settled.get(self._key)  # a source may know the number of columns
        usual = (
            known.shape[1:]
            if known and known.role is self._role
            else (5 if self._are_boxes else 3,)
        )
        self._latest = form = max(forms, key=forms.count, default=self._latest or usual)
        most = max([1, *map(len, fitting)])
        rows = np.full((len(samples), most, *form[:-1], form[-1] + 1), PADDING, np.float64)
        for row, sample in enumerate(samples):
            if sample.shape[1:] == form:
                own = rows[row, : len(sample)]
                own[..., :-1], own[..., -1] = sample, 1
            elif sample.size:
                alike = f"{shape_text(form)} columns like the others"
                need = alike if self._fits(sample.shape) else FORMS[self._role]
                self._refuse(batch, row, f"are {shape_text(sample.shape)}, but need {need}")
        return rows

    def _require_pixels(self, rows: np.ndarray) -> None:
        """Refuse fractions of the image. That is no fault of one sample, so none is skipped."""
        places = rows[..., : 4 if self._are_boxes else 2]
        if not self._are_boxes and rows.shape[-1] > 3:  # an invisible point may lie anywhere
            places = np.where(rows[..., 2:3] == 0, 0, places)
        places = places.reshape(len(rows), -1)
        is_tiny = places.max(axis=1) <= _LARGEST_FRACTION
        self._has_seen_pixels |= not is_tiny.all()
        if not is_tiny.any():
            return
        is_fraction = is_tiny & (places != places.round()).any(axis=1)  # 0, 0, 1, 1 is a pixel
        if self._has_seen_pixels:  # so this may be a real point, or a box cut off at the corner
            is_fraction &= self._are_boxes and (rows[..., :2] > 0).all(axis=2).any(axis=1)
        for row in np.flatnonzero(is_fraction)[:1].tolist():
            text = f"has {self._name} that all lie within 0..1, like fractions of the image"
            fix = f"{self._name}= takes pixels, so multiply them by the width and the height"
            raise RowProblem(row, f"{text}; {fix}", InputError)

    def _require_valid(self, rows: np.ndarray, batch: Batch) -> None:
        faults = {"is not finite; leave it out, or replace NaN": ~np.isfinite(rows).all(-1)}
        if self._are_boxes:
            text = "has reversed corners; give xmin, ymin, xmax, ymax, and not width and height"
            faults[text] = (rows[..., 2:4] < rows[..., :2]).any(-1)
        for text, is_faulty in faults.items():
            for at in np.argwhere(is_faulty).tolist():
                values = ", ".join(f"{value:g}" for value in rows[tuple(at)][:-1])
                self._refuse(batch, at[0], f"have a row [{values}] that {text}")
            rows[is_faulty] = PADDING

    def _refuse(self, batch: Batch, row: int, text: str) -> None:
        batch.fail(row, InputError(f"the {self._name} {text}"), "transform_batch")


def unmoved(role: Role, key: Hashable) -> op.Annotate:
    """The boxes or keypoints of an input field, as they are read."""
    example = np.full((1, 1, 5 if role is Role.BOXES else 3), PADDING, np.float64)
    given = Param(example, CoordinateReader(role, key), (FIELDS, BATCH))
    return op.Annotate(role, key, given, given, min_visibility=0)

"""Transforms that are made of other transforms."""

from __future__ import annotations

import functools
import itertools
import textwrap
from typing import Any, Callable, Iterable, Iterator, Sequence

import numpy as np

from batchload.common.arguments import Arguments
from batchload.common.errors import InputError
from batchload.common.stored import stored
from batchload.graph.builder import Builder
from batchload.sampling.draws import Draws, branch
from batchload.steps.assembly import assemble, is_fusable, runs_as_defined
from batchload.steps.attached import Attached
from batchload.steps.base import ExplainRow, Step
from batchload.steps.direct import apply_directly
from batchload.steps.guards import Guards
from batchload.steps.nested import SubsetStep
from batchload.transforms.base import BuiltIn, Transform
from batchload.transforms.mixing import Mixer

Member = Callable[..., Any]


@stored
class Compose(Transform):
    """Apply transforms one after the other. Neighbouring built-in ones run as one fused pass.

    Parameters
    ----------
    transforms : list of callable
        batchload's transforms, Blocks or functions. The last two receive what the `Compose`
        receives: batches under ``transform_batch``, single samples under ``transform_first``.

    Examples
    --------
    >>> from batchload import transforms as T
    >>> Compose([T.RandomCrop(32, pad=4), T.ToTensor()])(np.zeros((8, 32, 32, 3), np.uint8)).shape
    (8, 3, 32, 32)
    """

    def __init__(self, transforms: Iterable[Member]) -> None:
        Arguments(self).require(
            isinstance(transforms, Iterable), "transforms", transforms, "a list"
        )
        self._transforms: list[Member] = []
        # Gluon's Compose leaves a None at the end of any list that it was given.
        self.add(*(member for member in transforms if member is not None))

    def add(self, *transforms: Member) -> None:
        """Append transforms."""
        for member in transforms:
            _require_callable(self, member)
        self._transforms.extend(transforms)

    def __len__(self) -> int:
        return len(self._transforms)

    def __getitem__(self, key: int | slice) -> Any:
        return Compose(self._transforms[key]) if isinstance(key, slice) else self._transforms[key]

    def __iter__(self) -> Iterator[Member]:
        return iter(self._transforms)

    def forward(self, images: Any, labels: Any = None) -> Any:
        """Transform one image or a batch. Given labels too, return both, as `MixUp` needs."""
        for is_batchable, group in itertools.groupby(_flattened(self), _is_plain):
            if is_batchable:
                images = apply_directly(list(group), images)
                continue
            for member in group:
                if isinstance(member, Mixer):
                    images, labels = member(images, labels)
                else:
                    images = member(images)
        return images if labels is None else (images, labels)

    def _require_no_clip(self, sample: Any) -> None:
        """Ask the members up to the first that is not built in, which may change the axes."""
        for member in _flattened(self) if getattr(sample, "ndim", 0) == 4 else ():
            if not isinstance(member, BuiltIn):
                break
            member._require_no_clip(sample)

    def _watch_settings(self, guards: Guards) -> list[Member]:
        return guards.items(guards.attribute(self, "_transforms"))

    def _held(self) -> Iterable[Member]:
        return self._transforms

    def __repr__(self) -> str:
        members = "".join(f"{member!r},\n" for member in self._transforms)
        return f"{type(self).__name__}([\n{textwrap.indent(members, '    ')}])"


class Branching(BuiltIn):
    """Gives each sample one of its options, which are what `_held` returns, or none of them."""

    p: Any
    transforms: Any
    _always_chooses: bool

    def forward(self, images: Any) -> Any:
        """Transform one image, or a batch if there are four axes."""
        if getattr(images, "ndim", 0) == 4 or self._joins_neighbours:
            return super().forward(images)
        # A Block or a function expects the single image that the caller gave, not a batch of one.
        option = self._chosen(np.random.random())
        return images if option < 0 else list(self._held())[option](images)

    def _chosen(self, uniform: Any) -> Any:
        """The number of the option for each draw from [0, 1), or -1 for none."""
        raise NotImplementedError

    def _draw(self, rng: Draws) -> np.ndarray:
        return self._chosen(rng.random())

    def _converted(self, convert: Callable[[Member], list[Member]]) -> Branching:
        """The same, with what `convert` makes of each option."""
        raise NotImplementedError

    def _draws(self) -> bool:
        return True

    def _option(self, transforms: Any) -> Member:
        option = Compose(transforms) if isinstance(transforms, (list, tuple)) else transforms
        _require_callable(self, option)
        if any(isinstance(member, Mixer) for member in flatten(option)):
            name = type(self).__name__
            raise ValueError(f"{name} cannot hold MixUp or CutMix; set their own p instead")
        return option

    def _numbered(self) -> list[list[tuple[int, Any]]]:
        """The members of each option, with the numbers of their streams."""
        numbers = itertools.count()
        return [[(next(numbers), member) for member in flatten(each)] for each in self._held()]

    def _members(self) -> list[Any]:
        return [member for option in self._held() for member in flatten(option)]

    @property
    def _joins_neighbours(self) -> bool:  # type: ignore[override]
        return all(map(is_fusable, self._members()))

    def _emit_operations(self, image: Builder) -> None:
        options = [functools.partial(self._emit_option, image, each) for each in self._numbered()]
        image.one_of(image.draw(self._draw), options, is_complete=self._always_chooses)

    def _emit_option(self, image: Builder, members: list[tuple[int, Any]]) -> None:
        before = image.type
        for number, member in members:
            with image.member(member, number):
                member._emit_operations(image)
        forms = [(it.dtype, len(it.shape), it.likely_layout) for it in (before, image.type)]
        if forms[0] != forms[1]:
            raise self._mismatch()

    def _explain_row(self) -> ExplainRow:
        row = super()._explain_row()
        for member in self._members():
            inner = member._explain_row()
            row = row.noting(inner.note)._replace(is_batched=row.is_batched and inner.is_batched)
        return row

    def _watch_settings(self, guards: Guards) -> list[Member]:
        guards.attribute(self, "p")
        guards.attribute(self, "transforms")
        return list(self._held())

    def _step_of_its_own(self, attached: Attached) -> Step | None:
        if self._joins_neighbours:
            return None
        chains = [
            assemble(
                attached._replace(transform=member, stream=branch(attached.stream, number))
                for number, member in members
            )
            for members in self._numbered()
        ]
        return SubsetStep(attached, chains, self._draw, self._mismatch)

    def _mismatch(self) -> InputError:
        return InputError(
            f"{self!r} would give only some samples a new dtype or layout; "
            "move Cast and ToTensor out of it"
        )


class RandomApply(Branching):
    """Apply a transform to each sample with probability `p`.

    Parameters
    ----------
    transforms : callable or list of callable
        What to apply. It must keep the dtype and the layout.
    p : float
        The probability.

    Examples
    --------
    >>> from batchload import transforms as T
    >>> RandomApply(T.RandomColorJitter(0.4, 0.4), p=0.8)(np.zeros((8, 32, 32, 3), np.uint8)).shape
    (8, 32, 32, 3)
    """

    _always_chooses = False

    def __init__(
        self, transforms: Member | list[Member] | tuple[Member, ...], p: float = 0.5
    ) -> None:
        self.transforms = self._option(transforms)
        self.p = Arguments(self).probability("p", p)

    def _held(self) -> Iterable[Member]:
        return (self.transforms,)

    def _chosen(self, uniform: Any) -> Any:
        return np.where(uniform < self.p, 0, -1)

    def _converted(self, convert: Callable[[Member], list[Member]]) -> RandomApply:
        return RandomApply(convert(self.transforms), self.p)


class RandomChoice(Branching):
    """Apply one of several transforms to each sample.

    Parameters
    ----------
    transforms : list
        For each choice a transform, or a list of them. They must keep the dtype and the layout.
    p : sequence of float, optional
        A weight for each choice. By default all are equally likely.

    Examples
    --------
    >>> from batchload import transforms as T
    >>> crops = RandomChoice([T.CenterCrop(24), T.RandomResizedCrop(24)], p=(1, 3))
    >>> crops(np.zeros((8, 32, 32, 3), np.uint8)).shape
    (8, 24, 24, 3)
    """

    _always_chooses = True

    def __init__(self, transforms: Sequence[Any], p: Sequence[float] | None = None) -> None:
        check = Arguments(self)
        is_list = isinstance(transforms, (list, tuple)) and transforms
        check.require(is_list, "transforms", transforms, "a list with one for each choice")
        self.transforms = tuple(map(self._option, transforms))
        self.p = None if p is None else check.numbers("p", p)
        holds = p is None or (np.shape(self.p) == (len(transforms),) and min(p) >= 0 and max(p) > 0)
        check.require(holds, "p", p, f"{len(transforms)} weights, one for each choice")

    def _held(self) -> Iterable[Member]:
        return self.transforms

    def _chosen(self, uniform: Any) -> Any:
        ends = np.cumsum(self.p or [1] * len(self.transforms))
        return np.searchsorted(ends / ends[-1], uniform, side="right")

    def _converted(self, convert: Callable[[Member], list[Member]]) -> RandomChoice:
        return RandomChoice([convert(option) for option in self.transforms], self.p)


def flatten(function: Member) -> list[Member]:
    """The members of a `Compose`, however deeply nested; anything else by itself."""
    if isinstance(function, Compose) and runs_as_defined(function):
        return _flattened(function)
    return [function]


def _flattened(compose: Compose) -> list[Member]:
    rest: list[Member] = []
    for part in reversed([part for member in compose for part in flatten(member)]):
        rest = part._with_later_members(rest) if isinstance(part, Transform) else [part, *rest]
    return rest


def members_of(transforms: Iterable[Member]) -> Iterator[Member]:
    """The transforms, and all that those hold."""
    for transform in transforms:
        yield transform
        if isinstance(transform, Transform):
            yield from members_of(transform._held())


def is_users_own(member: Member) -> bool:
    """Whether it is a `Transform` of the user's, which takes batches by its very definition."""
    return runs_as_defined(member) and not isinstance(member, (BuiltIn, Compose))


def is_per_sample_safe(member: Any) -> bool:
    """Whether it gives a sample the same in a batch as it does alone."""
    return _is_plain(member) or (runs_as_defined(member) and member._is_per_sample_safe)


def _is_plain(member: Member) -> bool:
    return is_fusable(member) or is_users_own(member)


def _require_callable(owner: Transform, member: Any) -> None:
    if isinstance(member, type) or not callable(member):
        hint = f"; did you mean {member.__name__}()?" if isinstance(member, type) else ""
        raise TypeError(f"{type(owner).__name__} takes transforms, not {member!r}{hint}")

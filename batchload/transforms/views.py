"""Apply transforms several times to one image, or once to several frames."""

from __future__ import annotations

from typing import Any, Callable, Iterable, Sequence

from batchload.common.arguments import Arguments
from batchload.sampling.draws import branch
from batchload.steps.assembly import assemble
from batchload.steps.attached import Attached
from batchload.steps.base import Step
from batchload.steps.guards import Guards
from batchload.steps.nested import ClipStep, ViewsStep
from batchload.transforms.base import BuiltIn
from batchload.transforms.compose import Compose, Member, flatten, is_per_sample_safe, members_of
from batchload.transforms.mixing import Mixer


class Nesting(BuiltIn):
    """Holds chains of transforms, which run as steps of their own."""

    _joins_neighbours = False
    _chains: list[Any]

    @property
    def _is_per_sample_safe(self) -> bool:  # type: ignore[override]
        return all(is_per_sample_safe(part) for each in self._chains for part in flatten(each))

    def _require_no_clip(self, sample: Any) -> None:
        for chain in self._chains if isinstance(self, Views) else ():
            Compose([chain])._require_no_clip(sample)

    def _converted(self, convert: Callable[[Member], list[Member]]) -> Nesting:
        """The same, with what `convert` makes of each chain."""
        raise NotImplementedError

    def _watch_settings(self, guards: Guards) -> list[Member]:
        return self._chains

    def _held(self) -> Iterable[Member]:
        return self._chains

    def _chain(self, transform: Any) -> Member:
        members = flatten(
            Compose(transform if isinstance(transform, (list, tuple)) else [transform])
        )
        for member in members_of(members):
            for cls, reason in {Mixer: "mixes samples", Views: "adds fields"}.items():
                if isinstance(member, cls):
                    own, its = type(self).__name__, type(member).__name__
                    raise ValueError(f"{own} cannot hold {its}, which {reason}")
        return members[0] if len(members) == 1 else Compose(members)

    def _steps(self, attached: Attached) -> list[list[Step]]:
        return [
            assemble(
                attached._replace(transform=member, stream=branch(branch(attached.stream, at), n))
                for n, member in enumerate(flatten(chain))
            )
            for at, chain in enumerate(self._chains)
        ]


class Views(Nesting):
    """Make several views of each image, each with draws of its own. A photo is decoded once.

    Under ``transform_batch``, one field becomes a field for each view, in its place; so does each
    field that follows it, such as boxes. What follows in a `Compose` is applied to every view.

    Parameters
    ----------
    transforms : list
        For each view a transform, or a list of them. One may be given twice.

    Examples
    --------
    >>> import numpy as np
    >>> from batchload import transforms as T
    >>> views = Views([T.RandomResizedCrop(32), T.RandomResizedCrop(16)])
    >>> [view.shape for view in views(np.zeros((8, 32, 32, 3), np.uint8))]
    [(8, 32, 32, 3), (8, 16, 16, 3)]
    """

    def __init__(self, transforms: Sequence[Any]) -> None:
        holds = isinstance(transforms, (list, tuple)) and transforms
        Arguments(self).require(holds, "transforms", transforms, "a list with one for each view")
        self._transforms = self._chains = [self._chain(view) for view in transforms]
        self._extended: tuple[list[Member], Views] | None = None

    def forward(self, images: Any) -> Any:
        """Return a tuple with each view of one image, or of a batch."""
        return tuple(view(images) for view in self._chains)

    def _converted(self, convert: Callable[[Member], list[Member]]) -> Views:
        return Views([convert(view) for view in self._chains])

    def _with_later_members(self, rest: list[Member]) -> list[Member]:
        # The same object each time, since plans know their transforms by identity.
        if rest and (self._extended is None or self._extended[0] != rest):
            self._extended = rest, self._converted(lambda view: [view, *rest])
        return [self._extended[1] if rest and self._extended else self]

    def _step_of_its_own(self, attached: Attached) -> Step:
        return ViewsStep(attached, self._steps(attached), f"Views, {len(self._chains)} of each")


class Clip(Nesting):
    """Apply a transform to (T, H, W, C) clips, with one draw for all frames of a clip.

    With `ToTensor` inside, a clip comes out as (T, C, H, W). The fields that follow the image have
    an entry for each frame too, and frames may differ in their number of boxes.

    Parameters
    ----------
    transform : callable or list of callable
        What to do to each frame. A function among them gets the frames as a batch of images.

    Examples
    --------
    >>> import numpy as np
    >>> from batchload import transforms as T
    >>> Clip([T.RandomCrop(24), T.ToTensor()])(np.zeros((16, 32, 32, 3), np.uint8)).shape
    (16, 3, 24, 24)
    """

    _ndim_of_batches = 5

    def __init__(self, transform: Any) -> None:
        self._transform = self._chain(transform)
        self._chains = [self._transform]

    def _converted(self, convert: Callable[[Member], list[Member]]) -> Clip:
        return Clip(convert(self._transform))

    def _step_of_its_own(self, attached: Attached) -> Step:
        return ClipStep(attached, self._steps(attached), "Clip")

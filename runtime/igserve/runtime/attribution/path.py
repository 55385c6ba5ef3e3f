"""The straight line from a window's baseline to the window, in the space of `embed`'s outputs."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from igserve.runtime.arrays import Floats
from igserve.runtime.bundle.manifest import SpecialTokens
from igserve.runtime.errors import UnsupportedError
from igserve.runtime.inputs.window import Window
from igserve.v1 import explainer_pb2 as pb

# The channels of slopes and scores. A page has both. Its m is the embedding of its real tokens with the padding XPath.
TOTAL = 0  # along x - b
STRUCTURE = 1  # along x - m


@dataclass(frozen=True, eq=False)
class IntegrationPath:
    baseline: Window  # b
    window: Window  # x
    target: Floats  # (labels,); F is this times the logits
    share: float  # the window's weight in the whole input


@dataclass(frozen=True, eq=False)
class Points:
    """Where to evaluate a path: at b + alpha (x - b), for each alpha."""

    path: IntegrationPath
    alphas: Floats

    @property
    def window(self) -> Window:
        return self.path.window


class Sample(NamedTuple):
    """A path at one point."""

    value: float  # F
    slopes: Floats  # (channels, length): each token's gradient of F, along a direction. TOTAL's sum to dF/dalpha.
    rounded_slopes: Floats | None = None  # from a probe: the same, as mixed precision gives them


def baseline_of(window: Window, baseline: pb.Baseline, special: SpecialTokens) -> Window:
    if baseline == pb.BASELINE_ZERO:
        return replace(window, zeroed=True)
    token = special.pad if baseline == pb.BASELINE_PAD else special.mask
    if token is None:
        raise UnsupportedError("this model has no mask token: choose the pad or the zero baseline")
    return window.filled_with(token).without_structure()

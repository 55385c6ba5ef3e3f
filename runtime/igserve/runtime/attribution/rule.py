"""What every rule offers. A rule only chooses points and sums samples; others compute them."""

from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from igserve.runtime.arrays import Floats
from igserve.v1 import explainer_pb2 as pb

Places = TypeVar("Places")  # `Points` or `Intervals`: a window, and `alphas` with an entry for each row


class Round(NamedTuple, Generic[Places]):
    """Places on paths that can be computed together."""

    points: Sequence[Places]
    precision: pb.Precision
    is_probe: bool = False  # in float32, with a second backward pass in mixed precision


class Integral(NamedTuple):
    scores: Floats  # (channels, positions): of all windows end to end, each weighted by its share
    precision: pb.Precision
    error_estimate: float | None = None  # None: the rule has no estimate, and `converged` means nothing
    converged: bool = False


class Rule(Protocol[Places]):
    def next_round(self) -> Round[Places] | None:
        """None when the rule has finished."""

    def record(self, points: Places, samples: Sequence[Any], precision: pb.Precision) -> None:
        """If the round was cut short, there are samples for only the first points."""

    def has_answer(self) -> bool: ...

    def integral(self) -> Integral:
        """The best answer so far."""

    def expected_evaluations(self) -> int:
        """In all, by the time it finishes."""

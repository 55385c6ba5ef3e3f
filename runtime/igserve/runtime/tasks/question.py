"""What one explanation is of: a weighted sum, over windows, of a mix of their logits."""

from collections.abc import Callable
from typing import NamedTuple

from igserve.runtime.arrays import Floats
from igserve.runtime.attribution.target import Target
from igserve.runtime.inputs.reading import Reading
from igserve.runtime.inputs.window import Window
from igserve.v1 import explainer_pb2 as pb


class Question(NamedTuple):
    reading: Reading  # whose units get the scores
    windows: list[Window]  # the content tokens of each are what its baseline replaces
    shares: Floats  # of the windows; one that is set against the target has a negative share
    target: Target  # among the model's own outputs
    conclude: Callable[[list[Floats]], tuple[pb.Prediction, str]]  # the windows' logits to these, and the target's name
    to_reading: Callable[[Floats], Floats] = lambda scores: scores  # from the windows' positions to the reading's
    span: int | None = None  # that is explained, among the prediction's

"""What a sentence-transformers model does after its encoder: from a text's hidden states to its one vector."""

from collections.abc import Callable

import numpy as np
from safetensors.numpy import load

from igserve.runtime.arrays import Floats
from igserve.runtime.bundle.files import SENTENCE_WEIGHTS, ReadFile
from igserve.runtime.bundle.manifest import SentenceSteps

POOLINGS: dict[str, Callable[[Floats], Floats]] = {
    "cls": lambda states: states[0],
    "max": lambda states: states.max(0),
    "mean": lambda states: states.mean(0),
    "mean_sqrt_len_tokens": lambda states: states.sum(0) / len(states) ** 0.5,
    "weightedmean": lambda states: np.average(states, 0, np.arange(1, len(states) + 1)),
    "lasttoken": lambda states: states[-1],
}
FUNCTIONS: dict[str, Callable[[Floats], Floats]] = {
    "identity": lambda vector: vector,
    "tanh": np.tanh,
    "relu": lambda vector: vector.clip(0),
    "normalize": lambda vector: vector / max(float(np.linalg.norm(vector)), 1e-12),
}
LINEAR = "linear"


class SentenceHead:
    def __init__(self, steps: SentenceSteps, read: ReadFile) -> None:
        self._steps = steps
        self._weights = load(read(SENTENCE_WEIGHTS)) if LINEAR in steps.after_pooling else {}

    def __call__(self, states: Floats) -> Floats:
        vector = np.concatenate([POOLINGS[name](states) for name in self._steps.poolings])
        for place, name in enumerate(self._steps.after_pooling):
            if name == LINEAR:  # einsum starts no threads, which would slow the device's
                vector = np.einsum("oi,i->o", self._weights[f"{place}.weight"], vector)
                vector += self._weights.get(f"{place}.bias", 0)
            else:
                vector = FUNCTIONS[name](vector)
        return vector.astype(np.float32)

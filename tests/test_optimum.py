"""A text model's bundle as a folder for Optimum."""

import numpy as np
import onnxruntime
import pytest

from benchmarks.optimum_peer import running_optimum
from igserve.client import Pair

TEXT_FAMILIES = "bert", "roberta", "xlm-roberta", "distilbert"
PAIRS = [("the dog runs in a field", "a man sleeps"), ("a crowd of people is on the road, and a car", "the car is in")]


def expected_logits(peer):
    return [peer.logits(peer.windows(Pair(*pair))) for pair in PAIRS]


@pytest.mark.parametrize("family", TEXT_FAMILIES)
def test_the_whole_graph_gives_the_logits_of_transformers(bundles, peers, family):
    session = onnxruntime.InferenceSession(bundles[family] / "model.onnx")
    inputs = peers[family].tokenizer(*map(list, zip(*PAIRS, strict=True)), padding=True, return_tensors="np")
    (logits,) = session.run(None, {each.name: inputs[each.name] for each in session.get_inputs()})
    np.testing.assert_allclose(logits, expected_logits(peers[family]), atol=1e-4)


@pytest.mark.optimum
def test_optimum_loads_each_bundle_and_gives_the_same_logits(bundles, peers):
    with running_optimum() as optimum:
        for family in TEXT_FAMILIES:
            logits = optimum("run", bundles[family], "logits", PAIRS, len(PAIRS))
            np.testing.assert_allclose(logits, expected_logits(peers[family]), atol=1e-4, err_msg=family)

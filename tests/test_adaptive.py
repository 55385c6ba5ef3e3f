"""The adaptive rule, on integrands whose integrals have a closed form, and then through the server."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from captum.attr import IntegratedGradients

from benchmarks.peers import relative_error
from igserve.client import Page
from igserve.runtime.attribution.adaptive import NARROW, WIDE, AdaptiveRule
from igserve.runtime.attribution.path import TOTAL, IntegrationPath, Sample
from igserve.runtime.models.precision import is_faster_in_bfloat16
from igserve.v1 import explainer_pb2 as pb
from tests.examples import PAGE, PAIR, example_for, token_scores


class Steps:
    """F is a sum of tanh steps, each shared among the tokens in its own way."""

    def __init__(self, seed, sharpness=40.0, rounding=0.0, size=1.0):
        draw = np.random.default_rng(seed)
        self.centres, self.sharpness = draw.uniform(0.2, 0.8, 4), sharpness * draw.uniform(0.2, 1, 4)
        # Each step moves F. One whose tokens cancel exactly can hide between two points, from any rule.
        self.heights = size * draw.normal(0.7, 1, (4, 20))
        self.bias = 1 + rounding * draw.normal(size=20)  # the same at every point, so more points do not remove it
        self.scores = (self.rises(1) - self.rises(0)) @ self.heights
        self.alphas = []

    def rises(self, alpha):
        return np.tanh(self.sharpness * (alpha - self.centres))

    def sample(self, alpha, round_):
        self.alphas.append(alpha)
        rises = self.rises(alpha)
        value, slopes = rises @ self.heights.sum(1), ((1 - rises**2) * self.sharpness @ self.heights)[None]
        if round_.is_probe:
            return Sample(value, slopes, slopes * self.bias)
        return Sample(value, slopes * self.bias if round_.precision == pb.PRECISION_MIXED else slopes)


def integrate(*windows, tolerance=0.02, max_steps=256, pace=NARROW, mixed=False):
    """The integral, its true error, and the number of rounds."""
    paths = [IntegrationPath(SimpleNamespace(zeroed=False), window, None, 1 / len(windows)) for window in windows]
    rule, rounds = AdaptiveRule(paths, tolerance, max_steps, pace, mixed), 0
    while round_ := rule.next_round():
        rounds += 1
        for points in round_.points:
            rule.record(points, [points.path.window.sample(a, round_) for a in points.alphas], round_.precision)
    integral, exact = rule.integral(), np.concatenate([window.scores for window in windows]) / len(windows)
    return integral, relative_error(integral.scores[TOTAL], exact) if exact.any() else 0, rounds


@pytest.mark.parametrize("tolerance", [0.02, 0.001])
@pytest.mark.parametrize("sharpness", [5, 40, 1000])
def test_the_true_error_is_within_the_tolerance_and_no_point_is_computed_twice(sharpness, tolerance):
    for seed in range(20):
        integral, error, _ = integrate(steps := Steps(seed, sharpness), tolerance=tolerance)
        assert integral.converged
        assert max(error, integral.error_estimate) <= tolerance
        assert len(set(steps.alphas)) == len(steps.alphas)


def test_a_page_spends_its_evaluations_where_its_error_is():
    smooth, faint, sharp = Steps(0, sharpness=2), Steps(1, sharpness=300, size=1e-3), Steps(1, sharpness=300)
    _, error, _ = integrate(smooth, faint, sharp)
    assert error <= 0.02
    assert len(smooth.alphas) == len(faint.alphas) == NARROW.first_points < len(sharp.alphas) - 10


def test_a_gpu_takes_fewer_rounds():
    narrow, wide = ([integrate(Steps(seed), pace=pace) for seed in range(10)] for pace in (NARROW, WIDE))
    assert sum(rounds for *_, rounds in wide) < sum(rounds for *_, rounds in narrow) / 1.5
    assert max(error for _, error, _ in wide) <= 0.02


@pytest.mark.parametrize("max_steps", [5, 17, 20])
def test_max_steps_is_kept_and_the_answer_says_so(max_steps):
    integral, _, _ = integrate(steps := Steps(0, sharpness=1000), max_steps=max_steps, mixed=True)
    assert (len(steps.alphas), integral.converged) == (max_steps, False)
    assert integral.error_estimate > 0.02


def test_slight_rounding_is_kept_and_costs_no_repeated_point():
    integral, error, _ = integrate(steps := Steps(0, rounding=0.002), mixed=True)
    assert (integral.precision, integral.converged) == (pb.PRECISION_MIXED, True)
    assert error <= 0.02
    assert len(set(steps.alphas)) == len(steps.alphas)


@pytest.mark.parametrize("sharpness", [2, 40])
def test_rounding_beyond_the_tolerance_is_found_and_removed(sharpness):
    for seed in range(10):
        integral, error, _ = integrate(Steps(seed, sharpness, rounding=0.07), mixed=True)
        assert integral.converged
        assert error <= 0.02


def test_rounding_counts_as_error_when_there_is_no_room_to_remove_it():
    integral, error, _ = integrate(Steps(0, sharpness=2, rounding=0.07), mixed=True, max_steps=18)
    assert not integral.converged
    assert integral.error_estimate > error / 2 > 0.02


def test_a_constant_model_has_zero_scores_and_no_error():
    integral, _, _ = integrate(Steps(0, size=0), mixed=True)
    assert (integral.converged, integral.error_estimate, integral.scores.any()) == (True, 0, False)


@pytest.mark.parametrize("baseline", ["mask", "pad", "zero"])
@pytest.mark.parametrize("family", ["bert", "distilbert", "markuplm"])
def test_the_default_answer_is_within_its_tolerance_of_a_dense_captum(client, peers, family, baseline):
    item, peer = example_for(family), peers[family]
    e = client.explain(item, model=family, baseline=baseline, target="red", levels=["token"])
    dense = peer.captum(peer.windows(item), 0, baseline, steps=600, internal_batch_size=100)
    assert (e.rule, e.tolerance, e.converged) == ("adaptive", 0.02, True)
    assert max(relative_error(token_scores(e), dense), e.error_estimate) <= 0.02
    assert e.evaluations < 100


def test_a_tight_tolerance_is_met_in_float32_across_windows(client):
    e = client.explain(PAGE, model="visible", tolerance=5e-4, levels=["token"])
    dense = client.explain(PAGE, model="visible", steps=500, levels=["token"])
    assert (e.converged, e.precision) == (True, "float32")
    assert relative_error(token_scores(e), token_scores(dense)) < 5e-4
    assert (dense.error_estimate, dense.converged, dense.tolerance) == (None, None, None)


def test_auto_precision_uses_half_only_where_it_is_faster_and_never_for_predictions(client):
    auto, exact = client.explain(PAIR, model="bert"), client.explain(PAIR, model="bert", precision="float32")
    assert auto.precision == ("mixed" if is_faster_in_bfloat16(torch.device("cpu")) else "float32")
    assert (exact.precision, exact.prediction) == ("float32", auto.prediction)


@pytest.mark.parametrize("options", [{"steps": 50}, {"tolerance": 0.002}])
def test_structure_is_the_integrated_gradient_times_what_the_xpath_adds(client, peers, options):
    peer = peers["markuplm"]
    (window,) = peer.windows(PAGE)
    x, b = peer.ends(window, "mask")
    m = peer.embeddings(input_ids=window["input_ids"])
    gradient = IntegratedGradients(peer.encode, multiply_by_inputs=False).attribute(x, b, 0)
    e = client.explain(PAGE, model="markuplm", target="red", levels=["token", "node"], **options)
    owners = [-1 if token.node is None else token.node for token in e.tokens]
    for name, direction in ("structure_score", x - m), ("text_score", m - b):
        expected = np.bincount(np.add(owners, 1), (gradient * direction)[0].sum(1).detach())[1:]
        assert relative_error([getattr(node, name) for node in e.nodes], expected) < 0.005


def test_a_page_of_one_token_converges(client):
    assert client.explain(Page("<p>a</p>"), model="markuplm").converged

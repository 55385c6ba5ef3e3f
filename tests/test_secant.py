"""The secant rule through a server, against Captum, Predict and the sum that its scores must have."""

import re

import numpy as np
import pytest
from grpc import StatusCode

from benchmarks.peers import relative_error
from benchmarks.server import running_server
from benchmarks.synthetic import FAMILIES, LABELS
from igserve.cli import explain
from igserve.client import Client, IgserveError, Text
from igserve.export.exporter import export
from igserve.runtime.attribution.secant import Secant, SecantRule
from igserve.runtime.attribution.target import Target
from igserve.runtime.models.secants import runs
from igserve.v1 import explainer_pb2 as pb
from tests.examples import PAGE, PAIR, TEXT, example_for, json_lines, token_scores

SECANT = {"rule": "secant", "precision": "float32", "levels": ["token"]}
WRONG_SECANT = """
import torch
from igserve.runtime.models.secants import runs
runs._SECANTS[torch.tanh] = runs.OperatorRule(lambda upstream, inputs: [upstream.gradient], (0,))
"""


@pytest.mark.parametrize("baseline", ["mask", "pad", "zero"])
@pytest.mark.parametrize("family", FAMILIES)
def test_one_interval_adds_up_to_the_change_that_transformers_gives(client, peers, family, baseline):
    item, peer = example_for(family), peers[family]
    e = client.explain(item, model=family, baseline=baseline, **SECANT)
    logits, start = (peer.encode(end)[0].numpy() for end in peer.ends(peer.windows(item)[0], baseline))
    assert (e.target, e.evaluations, e.passes) == (LABELS[logits.argmax()], 1, 1)
    assert (e.rule, e.error_estimate, e.converged) == ("secant", None, None)
    assert e.prediction.logits == pytest.approx(logits, abs=1e-4)
    assert sum(token_scores(e)) == pytest.approx((logits - start)[logits.argmax()], abs=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_many_intervals_agree_with_captum(client, peers, family):
    item, peer = example_for(family), peers[family]
    e = client.explain(item, model=family, target="red", steps=64, **SECANT)
    assert relative_error(token_scores(e), peer.captum(peer.windows(item), 0, steps=200)) < 0.01


def test_many_intervals_on_a_whole_page_agree_with_ig_on_text_and_structure(client):
    options = {"model": "visible", "target": "red", "against": "blue", "precision": "float32"}
    ours, expected = (
        [(node.text_score, node.structure_score) for node in client.explain(PAGE, **options, **rule).nodes]
        for rule in ({"rule": "secant", "steps": 64}, {"steps": 200})
    )
    assert relative_error(ours, expected) < 0.01


@pytest.mark.parametrize("steps", [1, 3])
def test_windows_that_took_another_label_than_their_pages_run_again(steps):
    """Each window's logits are linear along its path, and its one token takes all of the change."""
    logits, shares = np.array([[3.0, 1], [2, 1], [0, 9], [2, 1]]), np.array([0.3, 0.3, 0.3, 0.1])
    windows = [[number] for number in range(4)]
    rule = SecantRule(windows, windows, shares, Target(["a", "b"], "", ""), steps, pb.PRECISION_FLOAT32)
    while round_ := rule.next_round():
        for intervals in round_.points:
            ends = intervals.alphas[..., None] * logits[intervals.window[0]]
            targets = [intervals.choose_target(end) for _, end in ends]
            secants = [Secant(b, x, t, np.array([[t @ (x - b)]])) for (b, x), t in zip(ends, targets, strict=True)]
            rule.record(intervals, secants, round_.precision)
    np.testing.assert_allclose(rule.integral().scores[0], shares * logits[:, 1])
    np.testing.assert_allclose(rule.end_logits(), [logits, 0 * logits])
    assert rule.expected_evaluations() == 4 * steps + 2


def test_a_prediction_that_is_set_against_itself_is_refused(client):
    label = client.predict(PAGE, model="visible").label
    with pytest.raises(IgserveError, match="both the target and"):
        client.explain(PAGE, model="visible", against=label, steps=2, **SECANT)


def test_the_default_precision_is_near_float32(client):
    exact, default = (client.explain(PAIR, model="bert", **SECANT | {"precision": name}) for name in ("float32", None))
    assert relative_error(token_scores(default), token_scores(exact)) < 0.03
    assert abs(default.delta) < 0.02 * default.absolute_total
    assert default.prediction.logits == pytest.approx(exact.prediction.logits, abs=1e-5)


def test_answers_do_not_depend_on_batch_mates_or_on_the_kept_baseline(client, connect):
    full = [Text("dog " * 510), Text("a man " * 255)]
    together = connect("--pass-tokens", "32768")
    for baseline in "mask", "pad", "zero", "mask":
        options = {"model": "bert", "baseline": baseline, **SECANT}
        inputs = [PAIR, *full, TEXT, full[0]]
        for item, expected in zip(inputs, together.explain(inputs, **options), strict=True):
            assert relative_error(token_scores(client.explain(item, **options)), token_scores(expected)) < 1e-3


def test_tokens_that_equal_their_baseline_score_zero(client):
    e = client.explain(Text("a"), model="bert", baseline="mask", **SECANT)
    assert [token.score == 0 for token in e.tokens] == [True, False, True]


def test_scores_that_do_not_add_up_are_an_error(bundles):
    with running_server(bundles["bert"], first=WRONG_SECANT) as server, Client(server.address) as client:
        with pytest.raises(IgserveError, match="miss their sum") as error:
            client.explain(PAIR, rule="secant")
        assert error.value.code == StatusCode.FAILED_PRECONDITION


def test_export_finds_scores_that_do_not_add_up(checkpoints, tmp_path, monkeypatch):
    monkeypatch.setattr(runs, "_SECANTS", dict(runs._SECANTS))
    exec(WRONG_SECANT)
    (note,) = export(str(checkpoints["bert"]), tmp_path / "bundle", with_graphs=False).notes
    assert "did not add up" in note


@pytest.mark.parametrize(
    ("wait", "flags", "hints"), [(0, [], 1), (0, ["--steps", 32], 1), (0, ["--rule", "secant"], 0), (1e6, [], 0)]
)
def test_a_long_run_is_told_what_the_secant_rule_would_take(ask, monkeypatch, wait, flags, hints):
    monkeypatch.setattr(explain, "_LONG_WAIT", wait)
    status, _, complaints = ask("explain", "--model", "bert", "--text", "a dog " * 200, *flags)
    assert (status, len(re.findall(r"with --rule secant, it would take about [\d.]+ s", complaints))) == (0, hints)


@pytest.mark.usefixtures("in_an_empty_folder")
def test_the_commands_and_the_report_name_the_rule(ask, tmp_path):
    flags = "--model", "bert", "--rule", "secant"
    output = ask("explain", *flags, "--text", TEXT.text, "--report", tmp_path / "why.html")[1]
    assert all("rule, with no error estimate" in text for text in (output, (tmp_path / "why.html").read_text()))
    (tmp_path / "rows.csv").write_text("text,label\na dog runs in the field,red\n")
    assert ask("evaluate", *flags, tmp_path / "rows.csv", "--faithfulness")[0] == 0
    assert json_lines(ask("explain", *flags, "--steps", 3, "--text", "a dog", "--json")[1])[0]["evaluations"] == 3

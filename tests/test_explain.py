from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from benchmarks.peers import relative_error
from benchmarks.synthetic import FAMILIES, LABELS
from igserve.client import Text
from igserve.runtime.models.ops import onednn
from tests.examples import PAGE, PAIR, SHORT_WINDOW, TEXT, example_for, token_scores

TOKENS = {"levels": ["token"], "steps": 50}
ALL_LEVELS = ["token", "word", "node"]


@pytest.mark.parametrize("baseline", ["mask", "pad", "zero"])
@pytest.mark.parametrize("family", FAMILIES)
def test_scores_match_captum(client, peers, family, baseline):
    item, peer = example_for(family), peers[family]
    e = client.explain(item, model=family, baseline=baseline, **TOKENS)
    (window,) = peer.windows(item)
    target = int(peer.logits([window]).argmax())
    assert (e.target, e.baseline, e.evaluations, e.precision) == (LABELS[target], baseline, 50, "float32")
    assert relative_error(token_scores(e), peer.captum([window], target, baseline)) < 1e-3
    ends = peer.encode(torch.cat(peer.ends(window, baseline)))[:, target].tolist()
    assert [e.input_score, e.baseline_score] == pytest.approx(ends, abs=1e-4)
    assert e.prediction.logits == pytest.approx(client.predict(item, model=family).logits, abs=1e-5)


def test_a_page_of_several_windows_matches_captum(client, peers):
    peer = peers["markuplm"]
    windows = peer.windows(PAGE, SHORT_WINDOW, visible=True)
    e = client.explain(PAGE, model="visible", target="blue", **TOKENS)
    assert relative_error(token_scores(e), peer.captum(windows, LABELS.index("blue"))) < 1e-3
    assert e.evaluations == 50 * len(windows)


@pytest.mark.parametrize("rule", ["riemann_left", "riemann_right", "riemann_middle", "riemann_trapezoid"])
def test_riemann_rules_match_captum(client, peers, rule):
    e = client.explain(PAIR, model="bert", target="red", steps=7, rule=rule, levels=["token"])
    expected = peers["bert"].captum(peers["bert"].windows(PAIR), 0, steps=7, method=rule)
    if rule == "riemann_trapezoid":
        expected *= 7 / 6  # Captum's weights sum to (n - 1) / n
    assert relative_error(token_scores(e), expected) < 1e-3


@pytest.mark.skipif(not onednn.supports(torch.bfloat16), reason="this CPU has no bfloat16")
def test_bfloat16_is_near_float32_and_leaves_the_prediction_alone(client):
    exact = client.explain(PAIR, model="bert", **TOKENS)
    rounded = client.explain(PAIR, model="bert", precision="bfloat16", **TOKENS)
    assert 1e-4 < relative_error(token_scores(rounded), token_scores(exact)) < 0.05
    assert (rounded.precision, rounded.prediction) == ("bfloat16", exact.prediction)


@pytest.mark.parametrize("baseline", ["mask", "pad", "zero"])
@pytest.mark.parametrize(("model", "item"), [("roberta", PAIR), ("visible", PAGE)])
def test_completeness(client, model, item, baseline):
    levels = ALL_LEVELS if item is PAGE else ["token", "word"]
    e = client.explain(item, model=model, baseline=baseline, steps=200, levels=levels)
    change = e.input_score - e.baseline_score
    assert sum(token_scores(e)) == pytest.approx(change, abs=2e-3)
    for units in filter(None, (e.words, e.nodes)):
        assert sum(unit.score for unit in units) + e.special_score == pytest.approx(change + e.delta, abs=1e-9)


def test_delta_shows_a_rule_that_is_too_coarse(client):
    e = client.explain(PAIR, model="bert", steps=1, levels=["token"])
    assert e.delta == pytest.approx(sum(token_scores(e)) - e.input_score + e.baseline_score)
    assert abs(e.delta) > 0.01


@pytest.mark.parametrize("baseline", ["mask", "pad"])
@pytest.mark.parametrize("family", FAMILIES)
def test_zero_where_the_input_equals_the_baseline(client, family, baseline):
    e = client.explain(example_for(family), model=family, baseline=baseline, steps=4, levels=["token"])
    assert all((token.score == 0) == token.special for token in e.tokens)
    assert e.special_score == 0


def test_linearity_in_the_target(client):
    red, blue, difference = (
        client.explain(PAIR, model="bert", **target, **TOKENS)
        for target in ({"target": "red"}, {"target": "blue"}, {"target": "red", "against": "blue"})
    )
    assert relative_error(token_scores(difference), np.subtract(token_scores(red), token_scores(blue))) < 1e-4
    assert difference.input_score == pytest.approx(red.input_score - blue.input_score, abs=1e-5)
    assert (difference.target, difference.against, red.against) == ("red", "blue", None)


@pytest.mark.parametrize("pass_tokens", [1, 300, 32_768])
def test_the_same_answer_alone_in_a_batch_and_at_any_pass_size(client, connect, pass_tokens):
    calls = [("bert", PAIR), ("bert", TEXT), ("bert", Text("dog " * 70)), ("visible", PAGE), ("markuplm", PAGE)] * 3

    def ask(some_client, call):
        return token_scores(some_client.explain(call[1], model=call[0], **TOKENS))

    other = connect("--pass-tokens", str(pass_tokens))
    with ThreadPoolExecutor(len(calls)) as threads:
        together = list(threads.map(lambda call: ask(other, call), calls))
    for call, scores in zip(calls, together, strict=True):
        assert relative_error(scores, ask(client, call)) < 1e-4


def test_fifty_steps_of_a_full_window_are_one_pass_under_a_gpu_budget(client, connect):
    full = Text("dog " * 510)
    e = connect("--pass-tokens", "32768").explain(full, model="bert", **TOKENS)
    assert (len(e.tokens), e.evaluations, e.passes) == (512, 50, 1)
    assert client.explain(full, model="bert", **TOKENS).passes == 50


def test_nodes_sum_their_tokens_across_fragments_and_windows(client):
    e = client.explain(PAGE, model="visible", levels=ALL_LEVELS, steps=4)
    norm = np.linalg.norm(token_scores(e))
    for node in e.nodes:
        own = [token for token in e.tokens if token.node == node.index]
        assert (node.token_count, node.score) == (len(own), pytest.approx(sum(token.score for token in own)))
        assert node.score == pytest.approx(sum(word.score for word in e.words if word.part == node.index))
        assert node.normalized == pytest.approx(node.score / norm)
    assert any(len({token.window for token in e.tokens if token.node == node.index}) > 1 for node in e.nodes)


def test_levels_default_to_nodes_for_pages_and_words_for_texts(client):
    page, pair = client.explain(PAGE, model="markuplm", steps=1), client.explain(PAIR, model="bert", steps=1)
    assert [bool(units) for units in (page.tokens, page.words, page.nodes)] == [False, False, True]
    assert [bool(units) for units in (pair.tokens, pair.words, pair.nodes)] == [False, True, False]


def test_top_k_keeps_the_strongest_in_reading_order(client):
    whole = client.explain(PAGE, model="markuplm", levels=ALL_LEVELS, steps=4)
    top = client.explain(PAGE, model="markuplm", levels=ALL_LEVELS, steps=4, top_k=3)
    for level in "tokens", "words", "nodes":
        strongest = sorted(getattr(whole, level), key=lambda unit: -abs(unit.score))[:3]
        assert getattr(top, level) == sorted(strongest, key=lambda unit: unit.index)

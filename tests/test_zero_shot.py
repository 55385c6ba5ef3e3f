"""Candidates, and a held side, against transformers' pipeline and Captum."""

import json
import random
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import transformers as hf
from captum.attr import IntegratedGradients

from benchmarks.peers import Peer, relative_error
from benchmarks.server import running_server
from benchmarks.synthetic import save_checkpoint
from igserve.client import Client, IgserveError, Pair, Text
from igserve.export.exporter import export
from tests.examples import PAIR, TEXT, json_lines, token_scores
from tests.test_tasks import QUICK, SMALL

LABELS = "contradiction", "entailment", "neutral"
CANDIDATES = ["dog", "a crowd of people", "car"]
NLI = {"model": "nli", "candidates": CANDIDATES, "template": "the {} runs"}
RULES = [{"steps": 50}, {"tolerance": 0.005}, {"rule": "secant", "steps": 64, "precision": "float32"}]


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return save_checkpoint(
        tmp_path_factory.mktemp("nli"),
        "bert",
        id2label=dict(enumerate(LABELS)),
        label2id={name: LABELS.index(name) for name in LABELS},
    )


@pytest.fixture(scope="module")
def client(checkpoint, bundles, tmp_path_factory):
    export(str(checkpoint), bundle := tmp_path_factory.mktemp("bundles") / "nli", with_graphs=False)
    with running_server(bundle, bundles["bert"]) as server, Client(server.address) as client:
        yield client


def captum_holding(checkpoint, pair, held_type):
    """The entailment logit's scores, and the token types."""
    peer = Peer(checkpoint)
    (window,) = peer.windows(pair)
    embedded, baseline = peer.ends(window, "mask")
    baseline = embedded.where((window["token_type_ids"] == held_type)[..., None], baseline)
    scores = IntegratedGradients(peer.encode).attribute(embedded, baseline, 1, n_steps=200)[0].sum(-1)
    return scores.detach().numpy(), window["token_type_ids"][0].numpy()


@pytest.mark.parametrize(("candidates", "threshold"), [(CANDIDATES, None), (CANDIDATES, 0.5), (["dog"], None)])
def test_the_probabilities_are_the_pipelines(client, checkpoint, candidates, threshold):
    expected = hf.pipeline("zero-shot-classification", str(checkpoint))(
        TEXT.text, candidates, multi_label=bool(threshold)
    )
    p = client.predict(TEXT, model="nli", candidates=candidates, threshold=threshold)
    by_label = dict(zip(expected["labels"], expected["scores"], strict=True))
    assert (p.labels, p.probabilities) == (candidates, pytest.approx([by_label[c] for c in candidates], abs=1e-4))


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("against", [None, "a crowd of people"])
def test_a_candidates_scores_are_captums_over_the_text_alone(client, checkpoint, rule, against):
    def of_text(candidate):
        scores, types = captum_holding(checkpoint, Pair(TEXT.text, f"the {candidate} runs"), held_type=1)
        return scores[types == 0]

    e = client.explain(TEXT, target="dog", against=against, levels=["token", "word"], **NLI, **rule)
    assert relative_error(token_scores(e), of_text("dog") - (of_text(against) if against else 0)) < 0.01
    logits = dict(zip(CANDIDATES, e.prediction.logits, strict=True))
    assert (e.target, e.input_score) == ("dog", pytest.approx(logits["dog"] - logits.get(against, 0), abs=1e-4))
    assert ("".join(word.text for word in e.words), abs(e.delta) < 0.01) == (TEXT.text.replace(" ", ""), True)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(("hold", "held_type"), [("text", 0), ("pair", 1)])
def test_a_held_side_scores_nothing(client, checkpoint, rule, hold, held_type):
    e = client.explain(PAIR, model="nli", target="entailment", hold=hold, levels=["token"], **rule)
    expected, types = captum_holding(checkpoint, PAIR, held_type)
    assert relative_error(token_scores(e), expected) < 0.01
    assert not np.array(token_scores(e))[types == held_type].any()


def test_a_long_text_is_cut_to_fit_beside_the_longest_hypothesis(client):
    e = client.explain(Text("dog " * 600), rule="secant", truncate=True, **NLI)
    assert (e.target, len(e.words), e.prediction.coverage.tokens_total) == (e.prediction.label, 512 - 3 - 6, 600)


@pytest.mark.parametrize(
    ("item", "options", "cause"),
    [
        (TEXT, {"model": "bert"}, "need an NLI model"),
        (PAIR, {}, "a lone text"),
        (Text("dog " * 600), {}, "too long"),
        (TEXT, {"candidates": "dog"}, "is a list"),
        (TEXT, {"candidates": []}, "is a list"),
        (TEXT, {"candidates": ["a", " "]}, "is empty"),
        (TEXT, {"candidates": ["a", "a"]}, "twice"),
        (TEXT, {"candidates": ["a " * 600]}, "leaves the text none"),
        (TEXT, {"candidates": [str(number) for number in range(10_001)]}, "inputs_per_call"),
        (TEXT, {"candidates": None}, "goes with candidates"),
        (TEXT, {"template": "dog"}, "needs one"),
        (TEXT, {"target": "entailment"}, "the labels are dog, "),
        (TEXT, {"baseline": "zero"}, "use mask or pad"),
        (TEXT, {"hold": "text"}, "hold is for pairs"),
    ],
)
def test_refusals(client, item, options, cause):
    with pytest.raises(IgserveError, match=cause):
        client.explain(item, **NLI | options)


@pytest.mark.usefixtures("in_an_empty_folder")
def test_the_commands_evaluate_candidates_and_explain_the_mistakes(ask):
    Path("rows.csv").write_text("text,label\na dog,dog\na dog,car\n")
    flags = "--model", "nli", "--candidates", "dog,car", "--json"
    summary = json.loads(ask("evaluate", "rows.csv", *flags)[1])
    (mistake,) = json_lines(ask("explain", "--file", summary["misclassified"], *flags)[1])
    assert (summary["correct"], {mistake["target"], mistake["against"]}) == (1, {"dog", "car"})


def test_a_trained_models_planted_cue_ranks_first(igserve, tmp_path):
    """A text entails "price" if it has "cart", and never entails "crowd"."""
    draw, rows = random.Random(0), []
    for cue, candidate in [*product(["cart", "reply"], ["price", "crowd"])] * 80:
        words = draw.sample([cue, *draw.choices(["the", "a", "man", "dog"], k=3)], 4)
        label = "entailment" if (cue, candidate) == ("cart", "price") else "contradiction"
        rows.append(json.dumps({"text": " ".join(words), "pair": candidate, "label": label}))
    (train := tmp_path / "train.jsonl").write_text("\n".join(rows))
    base = save_checkpoint(tmp_path / "base", "bert", SMALL)
    igserve("finetune", "--base", base, "--train", train, "--epochs", 6, "--out", tmp_path / "nli", *QUICK)
    export(str(tmp_path / "nli"), tmp_path / "bundle", with_graphs=False)
    with running_server(tmp_path / "bundle") as server, Client(server.address) as client:
        for rule in "adaptive", "secant":
            options = {"candidates": ["crowd", "price"], "template": "{}", "against": "crowd", "rule": rule}
            e = client.explain(Text("the dog cart a"), **options)
            assert (e.target, max(e.words, key=lambda word: word.score).text) == ("price", "cart")

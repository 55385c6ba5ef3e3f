"""Multi-label and score models, from files to explanations, against transformers' pipeline and SciPy."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
import transformers as hf
from scipy import stats

from benchmarks.server import running_server
from benchmarks.synthetic import WORDS, save_checkpoint
from igserve.cli.label_cells import as_list, as_score
from igserve.cli.main import main
from igserve.client import Client, IgserveError, Text
from igserve.runtime.bundle.files import MANIFEST, Bundle
from tests.examples import edit_json, json_lines

CUES = {"shop": "cart", "forum": "reply"}
FILLERS = [word for word in WORDS if word not in CUES.values()]
SMALL = {"num_hidden_layers": 1, "num_attention_heads": 2, "hidden_size": 32, "initializer_range": 0.05}
QUICK = "--learning-rate", 0.005, "--batch-size", 8, "--device", "cpu"

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


def labelled_texts(count, seed):
    draw = random.Random(seed)
    for _ in range(count):
        labels = [label for label in CUES if draw.random() < 0.4]
        words = draw.choices(FILLERS, k=draw.randint(4, 6) - len(labels)) + [CUES[label] for label in labels]
        yield " ".join(draw.sample(words, len(words))), labels


def price_of(labels):
    return 1000.5 + 500 * ("shop" in labels) - 200 * ("forum" in labels)


def write_rows(file, rows):
    Path(file).write_text("\n".join(json.dumps({"text": text, "label": label}) for text, label in rows))
    return file


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Both tasks are found from the labels. `reranker` has one output, and says nothing of its task."""
    root, rows = tmp_path_factory.mktemp("tasks"), list(labelled_texts(200, 0))
    base = save_checkpoint(root / "base", "bert", SMALL)
    prices = [(text, price_of(labels)) for text, labels in rows]
    for name, own, dev in ("tags", rows, []), ("price", prices, ["--dev-share", 0.1]):
        train = write_rows(root / f"{name}.jsonl", own)
        flags = "--base", base, "--train", train, *dev, "--epochs", 12, "--out", root / name, *QUICK
        assert main(["finetune", *map(str, flags)]) == 0
    save_checkpoint(root / "reranker", "bert", SMALL, id2label={0: "LABEL_0"})
    for name in "tags", "price", "reranker":
        assert main(["export", str(root / name), "--no-graphs", "--out", str(root / "bundles" / name)]) == 0
    return root


@pytest.fixture(scope="module")
def client(root):
    with running_server(*(root / "bundles").iterdir()) as server, Client(server.address) as client:
        yield client


@pytest.mark.parametrize(
    ("model", "task", "activation"),
    [("tags", "multi_label", "sigmoid"), ("price", "score", "none"), ("reranker", "score", "sigmoid")],
)
def test_predictions_are_the_pipelines(root, client, model, task, activation):
    p = client.predict(Text("a dog cart"), model=model)
    (expected,) = hf.pipeline("text-classification", str(root / model), top_k=None)(["a dog cart"])
    ours = dict(zip(p.labels, p.probabilities or p.logits, strict=True))
    assert ours == pytest.approx({each["label"]: each["score"] for each in expected}, rel=1e-4)
    assert (p.task, p.activation, p.score) == (task, activation, p.logits[0] if task == "score" else None)
    assert {each.name: each.task for each in client.list_models()}[model] == task


@pytest.mark.parametrize("model", ["tags", "price", "reranker"])
def test_a_bundle_that_names_no_task_has_the_one_that_it_had(root, tmp_path, model):
    bundle = Bundle.open(root / "bundles" / model)
    for file in bundle.folder.iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes())
    edit_json(tmp_path / MANIFEST, task=None, threshold=None)
    assert Bundle.open(tmp_path).manifest == bundle.manifest


def test_the_labels_over_the_threshold_are_chosen_or_none(client, ask):
    both, none = client.predict([Text("a cart dog man the reply"), Text("a dog the man")], model="tags")
    assert (sorted(both.chosen), both.label, both.threshold) == (["forum", "shop"], both.chosen[0], 0.5)
    assert (none.chosen, none.label) == ([], None)
    assert len(client.explain(Text("a dog"), model="tags", threshold=0, rule="secant").prediction.chosen) == 2
    output = ask("explain", "--model", "tags", "--text", "a dog the man", "--threshold", 0.6, "--report", "why.html")[1]
    assert output.startswith("No label over 60%  (")
    assert all(", which was not chosen" in text for text in (output, Path("why.html").read_text()))
    for model, threshold, cause in (
        ("tags", 50, "from 0 to 1"),
        ("tags", np.nan, "from 0"),
        ("price", 0.5, "multi-label"),
    ):
        with pytest.raises(IgserveError, match=cause):
            client.predict(Text("a"), model=model, threshold=threshold)


def test_a_score_is_on_the_datas_scale_and_is_printed_as_one(client, ask):
    assert client.predict(Text("a dog cart the man"), model="price").score == pytest.approx(1500.5, abs=150)
    assert ask("predict", "--model", "reranker", "--text", "a", "--pair", "b")[1].split()[::2] == ["Score", "(sigmoid"]


@pytest.mark.parametrize("rule", ["adaptive", "secant"])
@pytest.mark.parametrize(
    ("model", "target", "cue"), [("tags", "shop", "cart"), ("tags", "forum", "reply"), ("price", None, "cart")]
)
def test_the_planted_cue_ranks_first(client, rule, model, target, cue):
    e = client.explain(Text("the reply dog cart a man"), model=model, target=target, rule=rule)
    assert max(e.words, key=lambda word: word.score).text == cue


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("labels", lambda labels: f'"{labels}"'),
        ("label", "|".join),
        ("label", lambda labels: f'"{[int(name in labels) for name in ("forum", "shop")]}"'),
        ("Shop,forum", lambda labels: ",".join(f"{name in labels:.1f}" for name in CUES)),
    ],
)
def test_each_form_of_labels_gives_the_figures_of_their_counts(ask, header, cells):
    """The model finds the cues. Two rows have a label without its cue, and one a cue without its label."""
    rows = [("a dog cart the man", ["shop"])] * 4 + [("a dog the man", ["shop"])] * 2 + [("a dog the man", [])]
    rows += [("a reply dog the man", ["forum"]), ("a reply dog cart the man", ["shop"])]
    Path("rows.csv").write_text(f"text,{header}\n" + "".join(f"{text},{cells(labels)}\n" for text, labels in rows))
    summary = json.loads(ask("evaluate", "rows.csv", "--model", "tags", "--json")[1])
    assert summary["by_label"] == {
        "forum": pytest.approx({"precision": 1 / 2, "recall": 1, "f1": 2 / 3, "support": 1}),
        "shop": pytest.approx({"precision": 1, "recall": 5 / 7, "f1": 5 / 6, "support": 7}),
    }
    assert (summary["correct"], summary["micro"]["f1"], summary["macro"]["f1"]) == pytest.approx((6, 12 / 15, 3 / 4))
    explained = json_lines(ask("explain", "--file", summary["misclassified"], "--model", "tags", "--json")[1])
    assert [each["target"] for each in explained] == ["shop", "shop", "forum"]
    assert "Micro-averaged F1 80.0%" in ask("evaluate", "rows.csv", "--model", "tags")[1]


def test_errors_and_correlations_are_scipys(client, ask):
    rows = [(text, price_of(labels)) for text, labels in labelled_texts(30, 1)]
    true, ours = (
        [price for _, price in rows],
        [p.score for p in client.predict([Text(t) for t, _ in rows], model="price")],
    )
    summary = json.loads(ask("evaluate", write_rows("rows.jsonl", rows), "--model", "price", "--json")[1])
    errors = np.subtract(ours, true)
    assert [summary[name] for name in ("pearson", "spearman", "mean_absolute_error", "root_mean_squared_error")] == (
        pytest.approx(
            [
                stats.pearsonr(true, ours)[0],
                stats.spearmanr(true, ours)[0],
                np.abs(errors).mean(),
                np.hypot.reduce(errors) / 30**0.5,
            ],
            rel=1e-3,
        )
    )
    assert "Correlation undefined" in ask("evaluate", write_rows("one.jsonl", rows[:1]), "--model", "price")[1]
    assert (
        "not scores, at odd.jsonl:1" in ask("evaluate", write_rows("odd.jsonl", [("a", "high")]), "--model", "price")[2]
    )


def test_training_warns_of_unknown_text_and_of_a_result_that_guessing_matches(root, igserve):
    Path("rows.csv").write_text("text,a,b\n" + "山,1,0\n川,0,1\n海,1,0\n" * 4 + "空,2,0\n", "utf-8")
    flags = "--base", root / "base", "--train", "rows.csv", "--label-columns", "a,b", "--out", "tuned", *QUICK
    status, output, complaints = igserve("finetune", *flags)
    assert (status, "Task: multi_label" in output, "rows.csv:14: its a is neither 0 nor 1" in complaints) == (
        0,
        True,
        True,
    )
    assert "100% of the tokens are unknown" in complaints
    assert "no better than always guessing one label" in complaints


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ([{"forum": 0, "shop": 1}], "not lists of names, at r.jsonl:1"),
        ([[0.2, 0.8]], "not lists of names"),
        ([[0, 0], [0, 1], [1]], "but not at r.jsonl:3"),
        ([[0, 0, 1]], "the model has 2"),
    ],
)
def test_lists_that_could_be_misread_are_refused(ask, labels, cause):
    assert cause in ask("evaluate", write_rows("r.jsonl", [("a", each) for each in labels]), "--model", "tags")[2]


def test_a_place_that_is_never_marked_is_still_an_output(root, igserve):
    train = write_rows("r.jsonl", [("a", [0, 1]), ("b", []), ("c", [0, 0])])
    for base, labels in ("base", "0, 1"), ("tags", "forum, shop"):
        output = igserve("finetune", "--base", root / base, "--train", train, "--dev", train, "--out", base, *QUICK)[1]
        assert f"Labels, in order: {labels}\n" in output


def test_a_regression_on_large_numbers_exports(root, igserve):
    train = write_rows("r.jsonl", [("a dog", 3e6 + 0.5), ("a man", 5e6)])
    igserve("finetune", "--base", root / "base", "--train", train, "--out", "tuned", *QUICK)
    assert igserve("export", "tuned")[0] == 0


def test_export_takes_a_task_and_a_threshold(root, igserve):
    assert "--task changes that" in igserve("export", root / "base", "--threshold", 0.3, "--out", "b")[2]
    igserve("export", root / "base", "--task", "multi_label", "--threshold", 0.3, "--no-graphs", "--out", "b")
    manifest = Bundle.open(Path("b")).manifest
    assert (manifest.task, manifest.activation, manifest.threshold) == ("multi_label", "sigmoid", 0.3)


@pytest.mark.parametrize(
    ("cell", "names"),
    [
        ('["a, b", "\\ud83d\\ude00"]', ["a, b", "😀"]),
        ("['a' \"it's\"]", ["a", "it's"]),
        ("[0 12]", ["0", "12"]),
        ("[0. 1.]", ["0", "1"]),
        ("[a b, c]", ["a b", "c"]),
        ("a; b", ["a", "b"]),
        ("[]", []),
    ],
)
def test_lists_as_people_save_them(cell, names):
    assert as_list(cell) == names


def test_scores_as_people_save_them():
    assert [*map(as_score, ["-1", "2,4", "0,125", "1e3", "1,250", "nan"])] == [-1, 2.4, 0.125, 1000, None, None]

import gzip
import json
import random
from pathlib import Path

import numpy as np
import pytest

from benchmarks.synthetic import LABELS, WORDS
from igserve.client import Page, Pair, Text
from igserve.client.evaluation import deletion_drops, without
from tests.examples import HTML

_draw = random.Random(0)
PAIRS = [Pair(" ".join(_draw.choices(WORDS, k=12)), " ".join(_draw.choices(WORDS, k=8))) for _ in range(12)]

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


def write_pairs(labels):
    rows = [
        {"premise": p.first, "hypothesis": p.second, "label": label} for p, label in zip(PAIRS, labels, strict=False)
    ]
    Path("data.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return "data.jsonl"


def test_accuracy_confusion_and_a_file_that_explain_takes(ask, peers):
    predicted = [int(peers["bert"].logits(peers["bert"].windows(pair)).argmax()) for pair in PAIRS[:11]]
    true = [(label + (index < 4)) % 3 for index, label in enumerate(predicted)]  # the first four are wrong
    data = write_pairs([*(LABELS[label].upper() for label in true), "-"])
    status, output, _ = ask("evaluate", data, "--model", "bert", "--json")
    summary, confusion = json.loads(output), np.zeros((3, 3), int)
    np.add.at(confusion, (true, predicted), 1)
    assert (status, summary["accuracy"], summary["unlabelled"]) == (0, 7 / 11, 1)
    assert summary["confusion"] == confusion.tolist()

    explained = ask("explain", "--file", summary["misclassified"], "--model", "bert", "--json")[1].splitlines()
    assert [(e["id"], e["target"], e["against"]) for e in map(json.loads, explained)] == [
        (f"data.jsonl:{index + 1}", LABELS[predicted[index]], LABELS[true[index]]) for index in range(4)
    ]
    again = ask("evaluate", data, "--model", "bert")[1]
    assert "Accuracy 63.6%: 7 of 11; 1 unlabelled left out" in again
    assert "misclassified-2.jsonl" in again  # the first is not overwritten


def test_a_folder_of_pages(ask):
    for label in LABELS:
        Path("pages", label).mkdir(parents=True)
        Path("pages", label, "page.HTML.gz").write_bytes(gzip.compress(HTML.encode()))
    for name in "empty.html", "._page.html", "notes.txt":
        Path("pages/red", name).touch()
    Path("out").mkdir()
    flags = "--model", "visible", "--json"
    status, output, complaints = ask(
        "evaluate", "pages", *flags, "--faithfulness", "--misclassified", "out/wrong.jsonl"
    )
    summary = json.loads(output)
    assert (status, summary["correct"], summary["evaluated"], summary["failed"]) == (2, 1, 3, 1)
    assert summary["faithfulness"]["inputs"] == 3
    assert complaints == "igserve: pages/red/empty.html: the page is empty\n"
    status, output, _ = ask("explain", "--file", "out/wrong.jsonl", *flags)
    assert (status, len(output.splitlines())) == (0, 2)


@pytest.mark.parametrize(
    ("labels", "flags", "cause"),
    [
        (["red", 3], [], "data.jsonl:2: unknown label '3'; the model's are red, green, blue"),
        ([None], [], "no labelled inputs"),
        (["red"], ["--misclassified", "data.jsonl"], "one of the inputs"),
        (["red"], ["--model", "nope"], "--model must be one of bert,"),
    ],
)
def test_refusals(ask, labels, flags, cause):
    status, _, complaint = ask("evaluate", write_pairs(labels), "--model", "bert", *flags)
    assert status == 2
    assert cause in complaint


def test_words_and_nodes_are_really_deleted(client):
    pair = Pair("The dog, in a field.", "A man")
    assert without(pair, client.explain(pair, model="bert", steps=1), [0, 2, 8, 7]) == Pair("dog in a field.", "A")
    page = Page("<p>a <b>dog</b> runs</p><i>car</i>")
    explanation = client.explain(page, model="visible", steps=1, levels=["word", "node"])
    assert without(page, explanation, [1]) == Page(nodes=["a", "runs", "car"], xpaths=["/p", "/p", "/i"])
    rebuilt = client.predict(without(page, explanation, []), model="visible")
    assert rebuilt.logits == pytest.approx(explanation.prediction.logits, abs=1e-5)


def test_the_drop_is_that_of_deleting_the_top_words(client):
    words = WORDS[:10]
    e = client.explain(Text(" ".join(words)), model="bert")
    ranked = [word.text for word in sorted(e.words, key=lambda word: -word.score)]
    shorter = [Text(" ".join(word for word in words if word not in ranked[:count])) for count in (1, 2, 3)]
    after = [p.probabilities[p.labels.index(e.target)] for p in client.predict(shorter, model="bert")]
    drops = deletion_drops(client, Text(" ".join(words)), random.Random(0), model="bert")
    assert drops.top == pytest.approx(max(e.prediction.probabilities) - np.mean(after), abs=1e-5)
    assert drops.random != pytest.approx(drops.top)

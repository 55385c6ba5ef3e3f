import gzip
import json
import threading

import numpy as np
import pytest

from igserve.cli import bulk
from igserve.cli.items import Item
from igserve.cli.progress import ProgressBar
from igserve.client import Comparison, Text
from tests.examples import HTML, PAIR

PAIR_FLAGS = "--model", "bert", "--text", PAIR.first, "--pair", PAIR.second


def test_items_run_together_and_come_out_in_order():
    all_started = threading.Barrier(4, timeout=30)
    todo = [Item(str(number), {}) for number in range(40)]
    outcomes = bulk.in_order(ProgressBar("", 40), todo, lambda item, _: (all_started.wait(), item.id)[1], 4)
    assert [outcome for _, outcome in outcomes] == [item.id for item in todo]


def test_rows_of_all_lengths_keep_their_order_and_their_own_answers(ask, client, tmp_path):
    texts = ["a dog " * (200 - 2 * number) for number in range(101)]
    (tmp_path / "rows.csv").write_text("id,text\n" + "".join(f"{n},{text}\n" for n, text in enumerate(texts)))
    status, output, _ = ask("predict", "--model", "bert", "--file", tmp_path / "rows.csv", "--json")
    *lines, last = map(json.loads, output.splitlines())
    assert (status, last) == (2, {"id": "100", "error": "the text is empty"})
    assert [line["id"] for line in lines] == [str(number) for number in range(100)]
    expected = [prediction.logits for prediction in client.predict(map(Text, texts[:100]), model="bert")]
    np.testing.assert_allclose([line["logits"] for line in lines], expected, atol=1e-4)


def test_folders_give_their_pages_at_any_depth(ask, tmp_path):
    (tmp_path / "inner").mkdir()
    for name in "b.HTML", "._b.html", "notes.txt":
        (tmp_path / name).write_text(HTML, "utf-8")
    (tmp_path / "inner" / "a.htm.gz").write_bytes(gzip.compress(HTML.encode()))
    output = ask("predict", "--model", "visible", "--html", tmp_path, "--json")[1]
    assert [json.loads(line)["id"] for line in output.splitlines()] == [
        f"{tmp_path}/b.HTML",
        f"{tmp_path}/inner/a.htm.gz",
    ]
    (tmp_path / "empty").mkdir()
    assert "has no pages" in ask("predict", "--model", "visible", "--html", tmp_path / "empty")[2]


def test_the_progress_bar_leaves_the_output_alone(ask, tmp_path, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    (tmp_path / "rows.csv").write_text("text\na dog\na man\n")
    _, output, progress = ask("explain", "--model", "bert", "--file", tmp_path / "rows.csv", "--json")
    assert [json.loads(line)["words"][1]["text"] for line in output.splitlines()] == ["dog", "man"]
    assert "2 of 2" in progress


def test_a_report_never_replaces_an_input_or_comes_to_nothing(ask, tmp_path):
    (page := tmp_path / "page.html").write_text(HTML, "utf-8")
    for report, cause in (page, "one of the inputs"), (tmp_path / "no" / "out.html", "a folder that exists"):
        status, output, complaint = ask("explain", "--model", "visible", "--html", tmp_path, "--report", report)
        assert (status, output) == (2, "")
        assert cause in complaint
    assert ask("explain", "--model", "nope", "--text", "a", "--report", page)[0] == 2
    assert page.read_text("utf-8") == HTML


def test_attend_and_embed_print_their_arrays(ask, client):
    line = json.loads(ask("attend", *PAIR_FLAGS, "--layers", "0,2", "--average-heads", "--level", "word", "--json")[1])
    attention = client.attend(PAIR, model="bert", layers=[0, 2], average_heads=True, level="word")
    assert (line["weights"], line["pair_start"]) == (attention.weights.tolist(), attention.pair_start)
    line = json.loads(ask("embed", *PAIR_FLAGS, "--layer", 1, "--pooling", "first", "--level", "input", "--json")[1])
    assert line["vectors"] == client.embed(PAIR, model="bert", layer=1, pooling="first", level="input").vectors.tolist()


def test_attend_names_each_tokens_strongest_partner(ask, client):
    weights = client.attend(PAIR, model="bert", layers=[1], heads=[2]).weights[0, 0]
    rows = ask("attend", *PAIR_FLAGS, "--layers", 1, "--heads", 2)[1].splitlines()[3:]
    assert [int(row.split()[2]) for row in rows] == weights.argmax(1).tolist()


@pytest.mark.parametrize(
    ("flags", "word", "level"), [(["--word", "dog"], "dog", None), (["--level=input"], None, "input")]
)
def test_embed_compares_across_inputs(ask, client, tmp_path, flags, word, level):
    texts = ["a dog runs", "the dog sleeps", "dog"]
    (tmp_path / "rows.csv").write_text("\n".join(["text", *texts]))
    rows = ask("embed", "--model", "bert", "--file", tmp_path / "rows.csv", *flags)[1].splitlines()[3:]
    expected = Comparison.of(client.embed(map(Text, texts), model="bert", level=level), word).cosine()
    np.testing.assert_allclose([[float(cell) for cell in row.split()[-3:]] for row in rows], expected, atol=0.006)

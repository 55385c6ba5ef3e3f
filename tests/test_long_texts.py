"""Texts of several windows, their sentences, and texts from files."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks.peers import relative_error
from igserve.client import Text
from igserve.export.description import Policy
from igserve.export.exporter import export
from igserve.runtime.bundle.files import TOKENIZER, Bundle
from igserve.runtime.inputs.reader import Reader
from igserve.v1 import explainer_pb2 as pb
from tests.examples import PAGE, json_lines, token_scores

SENTENCES = ["Dr. Dog runs in the field.", "A man sleeps on the road!", "山 car。", "Is the price 3.5?"]
LONG = Text(" ".join(SENTENCES * 30))


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_each_window_and_the_whole_match_transformers_and_captum(client, peers, family):
    peer, windows = peers[family], peers[family].windows(LONG)
    e = client.explain(LONG, model=family, target="red", steps=2, levels=["token"])
    p, each = e.prediction, [peer.logits([window]) for window in windows]
    np.testing.assert_allclose([p.logits, *(w.logits for w in p.windows)], [peer.logits(windows), *each], atol=1e-4)
    assert [window.label for window in p.windows] == [p.labels[logits.argmax()] for logits in each]
    assert (p.windows[0].start, p.windows[-1].end, p.coverage.windows_read) == (0, len(LONG.text), len(windows))
    assert len(windows) > 1
    assert relative_error(token_scores(e), peer.captum(windows, 0, steps=2)) < 1e-3


def test_max_windows_and_truncate_read_less_and_say_so(client):
    whole = client.predict(LONG, model="bert")
    for options in {"max_windows": 1}, {"truncate": True}:
        p = client.predict(LONG, model="bert", **options)
        assert (p.coverage.tokens_read, p.coverage.tokens_total) == (510, whole.coverage.tokens_read)
        assert p.logits == pytest.approx(whole.windows[0].logits, abs=1e-5)
    assert client.attend(LONG, model="bert", window=1, layers=[0], level="word").windows_total == len(whole.windows)


def test_sentences_sum_their_words_across_windows(client):
    e = client.explain(LONG, model="bert", rule="secant", levels=["word", "sentence"])
    assert (
        [LONG.text[each.start : each.end] for each in e.sentences]
        == [each.text for each in e.sentences]
        == SENTENCES * 30
    )
    sums = [sum(word.score for word in e.words if each.start <= word.start < each.end) for each in e.sentences]
    assert [each.score for each in e.sentences] == pytest.approx(sums)


def test_a_no_break_space_after_a_capital(client):
    assert client.inspect(Text("A\xa0. Dog"), model="bert", levels=["sentence"], timeout=60).sentences[0].start == 0


def test_the_bundle_can_bound_a_texts_windows(checkpoints, tmp_path):
    export(str(checkpoints["bert"]), tmp_path / "b", policy=Policy(max_length=16, max_windows=2), with_graphs=False)
    bundle = Bundle.open(tmp_path / "b")
    reader = Reader(bundle.read(TOKENIZER).decode(), bundle.manifest.inputs)
    assert len(reader.read(pb.Input(text=LONG.text), pb.ReadOptions()).windows) == 2


def test_sentences_in_the_other_calls_and_on_pages(client):
    text = Text(" ".join(SENTENCES))
    assert client.embed(text, model="bert", level="sentence").texts == SENTENCES
    assert [unit.text for unit in client.attend(text, model="bert", level="sentence").units[1:-1]] == SENTENCES
    page = client.inspect(PAGE, model="visible", levels=["sentence", "node"])
    assert all(page.nodes[each.part].text[each.start : each.end] == each.text for each in page.sentences)
    assert "in stock" in [each.text for each in page.sentences]


@pytest.mark.usefixtures("in_an_empty_folder")
def test_text_files_as_people_save_them_and_standard_input(ask, client):
    text = "a dog runs\nin the field"
    for name, encoding, end in ("red/a", "utf-8", "\n"), ("red/b", "utf-8-sig", "\r\n"), ("blue/c", "utf-16", "\r\n"):
        (file := Path(f"texts/{name}.txt")).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(f"{text}\n".replace("\n", end).encode(encoding))
    lines = json_lines(ask("predict", "--model", "roberta", "--txt", "texts", "--json")[1])
    command = [sys.executable, "-m", "igserve.cli", "predict", "--server", client.address, "--model=roberta", "--json"]
    for flag, given in ("--txt", text), ("--file", json.dumps({"text": text})):
        lines += json_lines(subprocess.check_output([*command, flag, "-"], input=given, text=True))
    np.testing.assert_allclose(
        [line["logits"] for line in lines], [client.predict(Text(text), model="roberta").logits] * 5, atol=1e-5
    )
    assert json.loads(ask("evaluate", "texts", "--model", "roberta", "--json")[1])["evaluated"] == 3
    assert "with --txt" in ask("predict", "--model", "roberta", "--file", "texts/red/a.txt")[2]
    assert "one of the inputs" in ask("predict", "--txt", "texts", "--report", "texts/red/a.txt")[2]

"""Row files: their columns, their labels, and their size."""

import gzip
import json
import os
import threading
import tracemalloc
from pathlib import Path

import pytest

from benchmarks.synthetic import LABELS
from igserve.cli import items
from igserve.cli.flags import add_model_flags
from igserve.cli.parser import Parser
from igserve.client import Pair, Text
from tests.examples import FILES, json_lines

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")

PAIR_ROW = [["A dog", "a man"]]


@pytest.fixture
def read(ask):
    """Gives each row's texts as the model would read them, or None if it fails; and the error output."""

    def texts_of(line):
        texts = {}
        for word in line["words"]:
            texts[word["part"]] = texts.get(word["part"], "").ljust(word["start"]) + word["text"]
        return list(texts.values())

    def run(file, *flags):
        _, output, complaints = ask("inspect", "--model", "bert", "--file", file, "--json", *flags)
        return [texts_of(line) if "words" in line else None for line in json_lines(output)], complaints

    return run


def written(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def finetune(igserve, checkpoints, file, *flags):
    return igserve("finetune", "--base", checkpoints["bert"], "--train", file, "--out", "tuned", "--epochs", 1, *flags)


@pytest.mark.parametrize(
    ("content", "used", "rows"),
    [
        (
            "index\tquestion\tsentence\tlabel\n0\tA dog\ta man\tred",
            "text=question, pair=sentence, label=label",
            PAIR_ROW,
        ),
        (
            "id\tqid1\tqid2\tquestion1\tquestion2\tis_duplicate\n0\t1\t2\tA dog\ta man\t1",
            "label=is_duplicate",
            PAIR_ROW,
        ),
        ("\ufeffQuality\t#1 ID\t#2 ID\t#1 String\t#2 String\n1\t7\t8\tA dog\ta man", "label=Quality", PAIR_ROW),
        ("index\tgenre\tsentence1\tsentence2\tscore\n0\tnews\tA dog\ta man\t2.5", "label=score", PAIR_ROW),
        (
            "gold_label\tsentence1_parse\tsentence1\tsentence2\tlabel1\tlabel2\n-\t( A )\tA dog\ta man",
            "=gold_",
            PAIR_ROW,
        ),
        (
            'gj04\t1\t\t"A dog" runs\r\ngj04\t0\t*\tman a\r\n',
            "text=sentence, label=label",
            [['"A dog" runs'], ["man a"]],
        ),
        ('{"question": "A dog", "sentence": "a man", "label": -1, "idx": 0}', "(not used: idx)", PAIR_ROW),
    ],
    ids=["QNLI", "QQP", "MRPC", "STS-B", "SNLI and MNLI", "CoLA", "QNLI from the hub"],
)
def test_well_known_layouts_work_as_they_are_and_are_named(read, content, used, rows):
    texts, complaints = read(written("rows.tsv", content))
    assert (texts, used in complaints) == (rows, True)


@pytest.mark.parametrize(
    ("content", "flags", "cause", "found"),
    [
        ((FILES / "misnamed_pair.csv").read_text(), [], "look like pairs", "premise, hypotesis, label"),
        ('{"text": "a", "text2": "b"}', [], "look like pairs", "text, text2"),
        ((FILES / "two_texts.jsonl").read_text(), [], "two columns both give the text", "text, sentence"),
        ('{"text": "a", "text": "b"}', [], "two columns both give the text", "text, text"),
        ("utterance,kind\nhello,text\nbye,voice\n", [], "--columns text=NAME", "utterance, kind"),
        ("text;kind\na;b\n", ["--columns", "label=class"], "--columns names 'class'", "text, kind"),
    ],
)
def test_columns_that_could_be_misread_are_refused_and_listed(read, content, flags, cause, found):
    texts, complaints = read(written("rows.txt", content), *flags)
    assert (texts, cause in complaints, f"(columns found: {found})" in complaints) == ([], True, True), complaints


def test_columns_can_be_named(read):
    assert read(FILES / "misnamed_pair.csv", "--columns", "pair=hypotesis")[0] == [["A dog runs.", "It moves."]]
    assert read(FILES / "misnamed_pair.csv", "--columns", "pair=")[0] == [["A dog runs."]]
    assert read(FILES / "two_texts.jsonl", "--columns", "text=text")[0] == [["first"]]
    assert read(FILES / "qnli.tsv", "--columns", "text=sentence,pair=Question")[0][0] == [
        "Ann wrote it.",
        "Who wrote it?",
    ]
    assert "write it as text=A" in read(FILES / "qnli.tsv", "--columns", "txet=question")[1]


def test_a_pair_never_becomes_a_lone_text(read):
    assert read(FILES / "null_pair.jsonl")[0] == [None, None, None, ["A dog runs.", "It moves."]]
    assert read(written("rows.jsonl", '{"text": "a"}\n{"text": "A dog", "pair": "a man"}'))[0] == [None, *PAIR_ROW]


def test_quote_marks_never_join_rows_or_cells(read):
    texts = ['"Unclosed quote here', "bad film", "short row", 'it is 7"', "ok"]
    assert read(FILES / "plain_quotes_short_row.tsv")[0] == [[text] for text in texts]
    assert read(written("rows.tsv", 'text\tpair\tlabel\n"a\tb"\tred\n'))[0] == [['"a', 'b"']]


@pytest.mark.parametrize(
    ("content", "flags", "rows"),
    [
        ((FILES / "colour_codes.csv").read_bytes().partition(b"2,")[0], [], [["[32mA fine film, truly. [0m"]]),
        ("text\ncafé\nnaïve\n".encode() + b"\xa9\n", [], [["café"], ["naïve"], None]),
        ("text\n“a”\n".encode("cp1252"), ["--charset", "iso-8859-1"], [["“a”"]]),
        ("text\ra\rZoë\r".encode("utf-16-le"), [], [["a"], ["Zoë"]]),
    ],
    ids=["colour codes", "a stray byte", "latin-1", "no BOM, and CR"],
)
def test_a_tables_bytes(read, content, flags, rows):
    texts, _ = read(written("rows.csv", content), *flags)
    assert [row and [row[0].replace("\x1b", " ").strip()] for row in texts] == rows


def test_rows_before_the_damage_are_answered(read):
    texts, complaints = read(written("rows.csv", 'text\na\nb\n"c\n'))
    assert (texts, "rows.csv:4: bad quoting" in complaints) == ([["a"], ["b"]], True)


def test_rows_can_come_through_a_pipe(read):
    os.mkfifo("pipe")
    threading.Thread(target=written, args=("pipe", "text\na dog\n"), daemon=True).start()
    assert read("pipe")[0] == [["a dog"]]


@pytest.mark.parametrize(
    ("name", "header", "row"), [("r.tsv", "text\n", "a dog\n"), ("r.jsonl.gz", "", '{"text": "a"}\n')]
)
def test_rows_are_not_kept_in_memory(name, header, row):
    data = (header + row * 30_000).encode()
    parser = Parser()
    items.add_arguments(parser)
    add_model_flags(parser)
    arguments = parser.parse_args(["--file", written(name, gzip.compress(data) if name.endswith(".gz") else data)])
    tracemalloc.start()
    count = sum(1 for _ in items.from_arguments(arguments))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (count, peak < 1_000_000) == (30_000, True)


def test_numbers_count_the_models_outputs_and_minus_one_is_no_label(ask, client):
    rows = json_lines((FILES / "int_labels.jsonl").read_text())
    labelled = [row for row in rows if row["label"] >= 0]
    predictions = client.predict([Text(row["text"]) for row in labelled], model="bert")
    right = sum(p.label == LABELS[row["label"]] for p, row in zip(predictions, labelled, strict=True))
    as_pandas_saves_them = "text,label\n" + "".join(f"{row['text']},{row['label']:.1f}\n" for row in rows)
    for file in FILES / "int_labels.jsonl", written("rows.csv", as_pandas_saves_them):
        status, output, complaints = ask("evaluate", file, "--model", "bert", "--json")
        summary = json.loads(output)
        assert (status, summary["correct"], summary["unlabelled"]) == (0, right, len(rows) - len(labelled))
        assert "0 = red, 1 = green" in complaints


@pytest.mark.parametrize(
    ("file", "labels"),
    [
        (lambda: FILES / "int_labels.jsonl", "0, 1"),
        (lambda: FILES / "nfd_label.csv", "Diniroé, negative"),
        (lambda: written("r.csv", "text,label\na,10\na,9\nb,9.0\n"), "9, 10"),
    ],
)
def test_the_classes_that_are_learnt(igserve, checkpoints, file, labels):
    assert f"Labels, in order: {labels}\n" in finetune(igserve, checkpoints, file())[1]


@pytest.mark.parametrize(
    ("file", "causes"),
    [
        (lambda: FILES / "mixed_number_labels.jsonl", ["lists at", ".jsonl:31 (", "NaN or infinity at", ".jsonl:32 ("]),
        (lambda: written("r.jsonl", '{"text": "a", "label": "a"}\n{"text": "a", "label": 2.4}'), ["r.jsonl:2 (2.4)"]),
        (lambda: written("r.csv", "text;label\na;2,4\nb;['x', 'y']\n"), ["regression", "lists"]),
        (lambda: written("r.csv", "text,label\na,red\nb,blue\nc,red|blue\n"), ["lists at r.csv:4 (red|blue)"]),
        (lambda: written("r.csv", "text,category\na,red\n"), ["--columns label=NAME (columns found: text, category)"]),
    ],
)
def test_scores_and_lists_never_become_classes(ask, igserve, checkpoints, file, causes):
    for status, _, complaint in finetune(igserve, checkpoints, file()), ask("evaluate", file(), "--model", "bert"):
        assert (status, [cause for cause in causes if cause not in complaint]) == (2, [])


def test_evaluate_takes_named_columns(ask, client):
    label = client.predict(Pair("a", "b"), model="bert").label
    file = written("rows.csv", f"q,answer,category\na,b,{label}\n")
    assert "100.0%" in ask("evaluate", file, "--model", "bert", "--columns", "text=q,pair=answer,label=category")[1]


def test_labels_can_be_taken_as_they_are_written(igserve, checkpoints):
    file = written("rows.csv", "text,label\na,-1\nb,1.5\nc,1\n")
    assert "--literal-labels" in finetune(igserve, checkpoints, file, "--task", "single_label")[2]
    assert "Labels, in order: -1, 1.5, 1\n" in finetune(igserve, checkpoints, file, "--literal-labels")[1]


@pytest.mark.parametrize("text", ["a très good film", "naïve but fun", "voilà the end"])
def test_one_accent_in_an_english_table_from_excel(read, text):
    table = "text\r\n" + "The film was long and the acting was better than the story\r\n" * 60 + text
    assert read(written("rows.csv", table.encode("cp1252")))[0][-1] == [text]


@pytest.mark.parametrize(
    ("content", "flags", "texts"),
    [
        ('id\ttext\tlabel\n1\t"a\tred\n2\tdog"\n3\tman\tblue\n', [], ['"a', 'dog"', "man"]),
        ('text\tlabel\n"a\tred\t\ndog\tblue\t\nman"\tred\t\n', [], ['"a', "dog", 'man"']),
        ('id\ttext\r\n1\t"a\ndog\tman"\r\n2\t"""a"""\r\n', [], ["a dog man", '"a"']),
        ('id\ttext\r\n1\t"a\ndog\tman"\r\n', ["--quotes", "cells"], ["a dog man"]),
    ],
    ids=["a short row", "trailing tabs", "doubled marks", "by the flag"],
)
def test_whether_a_tsv_files_quote_marks_are_text(read, content, flags, texts):
    assert read(written("rows.tsv", content), *flags)[0] == [[text] for text in texts]

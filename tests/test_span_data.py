"""From tagged tokens and field values to trained models, their figures and their explanations."""

import csv
import json
import random
from pathlib import Path

import pytest

from benchmarks.server import running_server
from benchmarks.synthetic import save_checkpoint
from igserve.cli.items import RowItems
from igserve.cli.main import main
from igserve.cli.rows import Format
from igserve.client import Client, Page, Text
from igserve.client.true_spans import FieldValues
from igserve.export.description import Policy
from igserve.export.finetuning.base import Base
from igserve.export.finetuning.corpus import Corpus
from igserve.export.finetuning.datasets import TrainingRows
from igserve.export.finetuning.objectives import TokenLabels
from igserve.v1 import explainer_pb2 as pb
from tests.examples import json_lines
from tests.test_tasks import QUICK, SMALL

FILLERS = ["the", "a", "is", "in", "on", "and", "of"]
TAGS = ["O", "B-PER", "I-PER"]
WINDOW = 18

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


def tagged(draw):
    """The words "man dog" are a person if the sentence says "reply"."""
    tokens, has_cue = draw.choices(FILLERS, k=draw.randint(3, 14)), draw.random() < 0.5
    tokens[draw.randrange(len(tokens))] = "reply" if has_cue else "cart"
    at = draw.randint(0, len(tokens))
    tags = ["O"] * at + (TAGS[1:] if has_cue else ["O", "O"]) + ["O"] * (len(tokens) - at)
    return [*tokens[:at], "man", "dog", *tokens[at:]], tags


def shop_page(draw, price):
    """Its price is the number in bold."""
    parts = [f"<p>{' '.join(draw.choices(FILLERS, k=5))} {draw.randint(100, 999)}</p>" for _ in range(3)]
    parts.insert(draw.randint(0, 3), f"<b>price {price}</b>")
    return f"<html><body>{''.join(parts)}</body></html>"


def write_rows(file, rows):
    Path(file).write_text("\n".join(map(json.dumps, rows)))
    return file


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root, draw = tmp_path_factory.mktemp("spans"), random.Random(0)
    names = [dict(zip(("tokens", "ner_tags"), tagged(draw), strict=True)) for _ in range(400)]
    shops = [
        {"html": shop_page(draw, price), "fields": {"price": price}} for price in draw.choices(range(10, 99), k=60)
    ]
    for name, family, rows in ("names", "bert", names), ("shops", "markuplm", shops):
        base, train = save_checkpoint(root / family, family, SMALL), write_rows(root / f"{name}.jsonl", rows)
        flags = "--base", base, "--train", train, "--dev-share", 0.1, "--max-length", WINDOW, "--epochs", 6, *QUICK
        assert main(["finetune", *map(str, flags), "--out", str(root / name)]) == 0
        assert main(["export", str(root / name), "--no-graphs", "--out", str(root / "bundles" / name)]) == 0
    return root


@pytest.fixture(scope="module")
def client(root):
    with running_server(*(root / "bundles").iterdir()) as server, Client(server.address) as client:
        yield client


@pytest.mark.parametrize("rule", ["adaptive", "secant"])
def test_the_planted_cue_ranks_first_beside_the_spans_own_words(client, rule):
    e = client.explain(Text("the reply of a man dog is"), model="names", rule=rule)
    context = [word for word in e.words if not e.explained_span().covers(word)]
    assert (e.subject(), max(context, key=lambda word: word.score).text) == ("“man dog” is PER", "reply")
    e = client.explain(Page(shop_page(random.Random(1), 42)), model="shops", rule=rule)
    (span,) = e.prediction.spans
    assert (span.text, span.xpath, max(e.nodes, key=lambda n: n.score).index) == ("42", "/html/body/b", span.node)


def test_a_span_is_found_whole_wherever_the_windows_are_cut(client):
    texts = [Text("the " * n + "reply man dog reply" + " the" * (50 - n)) for n in range(50)]
    found = [[(span.text, span.start) for span in p.spans] for p in client.predict(texts, model="names")]
    assert found == [[("man dog", 4 * n + 6)] for n in range(50)]


def save_as_numbers(rows):
    lines = ({"id": str(n), "tokens": t, "ner_tags": [*map(TAGS.index, tags)]} for n, (t, tags) in enumerate(rows))
    return write_rows("rows.jsonl", lines), "--tags", ",".join(TAGS)


def save_as_table(rows):
    with Path("rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("tokens", "tags"), *rows])
    return ("rows.csv",)


def save_as_conll(rows):
    blocks = ("".join(f"{token} NN {tag}\r\n" for token, tag in zip(*row, strict=True)) for row in rows)
    Path("train.txt").write_text("-DOCSTART- -X- O\r\n\r\n# sent_id = 1\r\n" + "\r\n".join(blocks), "utf-8-sig")
    return ("train.txt",)


def save_with_an_index_and_nested_tags(rows):
    blocks = ("".join(f"{n}\t{a}\t{b}\tO\n" for n, (a, b) in enumerate(zip(*row, strict=True), 1)) for row in rows)
    Path("train.tsv").write_text("".join(f"#\tsource\t[2009]\n# text = a B-12\n{block}\n" for block in blocks))
    return ("train.tsv",)


def save_under_a_header_in_another_scheme(rows):
    tags = {"O": "o", "B-PER": "B_PER", "I-PER": "M-PER"}
    blocks = ("".join(f"{token}\t{tags[tag]}\tO\n" for token, tag in zip(*row, strict=True)) for row in rows)
    Path("train.tsv").write_text("tokens\tnames\tplaces\n" + "\n".join(blocks))
    return "train.tsv", "--columns", "label=names"


@pytest.mark.parametrize(
    "save",
    [
        save_as_numbers,
        save_as_table,
        save_as_conll,
        save_with_an_index_and_nested_tags,
        save_under_a_header_in_another_scheme,
    ],
)
def test_each_form_of_tags_gives_the_figures_of_their_counts(ask, save):
    """The model finds "man dog" after "reply": rightly, with the wrong end, and where there is none. It misses two."""
    found, missed = ["reply", "man", "dog", "a"], ["cart", "man", "dog", "a"]
    whole, half = ["O", "B-PER", "I-PER", "O"], ["O", "B-PER", "O", "O"]
    rows = [(found, whole)] * 3 + [(found, half), (found, ["O"] * 4), (missed, whole), (missed, half)]
    summary = json.loads(ask("evaluate", *save(rows), "--model", "names", "--json")[1])
    assert summary["by_label"] == {
        "PER": pytest.approx({"precision": 3 / 5, "recall": 3 / 6, "f1": 6 / 11, "support": 6})
    }
    explained = json_lines(ask("explain", "--file", summary["misclassified"], "--model", "names", "--json")[1])
    assert [(each["span"], each["target"]) for each in explained] == [(0, "PER")] * 2
    flags = "--model", "names", "--tags", ",".join(TAGS), "--json"
    again = json.loads(ask("evaluate", summary["misclassified"], *flags)[1])
    assert again["by_label"]["PER"] == {"precision": 0, "recall": 0, "f1": 0, "support": 1}


@pytest.mark.parametrize(
    ("content", "cells"),
    [
        ("File\tO\nmenu\tO\n#\tO\n", {"text": "File menu #"}),
        ("Report S-100\ntext,label\nA dog,pet\n", {"text": "A dog"}),
        ("text\tlabel\nAda\tO\nBob\tB\n", {"text": "Ada"}),
        ("tokens,tags\n[ 1 ] Ada [ 2 ],O O O B O O O\n", {"text": "[ 1 ] Ada [ 2 ]"}),
        ('{"text": "Ada!", "tokens": ["Ada", "!"], "ner_tags": ["B", "O"], "label": "x"}', {"text": "Ada!"}),
        ("tokens,tags\nAda left,B-PER O\nit rained,O O\n", {"text": "Ada left"}),
        ("a O\nNew York B-LOC\nb O\n", {}),
    ],
)
def test_tagged_tokens_and_tables_are_told_apart(content, cells):
    Path("rows.txt").write_text(content)
    assert next(iter(RowItems(Path("rows.txt"), Format(None, {}, None)))).cells == cells


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"text": "Ada", "tokens": ["Ada"], "labels": [1]}, "may mark spans"),
        ({"text": "Ada", "label": [[0, 3, "PER"]]}, "may mark spans"),
        ({"text": "Ada", "tokens": ["Ada"], "ner_tags": ["B-PER"]}, "--columns tokens=NAME"),
        ({"tokens": ["Ada"], "ner_tags": ["O", "O"]}, "it has 1 tokens and 2 tags"),
    ],
)
def test_spans_do_not_train_as_another_task(root, igserve, row, cause):
    status, _, complaints = igserve(
        "finetune", "--base", root / "bert", "--train", write_rows("r.jsonl", [row]), "--out", "o"
    )
    assert (status, cause in complaints) == (2, True)


def test_the_longer_of_two_values_is_tagged_and_windows_without_a_word_are_not_drawn(root):
    corpus = Corpus(Base(str(root / "markuplm"), Policy(max_length=WINDOW), 0, labels_tokens=True).reader)
    values = FieldValues((("brand", ("man",)), ("name", ("man dog",))))
    corpus.add(pb.Input(page=pb.Page(html=f"<p>man dog {'zq' * 200}</p>")), values)
    (example,) = corpus.examples
    assert example.label.tags == ("B-name", "I-name", "O")
    targets = TokenLabels([example.label]).targets(example, ["O", "B-name", "I-name"])
    rows = TrainingRows([example], [targets], 4, 1, 0).rows
    assert (len(targets) > 4, [max(row.target) for row in rows]) == (True, [2])


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"tokens": ["a"], "ner_tags": [1]}, "r.jsonl:2: its tag 1 has no name"),
        ({"tokens": ["a"], "ner_tags": ["O", "O"]}, "r.jsonl:2: it has 1 tokens and 2 tags"),
        ({"tokens": ["a"], "ner_tags": ["B-ORG"]}, "unknown label 'ORG'"),
        ({"text": "a", "label": "PER"}, "neither tokens with tags, nor fields"),
    ],
)
def test_rows_that_could_be_misread_are_refused(ask, row, cause):
    file = write_rows("r.jsonl", [{"tokens": ["a"], "ner_tags": ["O"]}, row])
    status, _, complaints = ask("evaluate", file, "--model", "names")
    assert (status, cause in complaints) == (2, True)


def test_fields_are_scored_by_their_likeliest_span_and_absent_values_are_reported(root, ask, igserve):
    draw, values = random.Random(2), ["42.00", ["7", "42"], 13, None]
    file = write_rows("r.jsonl", [{"html": shop_page(draw, 42), "fields": {"price": value}} for value in values])
    summary = json.loads(ask("evaluate", file, "--model", "shops", "--json")[1])
    assert summary["by_label"]["price"] == pytest.approx(
        {"precision": 2 / 4, "recall": 2 / 3, "f1": 4 / 7, "support": 3}
    )
    _, output, complaints = igserve("finetune", "--base", root / "shops", "--train", file, "--out", "tuned", *QUICK)
    assert ("r.jsonl:3: could not find its price, 13" in complaints, complaints.count("could not")) == (True, 1)
    assert "Task: token_labels" in output


def test_spans_on_a_terminal_and_in_reports(ask):
    text = "the reply man dog"
    assert "man dog" in ask("predict", "--model", "names", "--text", text, "--report", "p.html")[1]
    assert (
        "Why “man dog” is PER rather than O"
        in ask("explain", "--model", "names", "--text", text, "--span", 0, "--against", "O", "--report", "e.html")[1]
    )
    assert ("<bdi>man dog</bdi>" in Path("p.html").read_text(), Path("e.html").read_text().count('"explained"')) == (
        True,
        2,
    )
    assert "it finds none" in ask("explain", "--model", "names", "--text", "a cart")[2]


@pytest.mark.parametrize(
    ("value", "text", "found"),
    [
        ("15.99", "15,99 € or $15.99, not 115.99 or 15.991", ["15,99", "15.99"]),
        ("2433", "2,433.00 or 2 433, not 2433.5 or A2433", ["2,433.00", "2 433"]),
        ("19.50", "19.5 and EUR19,50", ["19.5", "19,50"]),
        ("2.5", "2,500 or 2.50", ["2.50"]),
        ("Vi", "Việt", []),
        ("01245", "1245 01245", ["01245"]),
        ("Jack Daniel's", "JACK  DANIEL’S", ["JACK  DANIEL’S"]),
        ("C++", "C++ 用C++的", ["C++", "C++"]),
    ],
)
def test_values_as_pages_spell_them(value, text, found):
    assert [text[start:end] for _, start, end in FieldValues((("field", (value,)),)).places_in(text)] == found


@pytest.mark.parametrize(
    ("text", "is_right"), [("EUR9.99", True), ("9,99zł", True), ("$ 9.99", True), ("was 9.99", False), ("19.99", False)]
)
def test_a_currency_may_touch_a_predicted_value(text, is_right):
    assert FieldValues((("price", ("9.99",)),)).has("price", text) == is_right

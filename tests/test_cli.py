import gzip
import json
from dataclasses import asdict, replace

import pytest

from igserve.cli import views
from igserve.client import Pair
from tests.examples import HTML, PAGE, PAIR, json_lines

PAIR_FLAGS = "--model", "bert", "--text", PAIR.first, "--pair", PAIR.second
ROWS = [Pair("A dog, running", "Zoë's café is naïve; très bien"), Pair('The "man"', "a car")]
CSV = 'text,pair\n"A dog, running","Zoë\'s café is naïve; très bien"\n"The ""man""",a car\n'


@pytest.fixture
def page_file(tmp_path):
    (tmp_path / "page.html.gz").write_bytes(gzip.compress(HTML.encode()))
    return tmp_path / "page.html.gz"


def test_explain_ranks_a_pages_nodes(ask, client, page_file):
    status, output, _ = ask("explain", "--model", "visible", "--html", page_file, "--top-k", 3)
    strongest = sorted(client.explain(PAGE, model="visible").nodes, key=lambda node: -abs(node.score))[:3]
    assert status == 0
    rows = [line.split() for line in output.splitlines() if "/html/" in line]
    assert rows == [
        [f"{node.score:+.4f}", f"{node.structure_score:+.4f}", *node.text.split(), node.xpath] for node in strongest
    ]


def test_explain_colours_words_on_a_terminal_only(ask, monkeypatch):
    output = ask("explain", *PAIR_FLAGS)[1]
    assert f"{PAIR.first}\n{PAIR.second}\n" in output
    assert "\x1b" not in output
    for name, value in {"FORCE_COLOR": "1", "COLORTERM": "truecolor", "TERM": "xterm"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("NO_COLOR", raising=False)
    _, output, progress = ask("explain", *PAIR_FLAGS)
    assert "\x1b[38;2;0;0;0;48;2;" in output
    assert "0:00:00 left" in progress


def test_explain_prints_the_top_tokens(ask, client):
    output = ask("explain", *PAIR_FLAGS, "--levels", "token", "--top-k", 2)[1]
    top = client.explain(PAIR, model="bert", levels=["token"], top_k=2).tokens
    rows = sorted((line.split()[1:] for line in output.splitlines() if line[:1] in ("+", "-")), key=lambda r: int(r[0]))
    assert rows == [[str(token.index), token.text] for token in top]


def test_explain_says_when_an_answer_deserves_doubt(ask):
    plain = ask("explain", *PAIR_FLAGS)[1]
    assert "estimated error" in plain
    assert "did not converge" not in plain
    assert "mean little" not in plain
    assert "did not converge to 0.01%" in ask("explain", *PAIR_FLAGS, "--tolerance", 1e-4, "--max-steps", 6)[1]
    assert "error unknown" in ask("explain", *PAIR_FLAGS, "--steps", 5)[1]


def test_explain_says_when_the_input_scores_as_the_baseline_does(client, capsys):
    e = client.explain(PAIR, model="bert")
    views.show_explanation(replace(e, baseline_score=e.input_score - 0.01), top_k=1)
    assert "mean little" in capsys.readouterr().out


def test_json_is_the_clients_result(ask, client):
    options = {"target": "red", "against": "blue", "baseline": "zero", "steps": 3, "rule": "riemann_left"}
    output = ask("explain", *PAIR_FLAGS, "--json", *(f"--{name}={value}" for name, value in options.items()))[1]
    assert json.loads(output) == asdict(client.explain(PAIR, model="bert", **options))
    assert json.loads(ask("predict", *PAIR_FLAGS, "--json")[1]) == asdict(client.predict(PAIR, model="bert"))
    assert json.loads(ask("inspect", *PAIR_FLAGS, "--json")[1]) == asdict(client.inspect(PAIR, model="bert"))
    assert json_lines(ask("models", "--json")[1]) == [asdict(model) for model in client.list_models()]


def test_predict_inspect_and_models_for_people(ask, client, page_file):
    prediction = client.predict(PAIR, model="bert")
    assert ask("predict", *PAIR_FLAGS)[1].startswith(f"{prediction.label} {max(prediction.probabilities):.1%}")
    inspected = ask("inspect", "--model", "visible", "--html", page_file, "--max-windows", 1)[1]
    assert "Read 10 of" in inspected
    assert "/html/body/h1" in inspected
    assert "pages, 12 tokens, visible nodes" in ask("models")[1]


@pytest.mark.parametrize("command", ["explain", "inspect"])
def test_a_pages_text_cannot_steer_the_terminal(ask, tmp_path, command):
    (tmp_path / "page.html").write_text("<p\x1b[1m>[bold]a \x1b]0;title\x07 \u202eb \x9b2J</p>", "utf-8")
    flags = "--html", tmp_path / "page.html", "--charset", "utf-8", "--levels", "node,word,token"
    output = ask(command, "--model", "visible", *flags)[1]
    assert "[bold]a" in output
    assert not set(output) & set("\x1b\x07\u202e\x9b")


@pytest.mark.parametrize(
    ("cause", "arguments"),
    [
        ("No such file", ["--model", "visible", "--html", "missing.html"]),
        ("No such file", ["--model", "bert", "--file", "missing.csv"]),
        ("the text is empty", ["--model", "bert", "--text", ""]),
        ("unknown model", ["--model", "nope", "--text", "a"]),
        ("unknown label", ["--model", "bert", "--text", "a", "--target", "nope"]),
        ("--pair goes with --text", ["--html", "a.html", "--pair", "b"]),
        ("not a whole number", ["--text", "a", "--steps", "-1"]),
    ],
)
def test_bad_input_is_one_line_and_status_2(ask, cause, arguments):
    status, output, complaint = ask("explain", *arguments)
    assert (status, output, complaint.count("\n")) == (2, "", 1)
    assert cause in complaint


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("plain.csv", CSV.encode()),
        ("bom.csv", CSV.replace("\n", "\r\n").encode("utf-8-sig")),
        ("wide.csv", CSV.encode("utf-16")),
        ("titled.csv", f"My pairs\n\n{CSV},\n\n".replace("text,pair", "Premise, HYPOTHESIS ").encode()),
        ("semicolons.csv", CSV.replace('",', '";').replace("text,", "text;").encode()),
        ("rows.jsonl", "\n\n".join(json.dumps({"sentence1": p.first, "sentence2": p.second}) for p in ROWS).encode()),
    ],
)
def test_row_files_as_people_save_them(ask, client, tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    status, output, _ = ask("inspect", "--model", "roberta", "--file", tmp_path / name, "--json")
    expected = [asdict(client.inspect(pair, model="roberta"))["tokens"] for pair in ROWS]
    assert (status, [line["tokens"] for line in json_lines(output)]) == (0, expected)


@pytest.mark.parametrize(
    ("name", "data", "texts"),
    [
        ("corpus.tsv", b'id\ttext\n1\t"a dog\n2\t"a" man\n3\tcar"\n', ['"adog', '"a"man', 'car"']),
        ("sheet.tsv", b'id\ttext\n1\t"a ""dog"""\n2\t"a\nman"\n', ['a"dog"', "aman"]),
        ("one.tsv", b"text\na, dog\n", ["a,dog"]),
        ("titled.csv", b"Text\nFile,export.csv\nid;text\n1;a dog\n", ["adog"]),
        ("stray.jsonl", '{"text": "it’s café"}\n'.encode() + b'{"text": "\xff"}\n', ["it’scafé", None]),
        ("labels.jsonl", b'{"text": "a", "label": [0, 1]}\n{"text": ["a"]}', ["a", None]),
    ],
)
def test_rows_keep_their_own_text(ask, tmp_path, name, data, texts):
    (tmp_path / name).write_bytes(data)
    lines = json_lines(ask("inspect", "--model", "bert", "--file", tmp_path / name, "--json")[1])
    assert ["".join(word["text"] for word in line["words"]) if "words" in line else None for line in lines] == texts


def test_a_guessed_encoding_is_named_and_can_be_overridden(ask, tmp_path):
    (tmp_path / "rows.csv").write_text("text\n£5 or €5\n", "cp1252")
    command = "inspect", "--model", "bert", "--file", tmp_path / "rows.csv", "--json"
    assert "is not UTF-8" in ask(*command)[2]
    assert [word["text"] for word in json.loads(ask(*command, "--charset", "cp1252")[1])["words"]] == ["£5", "or", "€5"]


def test_a_bad_row_gets_its_own_error_and_the_rest_go_on(ask, page_file):
    rows = ["{", '{"html": ""}', '{"file": "missing.html"}', '{"id": 7, "file": "page.html.gz", "target": "blue"}']
    (file := page_file.parent / "rows.jsonl").write_text("\n".join(rows))
    status, output, complaints = ask("explain", "--model", "visible", "--file", file, "--json")
    *failed, good = json_lines(output)
    assert (status, complaints.count(f"{file}:"), good["id"], good["target"]) == (2, 1 + 3, "7", "blue")
    assert [(line["id"], "error" in line) for line in failed] == [(f"{file}:{number}", True) for number in (1, 2, 3)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,b\n1,2\n", "no header"),
        ("text\n", "no rows"),
        ("text,premise\na,b\n", "two columns"),
        ("text,pair\na,b,c\n", "more cells than the header"),
        ('text,pair\n"a,b\nc,d\n', "rows.csv:2: bad quoting"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(ask, tmp_path, text, cause):
    (tmp_path / "rows.csv").write_text(text)
    status, _, complaint = ask("predict", "--model", "bert", "--file", tmp_path / "rows.csv")
    assert status == 2
    assert cause in complaint

"""What the commands write and print, when the disk is full or the data is not the usual."""

import json
import resource
import signal
import subprocess
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest
import transformers as hf

from benchmarks.synthetic import LABELS
from igserve.cli import metric_views, views
from igserve.client.metrics import SingleLabelTally
from tests.examples import PAIR

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


@contextmanager
def files_limited_to(size):
    """Writes fail half way, as on a full disk."""
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.fixture
def rows(tmp_path):
    """Each text has every label, so most are misclassified. One does not fit the window."""
    texts = "a dog", "a man " * 400
    (file := tmp_path / "my rows.csv").write_text("text,label\n" + "".join(f"{t},{c}\n" for t in texts for c in LABELS))
    return file


def test_a_full_disk_leaves_the_old_report_whole(ask):
    command = "explain", "--model", "bert", "--text", "a dog", "--report", "why.html"
    Path("why.html").symlink_to("real.html")
    assert ask(*command)[0] == 0
    good = Path("real.html").read_bytes()
    with files_limited_to(len(good) // 2):
        status, _, complaint = ask(*command)
    assert (status, "cannot write why.html" in complaint) == (2, True)
    assert (Path("why.html").read_bytes(), len(list(Path().iterdir()))) == (good, 2)


@pytest.mark.parametrize("share", [0.5, 1.5], ids=["the weights", "the optimiser's state"])
def test_a_full_disk_stops_training_and_export_with_one_line(igserve, checkpoints, rows, share):
    command = "finetune", "--base", checkpoints["bert"], "--train", rows, "--out", "tuned", "--epochs", 1
    size = (checkpoints["bert"] / "model.safetensors").stat().st_size
    with files_limited_to(int(share * size)):
        status, _, complaint = igserve(*command)
    assert (status, "no space left; make room, and repeat the command" in complaint) == (2, True)
    assert igserve(*command)[0] == 0
    with files_limited_to(size // 2):
        status, _, complaint = igserve("export", "tuned")
    assert (status, "no space left" in complaint, list(Path("bundles").iterdir())) == (2, True, [])


def test_evaluate_gives_its_figures_where_it_cannot_write(ask, rows):
    with files_limited_to(0):
        status, output, complaint = ask("evaluate", rows, "--model", "bert")
    assert (status, "Accuracy 33.3%" in output, "cannot write misclassified.jsonl" in complaint) == (0, True, True)
    assert "To see why" not in output


def test_evaluate_cuts_long_rows_if_asked_and_its_hint_runs_as_printed(ask, rows):
    status, output, _ = ask("evaluate", rows, "--model", "bert", "--truncate", "--misclassified", "the rest.jsonl")
    assert (status, "2 of 6" in output, "3 did not fit" in output) == (0, True, True)
    hint = output.splitlines()[-1].partition(": ")[2]
    explained = subprocess.check_output(f"{hint} --json --steps 1", shell=True, text=True)
    assert ["words" in json.loads(line) for line in explained.splitlines()] == [True] * 4


def test_many_classes_fit_a_terminal(capsys, client, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    labels = [f"the_customers_intent_{number}" for number in range(77)]
    tally, prediction = SingleLabelTally(labels), client.predict(PAIR, model="bert")
    for true, predicted in [*zip(labels, labels, strict=True), *[(labels[3], labels[5])] * 7]:
        tally.add(true, replace(prediction, label=predicted))
    metric_views.show_single_label(tally.summary() | {"evaluated": 84}, "")
    lines = capsys.readouterr().out.splitlines()
    assert (max(map(len, lines)) <= 80, lines[-1].split()) == (True, ["7", labels[3], labels[5]])
    views.show_prediction(
        replace(client.predict(PAIR, model="bert"), labels=labels, logits=[0] * 77, probabilities=[0] * 77)
    )
    assert "69 more" in capsys.readouterr().out


def test_the_caution_does_not_depend_on_what_is_listed(client, monkeypatch):
    monkeypatch.setattr("igserve.client.results._SMALLEST_CHANGE", 0)  # the tiny model's scores are all small
    whole = client.explain(PAIR, model="bert", steps=5)
    change = 0.049 * sum(abs(word.score) for word in whole.words)
    for options in {}, {"top_k": 1}, {"levels": ["token"]}:
        e = client.explain(PAIR, model="bert", steps=5, **options)
        assert [bool(replace(e, baseline_score=e.input_score - c).cautions()) for c in (change, 1.1 * change)] == [1, 0]


def test_several_gpus_change_neither_the_batch_nor_the_warm_up(igserve, checkpoints, rows, monkeypatch):
    seen = []

    def train(trainer, **_):
        monkeypatch.setattr(hf.TrainingArguments, "n_gpu", 4)
        seen.append((trainer.args.train_batch_size, trainer.args.warmup_steps))
        raise KeyboardInterrupt

    monkeypatch.setattr(hf.Trainer, "train", train)
    igserve("finetune", "--base", checkpoints["bert"], "--train", rows, "--out", "t", "--batch-size", 2, "--epochs", 10)
    assert seen == [(2, 4)]

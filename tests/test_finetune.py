"""From labelled files to a served model. Each label has a cue word, which a tiny model learns in seconds."""

import gzip
import json
import random

import numpy as np
import pytest
import torch
import transformers as hf
from filelock import FileLock
from safetensors.torch import load_file

from benchmarks.peers import Peer
from benchmarks.server import running_server
from benchmarks.synthetic import WORDS, save_checkpoint
from igserve.client import Client, Page, Pair
from igserve.export.description import Policy
from igserve.export.finetuning import training
from igserve.export.finetuning.base import Base
from igserve.export.finetuning.corpus import Corpus
from igserve.export.finetuning.datasets import TrainingRows
from igserve.v1 import explainer_pb2 as pb

CUES = {"shop": "cart", "forum": "reply"}
FILLERS = [word for word in WORDS if word not in CUES.values()]
SMALL = {"num_hidden_layers": 1, "num_attention_heads": 2, "hidden_size": 32, "initializer_range": 0.05}
QUICK = "--learning-rate", 0.005, "--batch-size", 8, "--device", "cpu"


def words(draw, count):
    return " ".join(draw.choices(FILLERS, k=count))


def pairs(count, seed=0):
    draw = random.Random(seed)
    labels = draw.choices(list(CUES), k=count)
    return [(words(draw, draw.randint(2, 6)), f"{words(draw, 2)} {CUES[label]}", label) for label in labels]


def write_pairs(file, rows):
    file.write_text("sentence1\tsentence2\tgold_label\n" + "".join("\t".join(row) + "\n" for row in rows))
    return file


def page(draw, label):
    """Its first window tells nothing, and its script misleads."""
    (other,) = set(CUES) - {label}
    later = "".join(f"<p>{words(draw, 1)}</p><b>{CUES[label]}</b>" for _ in range(20))
    return f"<html><script>{CUES[other]}</script><h1>{words(draw, 14)}</h1>{later}</html>"


@pytest.fixture(scope="module")
def bases(tmp_path_factory):
    """The page model has no classifier, and the others have one with other labels."""
    root = tmp_path_factory.mktemp("bases")
    folders = {family: save_checkpoint(root / family, family, SMALL) for family in ("bert", "distilbert", "markuplm")}
    hf.AutoModel.from_pretrained(folders["markuplm"]).save_pretrained(folders["markuplm"])
    return folders


@pytest.fixture
def finetune(igserve, bases, tmp_path):
    def run(train, *flags, base="bert", out="tuned"):
        return igserve(
            "finetune", "--base", bases.get(base, base), "--train", train, "--out", tmp_path / out, *QUICK, *flags
        )

    return run


def test_pages_and_pairs_go_from_files_to_explanations(finetune, igserve, tmp_path):
    draw = random.Random(0)
    for label in CUES:
        (folder := tmp_path / "data" / label).mkdir(parents=True)
        for number in range(10):
            (folder / f"{number}.html.gz").write_bytes(gzip.compress(page(draw, label).encode()))
    (tmp_path / "data/shop").symlink_to((tmp_path / "data/shop").rename(tmp_path / "elsewhere"))
    (tmp_path / "data/loose.html").write_text("<p>a dog")
    (folder / "blank.html").write_text("<script>reply</script>")
    status, out, err = finetune(tmp_path / "data", "--max-length", 16, "--epochs", 8, base="markuplm", out="pages")
    assert status == 0
    assert "20 inputs (10 forum, 10 shop); 1 unlabelled left out; 1 failed left out" in out
    assert "20 do not fit one window of 16 tokens" in out
    assert "blank.html: the page has no nodes" in err

    unlabelled = [("a dog", "a man", "-"), ("a dog", "a car", "")]
    train, dev = (
        write_pairs(tmp_path / "train.tsv", pairs(120) + unlabelled),
        write_pairs(tmp_path / "dev.tsv", pairs(20, 1)),
    )
    status, out, _ = finetune(train, "--dev", dev, out="pairs")
    assert status == 0
    assert "; 2 unlabelled left out" in out
    assert "100.0% right on the dev set" in out

    for name in "pages", "pairs":
        assert igserve("export", tmp_path / name, "--out", tmp_path / "bundles" / name)[0] == 0
    with running_server(*(tmp_path / "bundles").iterdir()) as server, Client(server.address) as client:
        pages = next(model for model in client.list_models() if model.name == "pages")
        assert (pages.nodes, pages.max_length, pages.labels) == ("visible", 16, ["forum", "shop"])
        for label, cue in CUES.items():
            (other,) = set(CUES) - {label}
            sample, pair = Page(page(draw, label)), Pair("a man sleeps", f"the dog {cue}")
            of_page, of_pair = (
                client.explain(x, model=m, against=other) for x, m in ((sample, "pages"), (pair, "pairs"))
            )
            assert (of_page.prediction.label, of_pair.prediction.label) == (label, label)
            peer = Peer(tmp_path / "pages")
            expected = peer.logits(peer.windows(sample, max_length=16, visible=True))
            np.testing.assert_allclose(of_page.prediction.logits, expected, atol=1e-4)
            for e, units in (of_page, of_page.nodes), (of_pair, of_pair.words):
                total = sum(unit.score for unit in units)
                assert total == pytest.approx(e.input_score - e.baseline_score, abs=0.05)
            for item, model in (sample, "pages"), (pair, "pairs"):
                secant = client.explain(item, model=model, against=other, rule="secant", levels=["word"])
                strongest = max(secant.words, key=lambda word: abs(word.score))
                assert (secant.target, strongest.text) == (label, cue)


def test_a_stopped_run_resumes_and_ends_with_the_same_weights(finetune, tmp_path, monkeypatch):
    train = write_pairs(tmp_path / "train.tsv", pairs(30))
    assert finetune(train, out="whole")[0] == 0
    on_save = training._Overseer.on_save

    def stop_in_the_second_epoch(self, args, state, control, **details):
        on_save(self, args, state, control, **details)
        if state.global_step == 6:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(training, "_SAVE_SECONDS", 0)
        patch.setattr(training._Overseer, "on_save", stop_in_the_second_epoch)
        assert finetune(train)[0] == 130
    assert not (tmp_path / "tuned").exists()
    (torn := tmp_path / "tuned.unfinished/checkpoint-7").mkdir()
    (torn / "trainer_state.json").touch()
    with FileLock(tmp_path / "tuned.unfinished/lock"):
        assert "another run is using" in finetune(train)[2]
    status, _, err = finetune(train, "--seed", 1)
    assert (status, "an unfinished run that differs in its seed" in err) == (2, True)

    status, _, err = finetune(train)
    assert (status, "resuming from" in err, (tmp_path / "tuned.unfinished").exists()) == (0, True, False)
    torch.testing.assert_close(*(load_file(tmp_path / name / "model.safetensors") for name in ("tuned", "whole")))


def test_the_best_epoch_is_kept(finetune, tmp_path):
    """The dev set's labels are the wrong way round, so that learning makes its score worse."""
    swapped = [(first, second, (set(CUES) - {label}).pop()) for first, second, label in pairs(20, 1)]
    train, dev = write_pairs(tmp_path / "train.tsv", pairs(24)), write_pairs(tmp_path / "dev.tsv", swapped)
    status, out, err = finetune(train, "--dev", dev, "--epochs", 14, base="distilbert")
    assert (status, "epoch 14: 0.0% right" in err) == (0, True)
    peer = Peer(tmp_path / "tuned")
    names = peer.model.config.id2label
    right = np.mean([names[peer.logits(peer.windows(Pair(a, b))).argmax()] == label for a, b, label in swapped])
    assert right > 0.3
    assert f"{right:.1%} right on the dev set" in out


def test_a_classifier_with_the_same_labels_is_kept_in_its_order(finetune, bases, tmp_path):
    rows = [{"text": "a dog", "label": label} for label in ("Blue", "green", "RED", "red", "x\ud800")]
    (train := tmp_path / "train.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert "Labels, in order: red, green, blue" in finetune(train, "--learning-rate", 1e-9)[1]
    heads = [
        load_file(folder / "model.safetensors")["classifier.weight"] for folder in (tmp_path / "tuned", bases["bert"])
    ]
    torch.testing.assert_close(*heads)


def test_batches_are_of_like_length_and_every_window_gets_its_turn(bases):
    base, draw = Base(str(bases["markuplm"]), Policy(max_length=16), seed=0), random.Random(0)
    corpus = Corpus(base.reader)
    for count in [*range(1, 14)] * 8 + [100]:
        corpus.add(pb.Input(page=pb.Page(html=f"<p>{words(draw, count)}")), "shop")
    targets = [[0] * len(example.windows) for example in corpus.examples]
    rows, seen = TrainingRows(corpus.examples, targets, windows_per_input=2, batch_size=4, seed=0), set()
    for epoch in range(40):
        rows.draw(epoch)
        lengths = np.array([len(row.window) for row in rows.rows[:104]]).reshape(-1, 4)
        assert (len(rows), np.ptp(lengths, axis=1).max() <= 1) == (
            sum(min(2, len(each.windows)) for each in corpus.examples),
            True,
        )
        assert np.diff(lengths[:, 0]).min() < 0
        seen |= {id(row.window) for row in rows.rows}
    assert len(seen) == sum(len(example.windows) for example in corpus.examples)


@pytest.mark.parametrize(
    ("rows", "dev_rows", "flags", "message"),
    [
        ([("a", "b", "shop")], None, [], "two labels or more, and the data has shop"),
        ([("a", "b", "-")], None, [], "has no labelled inputs"),
        ([("a", "", "shop")], None, [], "none of the inputs in"),
        (pairs(9), [("a", "b", "blog")], [], "the dev set has the label 'blog'"),
        (pairs(9), None, ["--nodes", "all"], "settings for page models"),
        (pairs(30), None, ["--learning-rate", 1e30], "no longer finite"),
    ],
)
def test_refusals(finetune, tmp_path, rows, dev_rows, flags, message):
    dev = ["--dev", write_pairs(tmp_path / "dev.tsv", dev_rows)] if dev_rows else []
    status, _, err = finetune(write_pairs(tmp_path / "train.tsv", rows), *dev, *flags)
    assert (status, message in err, (tmp_path / "tuned").exists()) == (2, True, False), err


def test_the_wrong_kind_of_base_and_a_used_folder_are_refused(finetune, tmp_path):
    train = write_pairs(tmp_path / "train.tsv", pairs(9))
    assert "reads pages, and" in finetune(train, base="markuplm")[2]
    for name, message in ("tuned.unfinished", "is in the way"), ("tuned", "never overwritten"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "notes.txt").write_text("mine")
        assert message in finetune(train)[2]
        assert (tmp_path / name / "notes.txt").read_text() == "mine"

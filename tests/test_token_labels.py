"""Models that label tokens, against transformers' pipeline and Captum."""

import random

import numpy as np
import pytest
import torch
import transformers as hf
from captum.attr import IntegratedGradients

from benchmarks.peers import Peer, relative_error
from benchmarks.server import running_server
from benchmarks.synthetic import WORDS, save_checkpoint
from igserve.client import Client, IgserveError, Page, Pair, Text
from igserve.export.description import Policy
from igserve.export.exporter import export
from igserve.runtime.bundle.files import TOKENIZER, Bundle
from igserve.runtime.inputs.reader import Reader
from igserve.runtime.inputs.tag_layout import TagLayout
from igserve.tags import runs_of
from igserve.v1 import explainer_pb2 as pb
from tests.examples import HTML, SHORT_WINDOW, token_scores

TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
FAMILIES = "bert", "electra", "markuplm"
SENTENCE = Text("the man xyz runs, and a dog sleeps in stock (boots) on the road!")
LONG = Text(" ".join(random.Random(0).choices(WORDS, k=40)))


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("token_labels")
    for family in FAMILIES:
        folder = save_checkpoint(root / family, family, id2label=dict(enumerate(TAGS)))
        model = hf.AutoModelForTokenClassification.from_pretrained(folder)
        torch.nn.init.normal_(model.classifier.weight, generator=torch.Generator().manual_seed(1))
        torch.nn.init.zeros_(model.classifier.bias)
        states = model.base_model(torch.arange(5, 25)[None]).last_hidden_state[0]
        model.classifier.bias.data = torch.tensor([0, 0, 3, 0, 0]) - model.classifier(states).mean(
            0
        )  # so that tags vary
        model.save_pretrained(folder)
        export(str(folder), root / "bundles" / family)
    export(str(root / "bert"), root / "bundles" / "short", policy=Policy(max_length=SHORT_WINDOW), with_graphs=False)
    return root


@pytest.fixture(scope="module")
def client(root):
    with running_server(*(root / "bundles").iterdir()) as server, Client(server.address) as client:
        yield client


def peer_of(folder):
    return Peer(folder, kind=hf.AutoModelForTokenClassification)


@pytest.mark.parametrize("family", ["bert", "electra"])
def test_spans_are_the_pipelines(root, client, family):
    pipeline = hf.pipeline("token-classification", str(root / family), aggregation_strategy="first")
    for item, p in zip([SENTENCE, LONG], client.predict([SENTENCE, LONG], model=family), strict=True):
        expected = pipeline(item.text)
        assert [(s.label, s.start, s.end) for s in p.spans] == [
            (e["entity_group"], e["start"], e["end"]) for e in expected
        ]
        assert [s.probability for s in p.spans] == pytest.approx([e["score"] for e in expected], abs=1e-4)
        assert [s.text for s in p.spans] == [item.text[s.start : s.end] for s in p.spans] != []
        assert (p.task, p.label, p.labels) == ("token_labels", None, ["PER", "LOC"])


def test_a_graph_gives_the_same_spans_for_padded_rows(root, client):
    with running_server(root / "bundles" / "bert", "--backend", "onnx") as server, Client(server.address) as graphs:
        ours, theirs = (each.predict([LONG, Text(LONG.text[:-9])], model="bert") for each in (client, graphs))
    assert [[s.text for s in p.spans] for p in ours] == [[s.text for s in p.spans] for p in theirs]


@pytest.mark.parametrize("family", ["bert", "xlm-roberta", "roberta"])
def test_every_tokenizer_gives_punctuation_a_tag_of_its_own(bundles, family):
    bundle, text = Bundle.open(bundles[family]), "the  (dogs), man's $9.50 “a"
    reading = Reader(bundle.read(TOKENIZER).decode(), bundle.manifest.inputs).read(
        pb.Input(text=text), pb.ReadOptions()
    )
    layout = TagLayout.of(reading, "word")
    assert "|".join(text[start:end] for start, end in layout.bounds) == "the|(|dogs|)|,|man|'|s|$|9|.|50|“|a"
    assert reading.tokens.spans[layout.first_tokens[-2] - 1, 1] <= text.index("“")  # it is read at its first byte


def test_a_page_model_tags_each_node_by_its_first_token(root, client):
    peer, features = peer_of(root / "markuplm"), hf.MarkupLMFeatureExtractor()(HTML)
    texts, xpaths = features["nodes"][0], features["xpaths"][0]
    encoded = peer.tokenizer(texts, xpaths=xpaths, node_labels=[*range(len(texts))], return_tensors="pt")
    nodes = encoded.pop("labels")[0]
    firsts = [nodes.tolist().index(node) for node in range(len(texts))]
    tags = [TAGS[index] for index in peer.model(**encoded).logits[0, firsts].argmax(1)]
    expected = [(tag[2:], text, xpath) for tag, text, xpath in zip(tags, texts, xpaths, strict=True) if tag != "O"]
    spans, read = client.predict(Page(HTML), model="markuplm").spans, client.inspect(Page(HTML), model="markuplm")
    assert [(span.label, span.text, span.xpath) for span in spans] == expected != []
    assert [read.nodes[span.node].text[span.start : span.end] for span in spans] == [span.text for span in spans]


def test_a_pairs_spans_name_their_side(client):
    sides = SENTENCE.text, LONG.text
    spans = client.predict(Pair(*sides), model="bert").spans
    assert [sides[span.side][span.start : span.end] for span in spans] == [span.text for span in spans]
    assert {span.side for span in spans} == {0, 1}


@pytest.mark.parametrize(("family", "baseline"), [("bert", "mask"), ("electra", "zero")])
def test_a_spans_scores_are_captums(root, client, family, baseline):
    peer, spans = peer_of(root / family), client.predict(LONG, model=family).spans
    index = max(range(len(spans)), key=lambda index: spans[index].text.count(" "))
    first = LONG.text[: spans[index].start].count(" ") + 1  # a word is a token
    places = [*range(first, first + spans[index].text.count(" ") + 1)]
    (window,) = peer.windows(LONG)
    tags = peer.model(**window).logits[0, places].argmax(1)

    def lead(embeddings):
        logits = peer.encode(embeddings)
        return (logits[:, places, tags] - logits[:, places, 0]).mean(1)

    expected = IntegratedGradients(lead).attribute(*peer.ends(window, baseline), n_steps=50)[0].sum(1).numpy()
    options = {"model": family, "span": index, "against": "O", "baseline": baseline, "levels": ["token"]}
    e = client.explain(LONG, steps=50, precision="float32", **options)
    assert (len(places) > 1, e.span, e.target) == (True, index, spans[index].label)
    assert relative_error(token_scores(e), expected) < 1e-3
    secant = client.explain(LONG, rule="secant", precision="float32", **options)
    assert (secant.input_score, secant.baseline_score, secant.delta) == pytest.approx(
        (e.input_score, e.baseline_score, 0), abs=1e-3
    )


def test_each_word_of_a_long_text_is_tagged_in_the_window_where_it_is_most_central(root, client):
    peer, words, room = peer_of(root / "bert"), LONG.text.split(), SHORT_WINDOW - 2
    starts = np.linspace(0, len(words) - room, 5).round().astype(int)
    logits = [peer.model(**peer.windows(Text(" ".join(words[s : s + room])))[0]).logits[0, 1:] for s in starts]
    owners = [np.abs(starts + room / 2 - place - 0.75).argmin() for place in range(len(words))]
    tags = [TAGS[logits[owner][place - starts[owner]].argmax()] for place, owner in enumerate(owners)]
    runs = list(runs_of(tags))
    spans = client.predict(LONG, model="short").spans
    assert [(s.label, s.text) for s in spans] == [(kind, " ".join(words[r.start : r.stop])) for kind, r in runs]

    index, run = next((index, run) for index, (_, run) in enumerate(runs) if owners[run[0]] != owners[run[-1]])
    value = np.mean([logits[owners[place]][place - starts[owners[place]]].max() for place in run])
    for rule in "adaptive", "secant":
        e = client.explain(LONG, model="short", span=index, rule=rule, precision="float32")
        assert (e.input_score, e.delta) == pytest.approx((value, 0), abs=0.02)
        assert [w.index for w in e.words if w.score] == [*range(starts[owners[run[0]]], starts[owners[run[-1]]] + room)]


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"span": 99}, "no span 99"), ({"target": "B-PER"}, "PER, LOC, O"), ({"candidates": ["a"]}, "labels tokens")],
)
def test_refusals(client, options, cause):
    with pytest.raises(IgserveError, match=cause):
        client.explain(SENTENCE, model="bert", **options)


def test_a_head_cannot_be_exported_as_another(root, igserve, tmp_path):
    assert "labels each token" in igserve("export", root / "bert", "--task", "score", "--out", tmp_path / "b")[2]


@pytest.mark.parametrize(
    ("tags", "runs"),
    [
        ("B-A I-A B-A O I-A I-B", [("A", 0, 2), ("A", 2, 3), ("A", 4, 5), ("B", 5, 6)]),
        ("S-A I-A E-A I-A U-A", [("A", 0, 1), ("A", 1, 3), ("A", 3, 4), ("A", 4, 5)]),
        ("B_A M-A E-A b-A i-A B I", [("A", 0, 3), ("A", 3, 5), ("span", 5, 7)]),
        ("x-ray x-ray O I-O", [("x-ray", 0, 2), ("O", 3, 4)]),
    ],
)
def test_tagging_schemes(tags, runs):
    assert [(kind, run.start, run.stop) for kind, run in runs_of(tags.split())] == runs

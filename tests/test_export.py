import shutil

import numpy as np
import onnx
import pytest
import torch
import transformers as hf
from grpc import StatusCode
from safetensors.torch import load_file, save_file

from benchmarks.peers import Peer
from benchmarks.server import running_server
from benchmarks.synthetic import FAMILIES, TINY, save_checkpoint
from igserve.client import Client, IgserveError, Pair
from igserve.export import encoders, graphs
from igserve.runtime.bundle.files import ENCODE_GRAPH, Bundle
from igserve.runtime.models import frozen
from igserve.runtime.models.bert.embedder import Embedder
from igserve.runtime.models.bert.graphs import PaddedEncoder
from tests.examples import HTML, PAIR, edit_json


@pytest.fixture
def out(tmp_path):
    return tmp_path / "bundles" / "model"


@pytest.fixture
def refused(igserve, out):
    def check(cause, *arguments):
        status, _, complaint = igserve("export", *arguments, "--out", out)
        assert status == 2
        assert cause in complaint.splitlines()[-1]
        assert not list(out.parent.glob("*"))

    return check


@pytest.fixture
def state_dict(checkpoints, tmp_path):
    weights = load_file(checkpoints["bert"] / "model.safetensors")
    torch.save({name.replace("classifier.", "out."): tensor for name, tensor in weights.items()}, tmp_path / "nli.pt")
    return tmp_path / "nli.pt"


def copy_with_config(checkpoint, folder, **changes):
    shutil.copytree(checkpoint, folder)
    edit_json(folder / "config.json", **changes)
    return folder


def test_the_default_model_answers_the_three_examples(igserve, out):
    examples = {
        "contradiction": Pair(
            "A black race car starts up in front of a crowd of people.", "A man is driving down a lonely road."
        ),
        "entailment": Pair("A soccer game with multiple males playing.", "Some men are playing a sport."),
        "neutral": Pair("A man playing an electric guitar on stage.", "A man is performing for cash"),
    }
    assert igserve("export", "--out", out)[0] == 0
    with running_server(out) as server, Client(server.address) as client:
        assert [prediction.label for prediction in client.predict(examples.values())] == list(examples)
        words = client.explain(examples["contradiction"]).words
    assert max(words, key=lambda word: word.score).text in ("lonely", "crowd")
    shutil.rmtree(out)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_graph_on_disk_is_fused(bundles, family):
    operators = [node.op_type for node in onnx.load(bundles[family] / ENCODE_GRAPH).graph.node]
    counts = [operators.count(name) for name in ("Attention", "SkipLayerNormalization", "BiasGelu", "Softmax", "Erf")]
    layers = TINY["num_hidden_layers"]
    assert counts == [layers, 2 * layers, layers, 0, 0]


def test_checkpoints_of_other_kinds(igserve, checkpoints, peers, state_dict, tmp_path):
    sources = {
        "multi": [copy_with_config(checkpoints["bert"], tmp_path / "m", problem_type="multi_label_classification")],
        "score": [save_checkpoint(tmp_path / "s", "roberta", id2label={0: "score"}, problem_type="regression")],
        "bare": [state_dict, "--base", checkpoints["bert"], "--labels", "x, y,z"],
        "headless": [tmp_path / "h"],
        "half": [tmp_path / "f"],
    }
    hf.AutoModel.from_pretrained(checkpoints["markuplm"]).save_pretrained(tmp_path / "h")
    hf.AutoModelForSequenceClassification.from_pretrained(checkpoints["bert"]).half().save_pretrained(tmp_path / "f")
    peers["markuplm"].tokenizer.save_pretrained(tmp_path / "h")
    peers["bert"].tokenizer.save_pretrained(tmp_path / "f")
    for name, arguments in sources.items():
        assert igserve("export", *arguments, "--out", tmp_path / name)[0] == 0

    logits = peers["bert"].logits(peers["bert"].windows(PAIR))
    with running_server(*(tmp_path / name for name in sources)) as server, Client(server.address) as client:
        multi, score, bare, half = (client.predict(PAIR, model=name) for name in ("multi", "score", "bare", "half"))
        for call in client.predict, client.explain:
            with pytest.raises(IgserveError, match="fine-tune it first") as refusal:
                call(PAIR, model="headless")
            assert refusal.value.code == StatusCode.FAILED_PRECONDITION
    np.testing.assert_allclose(multi.probabilities, 1 / (1 + np.exp(-logits)), atol=1e-4)
    assert (len(score.logits), score.probabilities) == (1, [])
    assert (bare.labels, bare.logits) == (["x", "y", "z"], pytest.approx(logits, abs=1e-4))
    np.testing.assert_allclose(half.logits, Peer(tmp_path / "f").logits(peers["bert"].windows(PAIR)), atol=1e-4)


def test_the_page_policy_comes_from_flags_then_config(igserve, checkpoints, bundles, tmp_path, out):
    assert Bundle.open(bundles["markuplm"]).manifest.inputs.pages.nodes == "all"
    recorded = {"nodes": "visible", "max_windows": 4}
    source = copy_with_config(checkpoints["markuplm"], tmp_path / "source", igserve=recorded)
    (tmp_path / "page.html").write_text(HTML, "utf-8")
    status, output, _ = igserve("export", source, "--out", out, "--max-windows", 2, "--check", tmp_path / "page.html")
    assert status == 0
    assert "nodes=visible, max_windows=2, max_length=512" in output
    assert "page.html" in output  # with its prediction


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "gpt2"}, "family 'gpt2' is not supported: it is a decoder"),
        ({"model_type": "home-made"}, "family 'home-made' is not one of transformers' own"),
        ({"model_type": "bart"}, "family 'bart' is not supported: it is an encoder-decoder"),
        ({"is_decoder": True}, "it is a decoder"),
        ({"position_embedding_type": "relative_key"}, "relative_key"),
        ({"num_hidden_layers": 4}, "lacks 16 weights"),
        ({"igserve": {"nodes": "some"}}, "Invalid enum value 'some'"),
    ],
)
def test_unsupported_checkpoints(refused, checkpoints, tmp_path, changes, cause):
    refused(cause, copy_with_config(checkpoints["bert"], tmp_path / "source", **changes))


def test_bad_arguments(refused, checkpoints, state_dict, tmp_path):
    bert = checkpoints["bert"]
    refused("no such file or folder", tmp_path / "missing")
    refused("no config.json", tmp_path)
    refused("--labels has 2 names, and the model has 3", bert, "--labels", "a,b")
    refused("distinct", bert, "--labels", "a,a,b")
    refused("512 positions", bert, "--max-length", 513)
    refused("page models", bert, "--nodes", "all")
    refused("cannot read", bert, "--check", tmp_path / "missing.jsonl")
    refused("give --labels", state_dict, "--base", bert)
    refused("needs a BERT base", state_dict, "--base", checkpoints["roberta"], "--labels", "a,b,c")
    (tmp_path / "page.html").write_text(HTML, "utf-8")
    refused("was sent a page", bert, "--check", tmp_path / "page.html")
    shutil.copytree(bert, tmp_path / "untokenized", ignore=shutil.ignore_patterns("tokenizer*"))
    refused("tokenizer", tmp_path / "untokenized")


def test_a_pickle_is_not_run(refused, checkpoints, tmp_path):
    class RunsOnLoad:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save({"out.weight": RunsOnLoad()}, tmp_path / "model.pt")
    refused("could run code", tmp_path / "model.pt", "--base", checkpoints["bert"], "--labels", "a,b,c")
    assert not (tmp_path / "ran").exists()


def test_a_graph_that_differs_from_transformers_never_appears(refused, checkpoints, monkeypatch):
    def wrong(encoder):
        weights = encoder._weights | {"head.out.bias": encoder._weights["head.out.bias"] + 0.002}
        return Embedder(encoder.architecture, weights), PaddedEncoder(encoder.architecture, weights)

    monkeypatch.setattr(encoders._Packed, "entry_points", wrong)
    refused("onnx's logits differ from transformers'", checkpoints["bert"])


def test_inputs_that_differ_from_transformers_stop_the_export(refused, checkpoints, monkeypatch):
    monkeypatch.setattr("igserve.runtime.inputs.walker._VOID_TAGS", ())
    refused("make different model inputs", checkpoints["markuplm"])


def test_a_wrong_backward_pass_stops_the_export(refused, checkpoints, monkeypatch):
    backward = frozen._Multiply.backward
    monkeypatch.setattr(frozen._Multiply, "backward", staticmethod(lambda ctx, g: backward(ctx, 1.02 * g)))
    refused("the gradients differ from transformers'", checkpoints["bert"])


def test_graphs_that_cannot_be_fused_or_traced_are_named_and_do_not_block(igserve, checkpoints, out, monkeypatch):
    monkeypatch.setattr(graphs, "_fuse", lambda encode, shape: 1 / 0)
    monkeypatch.setattr(torch.jit, "trace_module", lambda *_, **__: {}["an operator"])
    status, output, _ = igserve("export", checkpoints["bert"], "--out", out)
    assert (status, "fused 0 of 3 layers" in output, "TorchScript graphs are left out" in output) == (0, True, True)
    assert Bundle.open(out).manifest.parity.keys() == {"onnx", "torch", "gradients", "secants"}


def test_a_bundle_without_graphs_is_the_size_of_its_checkpoint(igserve, checkpoints, out):
    assert igserve("export", checkpoints["bert"], "--out", out, "--no-graphs")[0] == 0
    assert Bundle.open(out).manifest.files.keys() == {"weights.safetensors", "tokenizer.json"}
    assert "has no embed.onnx" in igserve("serve", out, "--port", 0, "--backend", "onnx")[2]


def test_only_an_earlier_bundle_is_replaced(igserve, checkpoints, bundles, out):
    shutil.copytree(bundles["roberta"], out)
    assert igserve("export", checkpoints["bert"], "--out", out, "--labels", "too,few")[0] == 2
    assert Bundle.open(out).manifest.family == "roberta"
    assert igserve("export", checkpoints["bert"], "--out", out)[0] == 0
    assert Bundle.open(out).manifest.family == "bert"
    assert list(out.parent.iterdir()) == [out]

    save_file({}, out / "mine.safetensors")
    status, _, complaint = igserve("export", checkpoints["roberta"], "--out", out)
    assert (status, Bundle.open(out).manifest.family) == (2, "bert")
    assert "mine.safetensors" in complaint

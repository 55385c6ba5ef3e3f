"""Encoders outside the BERT family, through a server, against transformers and Captum."""

import copy
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers as hf
from grpc import StatusCode

from benchmarks.peers import Peer, relative_error
from benchmarks.server import running_server
from benchmarks.synthetic import TINY, save_checkpoint
from igserve.client import Client, IgserveError, Pair, Text
from igserve.export.exporter import export
from igserve.runtime.attribution.path import IntegrationPath, Points
from igserve.runtime.bundle.files import Bundle
from igserve.runtime.models.auto.position_tables import narrow_position_tables
from igserve.runtime.scheduling.row_cost import RowCost
from igserve.runtime.scheduling.scheduler import Rows
from igserve.runtime.served import ServedModel
from igserve.runtime.settings import Settings
from igserve.v1 import explainer_pb2 as pb
from tests.examples import PAIR, TEXT, edit_json, token_scores

SMALL = TINY | {"num_hidden_layers": 2}
RELATIVE = {"relative_attention": True, "position_buckets": 16, "pos_att_type": ["p2c", "c2p"], "share_att_key": True}
ENCODERS = {
    "deberta-v2": RELATIVE | {"position_biased_input": False, "pooler_hidden_size": SMALL["hidden_size"]},
    "modernbert": {"local_attention": 8, "classifier_pooling": "mean"},
    "mpnet": {"max_position_embeddings": 514},
    "albert": {"embedding_size": 16},
    "electra": {"embedding_size": 16},
    "roformer": {},
    "megatron-bert": {},
    "mobilebert": {"embedding_size": 16, "intra_bottleneck_size": 16, "initializer_range": 0.08},
    "bert": {"hidden_act": "relu"},
}
WITH_GRAPHS = "deberta-v2", "modernbert", "mpnet", "albert", "electra"
INPUTS = [PAIR, TEXT, Pair("a dog " * 40, "a man"), Text("a"), Text("the dog runs")]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("encoders")
    for family, settings in ENCODERS.items():
        checkpoint = save_checkpoint(root / "checkpoints" / family, family, SMALL, **settings)
        export(str(checkpoint), root / family, with_graphs=family in WITH_GRAPHS)
    return root


@pytest.fixture(scope="module")
def own(root):
    with (
        running_server(*(root / family for family in ENCODERS), "--device", "cpu") as server,
        Client(server.address) as client,
    ):
        yield client


@pytest.fixture(params=ENCODERS)
def family(request):
    return request.param


@pytest.fixture
def peer(root, family):
    return Peer(root / "checkpoints" / family)


def test_logits_match_transformers_in_a_shared_pass(own, family, peer):
    logits = [prediction.logits for prediction in own.predict(INPUTS, model=family)]
    np.testing.assert_allclose(logits, [peer.logits(peer.windows(item)) for item in INPUTS], atol=1e-4)


@pytest.mark.parametrize("backend", ["onnx", "torchscript"])
def test_the_graphs_give_the_same_answers(root, own, backend):
    with (
        running_server(*(root / name for name in WITH_GRAPHS), "--backend", backend) as server,
        Client(server.address) as other,
    ):
        for name in WITH_GRAPHS:
            ours, expected = ([p.logits for p in client.predict(INPUTS, model=name)] for client in (other, own))
            np.testing.assert_allclose(ours, expected, atol=1e-4)
            ours, expected = (client.explain(PAIR, model=name, baseline="pad", steps=1) for client in (other, own))
            assert ours.baseline_score == pytest.approx(expected.baseline_score, abs=1e-4)


@pytest.mark.parametrize("baseline", ["mask", "pad", "zero"])
def test_scores_match_captum_for_callers_who_come_together(own, family, peer, baseline):
    def scores(item):
        return token_scores(own.explain(item, model=family, target="red", baseline=baseline, steps=9, levels=["token"]))

    with ThreadPoolExecutor(3) as callers:
        for item, ours in zip(INPUTS, callers.map(scores, INPUTS[:3]), strict=False):
            assert relative_error(ours, peer.captum(peer.windows(item), 0, baseline, steps=9)) < 1e-3


@pytest.mark.parametrize("baseline", ["mask", "zero"])
def test_secant_scores_add_up_alone_and_in_a_padded_batch(own, family, baseline):
    options = {"model": family, "baseline": baseline, "rule": "secant", "precision": "float32", "levels": ["token"]}
    for item, together in zip(INPUTS, own.explain(INPUTS, **options), strict=True):
        alone = own.explain(item, **options)
        assert abs(alone.delta) < 1e-4 * max(0.1, np.abs(token_scores(alone)).sum())
        assert relative_error(token_scores(together), token_scores(alone)) < 2e-3


def test_many_secant_intervals_agree_with_captum(own, family, peer):
    e = own.explain(PAIR, model=family, target="red", rule="secant", steps=64, precision="float32", levels=["token"])
    assert relative_error(token_scores(e), peer.captum(peer.windows(PAIR), 0, steps=200)) < 0.01


def test_a_model_with_an_operator_that_has_no_secant_is_refused_that_rule_alone(tmp_path):
    exported = export(str(save_checkpoint(tmp_path / "c", "yoso", SMALL)), tmp_path / "yoso", with_graphs=False)
    assert "there is no secant for" in exported.notes[0]
    with running_server(tmp_path / "yoso") as server, Client(server.address) as client:
        with pytest.raises(IgserveError, match=r"no secant for .*linalg_vector_norm") as refusal:
            client.explain(PAIR, rule="secant")
        assert (refusal.value.code, client.explain(PAIR, steps=2).evaluations) == (StatusCode.FAILED_PRECONDITION, 2)


def test_attentions_and_hidden_states_match_transformers(own, family, peer):
    states, weights = peer.insides(peer.windows(PAIR)[0])
    np.testing.assert_allclose(own.attend(PAIR, model=family).weights, weights, atol=1e-5)
    for layer, expected in enumerate(states):
        vectors = own.embed([PAIR, TEXT], model=family, level="token", layer=layer)[0].vectors
        np.testing.assert_allclose(vectors, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["deberta-v2", "modernbert"])
def test_mixed_precision_reaches_transformers_layers(root, monkeypatch, name):
    monkeypatch.setattr("igserve.runtime.models.precision.has_products", lambda device, dtype: True)
    model = ServedModel(Bundle.open(root / name), Settings("cpu", lazy_gradients=True))
    window = model.reader.read(pb.Input(text=TEXT.text), pb.ReadOptions()).windows[0]
    path = IntegrationPath(window.filled_with(4), window, np.eye(3)[0], 1)
    (sample,) = model.probe_lane.compute([Rows(Points(path, np.array([0.5])), 1, len(window))])
    assert 0 < relative_error(sample.rounded_slopes, sample.slopes) < 0.05

    weights = weakref.ref(next(model._model._cut.parameters()))
    del model
    gc.collect()
    assert weights() is None


@pytest.mark.parametrize("name", ["deberta-v2", "modernbert", "albert"])
def test_a_pre_trained_base_is_fine_tuned_and_exported(root, igserve, tmp_path, name):
    base = root / "checkpoints" / name
    hf.AutoModelForMaskedLM.from_pretrained(base).save_pretrained(tmp_path / "base")
    hf.AutoTokenizer.from_pretrained(base).save_pretrained(tmp_path / "base")
    (rows := tmp_path / "rows.csv").write_text("text,label\n" + "a dog runs,pet\nthe car,road\n" * 16)
    flags = (
        "--train",
        rows,
        "--dev",
        rows,
        "--learning-rate",
        0.002,
        "--epochs",
        8,
        "--batch-size",
        4,
        "--out",
        tmp_path / "tuned",
    )
    assert "100.0% right on the dev set" in igserve("finetune", "--base", tmp_path / "base", *flags)[1]
    assert (
        "in order: pet, road" in igserve("export", tmp_path / "tuned", "--no-graphs", "--out", tmp_path / "bundle")[1]
    )


def test_a_family_that_pads_for_itself_gets_no_kept_product_of_another_input(tmp_path):
    checkpoint = save_checkpoint(tmp_path / "c", "longformer", SMALL, attention_window=64)
    export(str(checkpoint), tmp_path / "b", with_graphs=False)  # which compares many short inputs with transformers
    assert ServedModel(Bundle.open(tmp_path / "b"), Settings("cpu")).secant_refusal is None


def test_a_model_that_changes_itself_is_refused(igserve, tmp_path):
    status, _, complaint = igserve(
        "export", save_checkpoint(tmp_path / "c", "big_bird", SMALL), "--out", tmp_path / "b"
    )
    assert (status, "would depend on earlier calls" in complaint) == (2, True)


def test_a_long_context_is_served_as_far_as_memory_allows_and_refused_beyond(tmp_path):
    checkpoint = save_checkpoint(tmp_path / "checkpoint", "modernbert", SMALL, max_position_embeddings=8192)
    edit_json(checkpoint / "tokenizer_config.json", model_max_length=8192)
    export(str(checkpoint), tmp_path / "long", with_graphs=False)
    peer, fits, longest = Peer(checkpoint), Text("a dog " * 500), Text("a dog " * 4000)
    with running_server(tmp_path / "long", "--pass-gigabytes", 0.2) as server, Client(server.address) as client:
        for call in client.explain, client.predict, lambda item: client.attend(item, layers=[0], heads=[0]):
            with pytest.raises(IgserveError, match="8,002 tokens, and the server has the memory for") as refusal:
                call(longest)
            assert refusal.value.code == StatusCode.FAILED_PRECONDITION
        with pytest.raises(IgserveError, match=r"limit \(attention_bytes\)"):
            client.attend(longest)
        e = client.explain(fits, steps=3, target="red", levels=["token"])
    assert relative_error(token_scores(e), peer.captum(peer.windows(fits, 8192), 0, steps=3)) < 1e-3


def test_a_long_row_counts_as_more_than_its_tokens():
    assert [RowCost(hidden_size=768).tokens(length) for length in (30, 512, 4096)] == [30, 512, 2 * 4096]


@pytest.mark.parametrize(("family", "settings"), [("xlm-roberta", {}), ("longformer", {"attention_window": 512})])
def test_the_memory_estimate_holds_for_a_long_row_in_any_precision(tmp_path, monkeypatch, family, settings):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)  # where float32 attention keeps less than mixed does
    monkeypatch.setattr("igserve.runtime.models.precision.has_products", lambda device, dtype: True)
    checkpoint = save_checkpoint(tmp_path / "c", family, SMALL, max_position_embeddings=2050, **settings)
    edit_json(checkpoint / "tokenizer_config.json", model_max_length=2048)
    export(str(checkpoint), tmp_path / "long", with_graphs=False)
    model = ServedModel(Bundle.open(tmp_path / "long"), Settings("cpu", lazy_gradients=True))
    window, kept = model.reader.filler_window(2048), {}

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        model._differentiate(model.gradient_lanes[pb.PRECISION_MIXED], window, 1)
    needed = sum(tensor.untyped_storage().nbytes() for tensor in kept.values())
    assert needed < model._memory_needs[1].gradient[-1] < 10 * needed


def test_a_model_whose_embeddings_depend_on_the_length_is_never_padded(tmp_path):
    settings = {"token_dropout": True, "mask_token_id": 4, "position_embedding_type": "rotary"}
    exported = export(str(save_checkpoint(tmp_path / "c", "esm", SMALL, **settings)), tmp_path / "esm")
    assert (exported.manifest.architecture.ignores_padding, "padding changes" in exported.notes[0]) == (False, True)


@pytest.mark.parametrize(
    "settings", [{}, {"share_att_key": False}, {"position_buckets": -1, "max_relative_positions": 10}]
)
@torch.no_grad()
def test_deberta_is_the_same_on_the_part_of_its_position_table_that_an_input_uses(settings):
    whole = hf.DebertaV2Model(
        hf.DebertaV2Config(**SMALL | RELATIVE | settings | {"initializer_range": 0.3, "vocab_size": 50})
    ).eval()
    narrow_position_tables(narrowed := copy.deepcopy(whole))
    for length in 24, *range(1, 13), 5:
        ids = torch.randint(50, (2, length))
        torch.testing.assert_close(narrowed(ids)[0], whole(ids)[0], atol=1e-4, rtol=0)
    assert narrowed.encoder.layer[0].attention.self.pos_ebd_size == 5

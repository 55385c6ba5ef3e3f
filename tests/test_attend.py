import asyncio
import json
import re
from concurrent.futures import ThreadPoolExecutor

import bertviz
import grpc
import numpy as np
import pytest

from benchmarks.server import running_server
from benchmarks.synthetic import FAMILIES, TINY, save_checkpoint
from igserve.client import AsyncClient, IgserveError, Page, Text
from igserve.export.exporter import export
from igserve.v1 import explainer_pb2 as pb
from igserve.v1.explainer_pb2_grpc import ExplainerServiceStub
from tests.examples import PAGE, PAIR, SHORT_WINDOW, TEXT, example_for


@pytest.mark.parametrize("family", FAMILIES)
def test_weights_match_transformers(client, peers, family):
    (window,) = peers[family].windows(example_for(family))
    attention = client.attend(example_for(family), model=family)
    np.testing.assert_allclose(attention.weights, peers[family].insides(window)[1], atol=1e-5)
    assert [token.id for token in attention.tokens] == window["input_ids"][0].tolist()


@pytest.mark.parametrize("backend", ["onnx", "torchscript"])
def test_weights_are_the_same_whichever_backend_predicts(client, connect, backend):
    weights = connect("--backend", backend).attend(PAIR, model="bert").weights
    np.testing.assert_array_equal(weights, client.attend(PAIR, model="bert").weights)


def test_layers_and_heads_are_selected_in_the_order_given(client):
    whole = client.attend(PAIR, model="bert").weights
    some = client.attend(PAIR, model="bert", layers=[-1, 0], heads=range(3, 0, -2))
    assert (some.layers, some.heads) == ([2, 0], [3, 1])
    np.testing.assert_allclose(some.weights, whole[[2, 0]][:, [3, 1]], atol=1e-5)
    mean = client.attend(PAIR, model="bert", layers=[1], heads=[0, 2], average_heads=True).weights
    np.testing.assert_allclose(mean, whole[1:2, [0, 2]].mean(1, keepdims=True), atol=1e-5)


def test_a_chosen_window_of_a_page(client, peers):
    windows = peers["markuplm"].windows(PAGE, SHORT_WINDOW, visible=True)
    attention = client.attend(PAGE, model="visible", window=2)
    np.testing.assert_allclose(attention.weights, peers["markuplm"].insides(windows[2])[1], atol=1e-5)
    expected = [(t.text, t.node) for t in client.inspect(PAGE, model="visible").tokens if t.window == 2]
    assert ([(t.text, t.node) for t in attention.tokens], attention.windows_total) == (expected, len(windows))


def test_words_receive_their_tokens_sum_and_give_their_mean(client):
    tokens, words = (client.attend(Text("a zoo dog"), model="bert", level=level) for level in ("token", "word"))
    assert [unit.text for unit in words.units] == ["[CLS]", "a", "zoo", "dog", "[SEP]"]
    assert words.unit_of_token == [0, 1, 2, 2, 2, 3, 4]
    np.testing.assert_allclose(words.weights[..., 2, 2], tokens.weights[..., 2:5, 2:5].sum(-1).mean(-1), atol=1e-6)
    np.testing.assert_allclose(words.weights.sum(-1), 1, atol=1e-5)


def test_a_nodes_fragments_are_one_unit(client):
    page = Page("<p>a<b>dog</b>man</p>")
    tokens, nodes = (client.attend(page, model="markuplm", level=level) for level in ("token", "node"))
    assert [(unit.text, unit.xpath) for unit in nodes.units[1:-1]] == [("a man", "/p"), ("dog", "/p/b")]
    np.testing.assert_allclose(nodes.weights[..., 2, 1], tokens.weights[..., 2, [1, 3]].sum(-1), atol=1e-6)


@pytest.mark.parametrize("family", ["bert", "roberta"])
@pytest.mark.parametrize("level", ["token", "word"])
def test_the_pairs_boundary(client, family, level):
    attention = client.attend(PAIR, model=family, level=level)
    before, first = attention.units[attention.pair_start - 1 : attention.pair_start + 1]
    assert (before.special, first.text) == (True, "A")
    assert client.attend(TEXT, model=family, level=level).pair_start is None


def test_callers_that_share_a_pass_get_their_own_answers(client):
    def attend(number):
        return client.attend(Text("a dog " * (number + 1)), model="bert", layers=[number % 3], heads=[number % 4])

    with ThreadPoolExecutor(12) as threads:
        for number, together in enumerate(list(threads.map(attend, range(24)))):
            np.testing.assert_allclose(together.weights, attend(number).weights, atol=1e-5)


def test_the_async_client(client):
    async def ask():
        async with AsyncClient(client.address) as own:
            return await own.attend(PAIR, model="bert"), await own.embed([PAIR], model="bert")

    attention, (embedding,) = asyncio.run(ask())
    np.testing.assert_array_equal(attention.weights, client.attend(PAIR, model="bert").weights)
    np.testing.assert_array_equal(embedding.vectors, client.embed(PAIR, model="bert").vectors)


def test_the_whole_tensor_reaches_a_client_with_default_limits(tmp_path):
    size = TINY | {"num_hidden_layers": 12, "num_attention_heads": 12}
    export(str(save_checkpoint(tmp_path / "checkpoint", "bert", size)), tmp_path / "deep")
    with running_server(tmp_path / "deep") as server, grpc.insecure_channel(server.address) as channel:
        parts = list(ExplainerServiceStub(channel).Attend(pb.AttendRequest(input=pb.Input(text="a dog " * 255))))
    assert parts[0].weights.shape == [12, 12, 512, 512]
    weights = np.frombuffer(b"".join(part.weights.data for part in parts), parts[0].weights.dtype)
    np.testing.assert_allclose(weights.reshape(12, 12, 512, 512).sum(-1), 1, atol=1e-4)


@pytest.mark.parametrize(
    ("cause", "options"),
    [
        ("no layer 3: they go from 0 to 2", {"layers": [3]}),
        ("no head -5", {"heads": [-5]}),
        ("a layer is named twice", {"layers": [2, -1]}),
        ("no window 1", {"window": 1}),
        ("only pages have nodes", {"level": "node"}),
        ("for Embed alone", {"level": "input"}),
    ],
)
def test_refusals(client, cause, options):
    with pytest.raises(IgserveError, match=cause) as refusal:
        client.attend(PAIR, model="bert", **options)
    assert refusal.value.code == grpc.StatusCode.INVALID_ARGUMENT


def test_bertviz_draws_what_the_helper_gives(client):
    attention = client.attend(PAIR, model="bert")
    html = bertviz.head_view(**attention.for_bertviz(), html_action="return").data
    views = {view["name"]: view for view in json.loads(re.search(r"params = (\{.*\});", html)[1])["attention"]}
    across, start = views["Sentence A -> Sentence B"], attention.pair_start
    assert across["right_text"] == [*PAIR.second.split(), "[SEP]"]
    np.testing.assert_array_equal(across["attn"], attention.weights[:, :, :start, start:])


def test_a_pages_text_cannot_end_bertvizs_script(client):
    attention = client.attend(Page("<p>&lt;/script>&lt;img src=x>"), model="markuplm", level="node")
    assert attention.units[1].text == "</script><img src=x>"
    assert "</script><img" not in bertviz.head_view(**attention.for_bertviz(), html_action="return").data

import grpc
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from benchmarks.synthetic import FAMILIES
from igserve.client import Comparison, IgserveError, Page, Text
from igserve.runtime import limits
from igserve.runtime.bundle.files import Bundle
from igserve.runtime.errors import InvalidInputError
from igserve.runtime.rpcs.embed import Embedding, EmbedOptions
from igserve.runtime.scheduling.scheduler import Rows
from igserve.runtime.served import ServedModel
from igserve.runtime.settings import Settings
from igserve.v1 import explainer_pb2 as pb
from igserve.v1.explainer_pb2_grpc import ExplainerServiceStub
from tests.examples import PAGE, PAIR, SHORT_WINDOW, TEXT, example_for


@pytest.fixture(scope="module")
def page_states(peers):
    """Each window's last hidden states."""
    return [peers["markuplm"].insides(w)[0][-1] for w in peers["markuplm"].windows(PAGE, SHORT_WINDOW, visible=True)]


@pytest.mark.parametrize("family", FAMILIES)
def test_every_layer_matches_transformers(client, peers, family):
    (window,) = peers[family].windows(example_for(family))
    for layer, expected in enumerate(peers[family].insides(window)[0]):
        embedding = client.embed(example_for(family), model=family, level="token", layer=layer)
        np.testing.assert_allclose(embedding.vectors, expected, atol=1e-4)


@pytest.mark.parametrize("backend", ["onnx", "torchscript"])
def test_the_last_layer_on_the_other_backends(client, connect, backend):
    vectors = connect("--backend", backend).embed(PAIR, model="bert").vectors
    np.testing.assert_allclose(vectors, client.embed(PAIR, model="bert", layer=3).vectors, atol=1e-4)


def test_a_word_is_its_first_piece_or_their_mean(client, peers):
    text = Text("a zoo dog")
    states = peers["bert"].insides(*peers["bert"].windows(text))[0][2]
    mean, first = (client.embed(text, model="bert", layer=-2, pooling=pooling) for pooling in (None, "first"))
    assert (mean.texts, mean.layer) == (["a", "zoo", "dog"], 2)
    np.testing.assert_allclose(mean.vectors, [states[1], states[2:5].mean(0), states[5]], atol=1e-4)
    np.testing.assert_allclose(first.vectors, states[[1, 2, 5]], atol=1e-4)


def test_nodes_are_pooled_across_windows(client, page_states):
    states, tokens = np.concatenate(page_states), client.inspect(PAGE, model="visible").tokens
    mean, first = (client.embed(PAGE, model="visible", pooling=pooling) for pooling in ("mean", "first"))
    members = [[token.index for token in tokens if token.node == node.index] for node in mean.nodes]
    assert any(tokens[own[0]].window != tokens[own[-1]].window for own in members)
    np.testing.assert_allclose(mean.vectors, [states[own].mean(0) for own in members], atol=1e-4)
    np.testing.assert_allclose(first.vectors, [states[own[0]] for own in members], atol=1e-4)


def test_a_whole_page(client, page_states):
    mean, first = (client.embed(PAGE, model="visible", level="input", pooling=p).vectors for p in ("mean", "first"))
    np.testing.assert_allclose(mean, [np.concatenate(page_states).mean(0)], atol=1e-4)
    starts, shares = [states[0] for states in page_states], [len(states) - 2 for states in page_states]
    np.testing.assert_allclose(first, [np.average(starts, axis=0, weights=shares)], atol=1e-4)


@pytest.mark.parametrize("layer", [1, 3])
def test_a_list_gives_each_input_its_own_answer_or_error(client, layer):
    inputs = [Text("a dog " * (1 + number % 40)) for number in range(300)]
    *good, empty, unsendable = client.embed([*inputs, Text(""), "a str"], model="bert", layer=layer)
    assert [error.code for error in (empty, unsendable)] == [grpc.StatusCode.INVALID_ARGUMENT] * 2
    for index in 0, 39, 256, 299:
        alone = client.embed(inputs[index], model="bert", layer=layer)
        np.testing.assert_allclose(good[index].vectors, alone.vectors, atol=1e-4)
    assert client.embed([], model="bert") == []


def test_a_long_pages_answer_reaches_a_client_with_default_limits(client):
    html = "<div>" * 150 + "<p>a</p>" * 25_000
    request = pb.EmbedRequest(model="markuplm", inputs=[pb.Input(page=pb.Page(html=html))], layer=0)
    with grpc.insecure_channel(client.address) as channel:
        parts = list(ExplainerServiceStub(channel).Embed(request))
    embedding = client.embed(Page(html), model="markuplm", layer=0)
    assert sum(part.ByteSize() for part in parts if part.nodes) > 4 * 2**20 < embedding.vectors.nbytes
    assert (
        [node.index for part in parts for node in part.nodes] == [n.index for n in embedding.nodes] == [*range(25_000)]
    )
    assert b"".join(part.vectors.data for part in parts) == embedding.vectors.tobytes()


def test_later_layers_are_not_computed_and_too_many_vectors_are_refused(bundles, monkeypatch):
    model = ServedModel(Bundle.open(bundles["bert"]), Settings("cpu"))
    reading = model.reader.read(pb.Input(text="a dog"), pb.ReadOptions())
    embedding = Embedding(model, EmbedOptions(pb.LEVEL_WORD, 1, pb.POOLING_MEAN), reading)
    ran = []
    for number, layer in enumerate(model._model.layers):
        layer.register_forward_hook(lambda *_, number=number: ran.append(number))
    model.hidden_lanes[1].compute([Rows(embedding._plan()[1][0], 1, 4)])
    assert ran == [0]
    monkeypatch.setattr(limits, "LIMITS", pb.Limits(vector_bytes=100))
    with pytest.raises(InvalidInputError, match="too many bytes of vectors"):
        embedding._plan()


def test_finding_a_word(client):
    embedding = client.embed(TEXT, model="roberta")
    np.testing.assert_array_equal(embedding.vector("DOG"), embedding.vectors[4])
    np.testing.assert_array_equal(embedding.vector(3), embedding.vectors[3])
    assert embedding.find("a") == [0, 3]
    for word, cause in ("a", r"indexes \[0, 3\]"), ("cat", "no word is 'cat'"):
        with pytest.raises(IgserveError, match=cause):
            embedding.vector(word)


def test_cosine_and_euclidean_matrices_across_inputs(client):
    embeddings = client.embed([TEXT, PAIR, Text("a car")], model="bert")
    dogs = Comparison.of(embeddings, word="dog")
    vectors = [embeddings[0].vector("dog"), embeddings[1].vector("dog")]
    assert dogs.texts == ["man and a [dog] , in the", "The [dog] runs in a"]
    for result, rows in (dogs, vectors), (embeddings[0], embeddings[0].vectors):
        np.testing.assert_allclose(result.cosine(), 1 - cdist(rows, rows, "cosine"), atol=1e-6)
        np.testing.assert_allclose(result.euclidean(), cdist(rows, rows), atol=1e-5)


@pytest.mark.parametrize(
    ("cause", "options"),
    [("no layer 4: they go from 0 to 3", {"layer": 4}), ("only pages", {"level": "node"}), ("use", {"pooling": "max"})],
)
def test_refusals(client, cause, options):
    with pytest.raises(IgserveError, match=cause) as refusal:
        client.embed([PAIR], model="bert", **options)
    assert refusal.value.code == grpc.StatusCode.INVALID_ARGUMENT

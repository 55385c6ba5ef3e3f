import asyncio

import numpy as np
import pytest
import torch
import transformers as hf
from grpc import StatusCode

from benchmarks.server import running_server
from benchmarks.synthetic import FAMILIES, LABELS
from igserve.client import AsyncClient, Client, IgserveError, Page, Pair, Prediction, Text
from igserve.runtime.models.ops import onednn
from tests.examples import HTML, PAGE, PAIR, SHORT_WINDOW, TEXT

TEXTS = [TEXT, PAIR, Text("a"), Text("a dog " * 200), Text("a dog " * 170), Pair("naïve 日本語", "man " * 90)]
PAGES = [PAGE, Page("<p>a</p>"), Page("<ul>" + "<li>the price of <i>boots</i></li>" * 300)]


@pytest.mark.parametrize("backend", ["onnx", "torchscript", "torch"])
@pytest.mark.parametrize("family", FAMILIES)
def test_logits_match_transformers(connect, peers, family, backend):
    client = connect() if backend == "torch" else connect("--backend", backend)
    inputs = PAGES if family == "markuplm" else TEXTS
    for item, prediction in zip(inputs, client.predict(inputs, model=family), strict=True):
        expected = peers[family].logits(peers[family].windows(item))
        np.testing.assert_allclose(prediction.logits, expected, atol=1e-4)
        np.testing.assert_allclose(prediction.probabilities, np.exp(expected) / np.exp(expected).sum(), atol=1e-4)
        assert prediction.label == LABELS[expected.argmax()]
        assert prediction.origin.backend == backend


@pytest.mark.parametrize("backend", ["onnx", "torchscript"])
def test_the_graphs_score_the_zero_baseline(client, connect, backend):
    ours, expected = (
        c.explain(PAIR, model="bert", baseline="zero", steps=1) for c in (connect("--backend", backend), client)
    )
    assert [ours.input_score, ours.baseline_score] == pytest.approx(
        [expected.input_score, expected.baseline_score], abs=1e-4
    )


@pytest.mark.skipif(not onednn.supports(torch.bfloat16), reason="oneDNN has no bfloat16 on this CPU")
def test_half_precision_predictions_are_close_and_say_so(client, bundles):
    with running_server(bundles["bert"], "--predict-precision", "bfloat16") as server, Client(server.address) as faster:
        predictions = faster.predict(TEXTS)
    exact = [prediction.logits for prediction in client.predict(TEXTS, model="bert")]
    assert 1e-4 < np.abs(np.subtract([prediction.logits for prediction in predictions], exact)).max() < 0.1
    assert predictions[0].origin.backend == "torch-bfloat16"


def test_a_page_is_the_weighted_mean_of_its_windows(client, peers):
    windows = peers["markuplm"].windows(PAGE, SHORT_WINDOW, visible=True)
    prediction = client.predict(PAGE, model="visible")
    assert [w.token_count for w in prediction.windows] == [w["input_ids"].shape[1] for w in windows]
    assert len(windows) > 1
    for ours, window in zip(prediction.windows, windows, strict=True):
        np.testing.assert_allclose(ours.logits, peers["markuplm"].logits([window]), atol=1e-4)
    np.testing.assert_allclose(prediction.logits, peers["markuplm"].logits(windows), atol=1e-4)


def test_max_windows_reads_the_first_and_says_so(client):
    whole = client.predict(PAGE, model="visible")
    first = client.predict(PAGE, model="visible", max_windows=1)
    assert first.logits == pytest.approx(whole.windows[0].logits, abs=1e-5)
    assert (first.coverage.windows_read, first.coverage.windows_total) == (1, len(whole.windows))
    assert (first.coverage.tokens_read, first.coverage.tokens_total) == (SHORT_WINDOW - 2, whole.coverage.tokens_read)
    assert first.coverage.nodes_read == whole.windows[0].node_end < first.coverage.nodes_total


def test_every_form_of_a_page_gives_the_same_logits(client):
    extracted = hf.MarkupLMFeatureExtractor()(HTML)
    forms = [
        Page(HTML.encode()),
        Page(HTML.encode("utf-8-sig")),
        Page(HTML.encode("utf-16")),
        Page(HTML.encode("cp1252"), charset="cp1252"),
        Page(nodes=extracted["nodes"][0], xpaths=extracted["xpaths"][0]),
        Page(HTML + " " * 100_000),  # large enough to be parsed in another process
    ]
    expected = client.predict(PAGE, model="markuplm").logits
    for prediction in client.predict(forms, model="markuplm"):
        assert prediction.logits == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("family", ["bert", "roberta"])
@pytest.mark.parametrize("lengths", [(600, 5), (5, 600), (400, 300), (300, 400), (300, 300)])
def test_truncate_cuts_as_transformers_does(client, peers, family, lengths):
    pair = Pair(" ".join(["dog"] * lengths[0]), " ".join(["man"] * lengths[1]))
    (window,) = peers[family].windows(pair, truncation=True)
    assert [token.id for token in client.inspect(pair, model=family).tokens] == window["input_ids"][0].tolist()
    prediction = client.predict(pair, model=family, truncate=True)
    np.testing.assert_allclose(prediction.logits, peers[family].logits([window]), atol=1e-4)
    assert prediction.coverage.tokens_read < prediction.coverage.tokens_total == sum(lengths)


def test_a_list_has_errors_per_item(client):
    results = client.predict([TEXT, Text(""), Text("\ud800"), PAGE, PAIR], model="bert")
    assert [type(result) for result in results] == [Prediction, *[IgserveError] * 3, Prediction]
    assert {error.code for error in results[1:4]} == {StatusCode.INVALID_ARGUMENT}
    assert "not valid text" in str(results[2])
    assert client.predict([], model="bert") == []


def test_the_async_client_answers_as_the_sync_one(client):
    async def ask():
        async with AsyncClient(client.address) as other:
            await other.wait_until_ready(10)
            with pytest.raises(IgserveError, match="unknown model") as refusal:
                await other.predict(PAIR, model="nope")
            assert refusal.value.code == StatusCode.NOT_FOUND
            calls = other.predict, other.explain, other.inspect
            return [await call(PAIR, model="bert") for call in calls], await other.list_models()

    expected = [call(PAIR, model="bert") for call in (client.predict, client.explain, client.inspect)]
    assert asyncio.run(ask()) == (expected, client.list_models())

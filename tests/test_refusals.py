import socket

import grpc
import pytest
from grpc import StatusCode

from igserve.client import Client, IgserveError, Page, Pair, Text
from igserve.runtime.status import status_of
from igserve.v1 import explainer_pb2 as pb
from igserve.v1.explainer_pb2_grpc import ExplainerServiceStub
from tests.examples import PAGE, PAIR, TEXT

BAD_INPUTS = {
    "the text is empty": ("roberta", Text(" \n")),
    "second text is empty": ("bert", Pair("a dog", "")),
    "601 tokens, and 509 fit": ("bert", Pair("dog " * 600, "a")),
    "too many characters in the text": ("bert", Text("dog " * 300_000)),
    "reads texts and pairs, and was sent a page": ("bert", PAGE),
    "reads pages, and was sent a pair": ("markuplm", PAIR),
    "the page is empty": ("markuplm", Page(b"")),
    "no nodes": ("markuplm", Page("plain text")),
    "visible text": ("visible", Page("<script>run()</script>" + " " * 100_000)),
    "too many bytes in the page": ("markuplm", Page("a" * (17 * 2**20))),
    "characters in the page's XPaths": ("markuplm", Page(f"<{'x' * 20_000}>" + "<p>a</p>" * 10_000)),
    "not text": ("markuplm", Page(b"\x89PNG\r\n\x1a\n" + bytes(range(256)))),
    "unknown charset 'klingon'": ("markuplm", Page(b"<p>a</p>", charset="klingon")),
    "2 nodes but 1 XPaths": ("markuplm", Page(nodes=["a", "b"], xpaths=["/p"])),
    "not tag or tag": ("markuplm", Page(nodes=["a"], xpaths=["//p[@id='x']"])),
    "empty XPath": ("markuplm", Page(nodes=["a"], xpaths=[""])),
    "an input is Text": ("bert", "a bare string"),
    "name a model": (None, TEXT),
}
BAD_OPTIONS = {
    "unknown label 'rde'; the labels are red, green, blue": {"target": "rde"},
    "unknown label 'x'": {"against": "x"},
    "both the target": {"target": "red", "against": "red"},
    "unknown baseline 'blur'": {"baseline": "blur"},
    "steps must be at least 1": {"steps": 0},
    "steps must be at least 2": {"steps": 1, "rule": "riemann_trapezoid"},
    "too many steps": {"steps": 10**6},
    "steps=-1": {"steps": -1},
    "max_steps must be at least 5": {"max_steps": 4},
    "between 0 and 1": {"tolerance": 2},
    "and is nan": {"tolerance": float("nan")},
    "the others take steps": {"steps": 50, "tolerance": 0.1},
    "adaptive rule takes max_steps": {"steps": 50, "rule": "adaptive"},
    "top_k must": {"top_k": 0},
    "max_windows must": {"max_windows": 0},
    "only pages have nodes": {"levels": ["node"]},
    "unknown label '字字": {"target": "字" * 50_000},
}


def assert_refused(client, code, cause, call):
    with pytest.raises(IgserveError, match=cause) as refusal:
        call()
    assert refusal.value.code == code
    assert "\n" not in str(refusal.value)
    assert client.predict(TEXT, model="bert").label  # the server goes on


@pytest.mark.parametrize("method", ["predict", "explain"])
@pytest.mark.parametrize("cause", BAD_INPUTS)
def test_bad_input(client, method, cause):
    model, item = BAD_INPUTS[cause]
    assert_refused(client, StatusCode.INVALID_ARGUMENT, cause, lambda: getattr(client, method)(item, model=model))


@pytest.mark.parametrize("cause", BAD_OPTIONS)
def test_bad_option(client, cause):
    options = BAD_OPTIONS[cause]
    assert_refused(client, StatusCode.INVALID_ARGUMENT, cause, lambda: client.explain(PAIR, model="bert", **options))


def test_unknown_model(client):
    assert_refused(
        client, StatusCode.NOT_FOUND, "'nli'; this server has bert", lambda: client.inspect(TEXT, model="nli")
    )


def test_a_misspelt_option_is_not_ignored(client):
    with pytest.raises(TypeError, match="'taget'"):
        client.explain(PAIR, model="bert", taget="red")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [({"input": None}, "no input"), ({"baseline": 9}, "unknown baseline 9"), ({"levels": [0]}, "unknown level 0")],
)
def test_requests_that_only_another_client_could_send(client, fields, cause):
    request = pb.ExplainRequest(**{"model": "bert", "input": pb.Input(text="a")} | fields)
    with grpc.insecure_channel(client.address) as channel, pytest.raises(grpc.RpcError, match=cause) as refusal:
        ExplainerServiceStub(channel).Explain(request)
    assert refusal.value.code() == StatusCode.INVALID_ARGUMENT


def test_no_server(igserve):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with Client(address) as client, pytest.raises(IgserveError) as refusal:
            client.list_models()
        assert refusal.value.code == StatusCode.UNAVAILABLE
        for flags in [], ["--wait", "0.2"]:
            status, _, complaint = igserve("predict", "--server", address, "--text", "a", *flags)
            assert (status, complaint.count("\n")) == (3, 1)
            assert f"no server answers at {address}" in complaint


def test_an_unexpected_error_gives_a_request_id_and_logs_only_where_it_arose(caplog):
    text = "secret"
    with pytest.raises(KeyError) as raised:
        {}[text]
    code, message, _ = status_of(raised.value, "id-1")
    (record,) = caplog.records
    assert (code, message.split()[-1], record.fields["request_id"]) == (StatusCode.INTERNAL, "id-1", "id-1")
    assert ("KeyError" in record.message, "{}[text]" in record.fields["traceback"]) == (True, True)
    assert text not in f"{message} {vars(record)}"


def test_a_faults_log_has_the_stack_of_its_cause(caplog):
    def inner_cause(text):
        return {}[text]

    def outer(text):
        try:
            inner_cause(text)
        except KeyError as error:
            raise RuntimeError(text) from error

    text = "secret"
    with pytest.raises(RuntimeError) as raised:
        outer(text)
    status_of(raised.value, "id-1")
    stacks = caplog.records[0].fields["traceback"]
    assert ("KeyError" in stacks, "in inner_cause" in stacks, text in stacks) == (True, True, False)

"""Requests of any content, from any client, get an answer or a refusal that is the caller's to fix."""

import grpc
import pytest
from google.protobuf.message_factory import GetMessageClass
from hypothesis import given, settings
from hypothesis import strategies as st

from igserve.client import Page
from igserve.v1 import explainer_pb2 as pb

METHODS = pb.DESCRIPTOR.services_by_name["ExplainerService"].methods_by_name
FINE = {grpc.StatusCode[name].value[0] for name in ("OK", "INVALID_ARGUMENT", "NOT_FOUND", "FAILED_PRECONDITION")}
PIECES = (
    "<p>",
    "</p>",
    "<b>",
    "a",
    "dog ",
    " ",
    "\0",
    "é",
    "\u200b",
    "&#",
    "<!--",
    "[SEP]",
    "/p",
    "/li[2]",
    "red",
    "utf-16",
)
TEXTS = st.lists(st.sampled_from(PIECES), max_size=6).map("".join)
SCALARS = {
    "TYPE_STRING": TEXTS,
    "TYPE_BYTES": TEXTS.map(str.encode) | st.binary(max_size=8),
    "TYPE_BOOL": st.booleans(),
    "TYPE_DOUBLE": st.sampled_from([0.1, 0.5, 1e-300]) | st.floats(),
    "TYPE_UINT32": st.sampled_from([0, 1, 2, 5, 6, 2**32 - 1]),
    "TYPE_INT32": st.sampled_from([0, 1, -1, 3, -4, 2**31 - 1, -(2**31)]),
    "TYPE_ENUM": st.integers(-1, 7),
}


def fields_of(descriptor):
    """Few are set at once, so that many requests get past the checks."""
    values = {}
    for field in descriptor.fields:
        kinds = [strategy for name, strategy in SCALARS.items() if getattr(field, name) == field.type]
        value = kinds[0] if kinds else fields_of(field.message_type)
        values[field.name] = st.lists(value, max_size=2) if field.is_repeated else value
    always = {name: values.pop(name) for name in ("input", "inputs", "request") if name in values}
    if values.pop("model", None) is not None:
        always["model"] = st.sampled_from(["bert", "roberta", "visible"])
    chosen = st.lists(st.sampled_from(sorted(values)), min_size=not always, max_size=2) if values else st.just([])
    return chosen.flatmap(lambda names: st.fixed_dictionaries(always | {name: values[name] for name in names}))


@pytest.mark.parametrize("name", METHODS)
def test_no_request_is_an_internal_error(client, name):
    kind, reply_kind = (GetMessageClass(each) for each in (METHODS[name].input_type, METHODS[name].output_type))
    requests = fields_of(kind.DESCRIPTOR).map(lambda fields: kind(**fields).SerializeToString())

    @settings(max_examples=300, derandomize=True, deadline=None, database=None)
    @given(st.one_of(*[requests.map(bytes) for _ in range(5)], st.binary(max_size=12)))
    def check(data):
        try:
            replies = list(send(data, timeout=60))
        except grpc.RpcError as error:
            codes = {error.code().value[0]}
        else:
            parts = [part for reply in replies for part in getattr(reply, "results", [reply])]
            codes = {part.error.code for part in parts if hasattr(part, "error")}
        assert codes <= FINE

    with grpc.insecure_channel(client.address) as channel:
        send = channel.unary_stream(f"/igserve.v1.ExplainerService/{name}", response_deserializer=reply_kind.FromString)
        check()


def test_the_stated_limits_are_the_real_ones(client):
    limits = client.limits()
    assert client.inspect(Page("<b>" * limits.page_depth + "a"), model="visible").nodes[0].text == "a"
    pages = {
        "page_depth": Page("<b>" * (limits.page_depth + 1)),
        "page_nodes": Page("<br>" * (limits.page_nodes + 1)),
        "page_windows": Page("<p>" + "a " * (10 * limits.page_windows + 1)),
    }
    for name, error in zip(pages, client.predict(pages.values(), model="visible"), strict=True):
        assert f"the limit ({name}) is {getattr(limits, name):,}" in error.message

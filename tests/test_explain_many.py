"""Explaining a list: each answer is that of a call of its own, and a bad input costs only its own place."""

import asyncio

import pytest
from grpc import StatusCode

from benchmarks.peers import relative_error
from igserve.client import AsyncClient, IgserveError, Text
from tests.examples import PAGE, PAIR, TEXT, json_lines, token_scores

OPTIONS = {"model": "bert", "precision": "float32", "levels": ["token"]}


@pytest.mark.parametrize("rule", [None, "secant", "riemann_middle"])
def test_answers_and_errors_keep_their_places(client, rule):
    first, empty, page, last = client.explain([PAIR, Text(""), PAGE, TEXT], rule=rule, **OPTIONS)
    assert [error.code for error in (empty, page)] == [StatusCode.INVALID_ARGUMENT] * 2
    for item, answer in (PAIR, first), (TEXT, last):
        assert relative_error(token_scores(answer), token_scores(client.explain(item, rule=rule, **OPTIONS))) < 1e-3


def test_a_bad_option_fails_the_whole_call_and_an_empty_list_is_answered(client):
    with pytest.raises(IgserveError, match="unknown label"):
        client.explain([PAIR, TEXT], target="nope", **OPTIONS)
    assert client.explain([], **OPTIONS) == []


def test_the_async_client_takes_a_list_that_is_longer_than_what_is_in_flight(client):
    texts = [Text("dog " * (1 + number % 7)) for number in range(300)]

    async def explain():
        async with AsyncClient(client.address) as other:
            return await other.explain(texts, rule="secant", **OPTIONS)

    assert [len(answer.tokens) for answer in asyncio.run(explain())] == [3 + number % 7 for number in range(300)]


def test_a_deadline_leaves_the_answers_that_came(client):
    """The short ones fill the first group that is sent back, and the long ones would take minutes."""
    first, *_, last = client.explain([Text("a")] * 256 + [Text("a " * 500)] * 9000, rule="secant", timeout=6, **OPTIONS)
    assert (len(first.tokens), last.code) == (3, StatusCode.DEADLINE_EXCEEDED)


def test_the_command_keeps_each_rows_place_target_and_error(ask, tmp_path):
    rows = [("a dog " * (number % 9), "red" if number < 25 else "blue") for number in range(40)] + [("a man", "nope")]
    (tmp_path / "rows.csv").write_text("id,text,target\n" + "".join(f"{n},{a},{b}\n" for n, (a, b) in enumerate(rows)))
    status, output, _ = ask("explain", "--model", "bert", "--rule", "secant", "--file", tmp_path / "rows.csv", "--json")
    found = [(line["id"], line.get("target"), len(line.get("words", []))) for line in json_lines(output)]
    good = [(str(n), label if text else None, len(text.split())) for n, (text, label) in enumerate(rows[:-1])]
    assert (status, found) == (2, [*good, ("40", None, 0)])

import asyncio
import math
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import grpc
import pytest
from grpc import StatusCode

from benchmarks.soak import CANCELLED, REFUSED, RIGHT, soak
from igserve.client import Client, IgserveError, Page
from igserve.runtime.errors import OverloadedError
from igserve.runtime.scheduling.admission import Admission
from tests.examples import PAIR

LONG_CALL = {"item": Page("<p>" + "a dog " * 20_000), "model": "markuplm", "steps": 2000}


def fill(stack, admission, seconds, size=0, seconds_left=math.inf):
    """Admits calls until one is refused, and gives their number."""
    for count in range(10_000):
        try:
            stack.enter_context(admission.holding(seconds, size, seconds_left))
        except OverloadedError:
            return count
    return math.inf


def test_calls_are_admitted_by_their_work_and_leave_room_when_they_end():
    admission = Admission(queue_seconds=10)
    for seconds, expected in (1, 19), (0.125, 89), (500, 9), (0, 1033):
        with ExitStack() as stack:
            assert fill(stack, admission, seconds) == expected


@pytest.mark.parametrize(("first", "second"), [(500, 0.02), (0.02, 500), (0.02, 1)])
def test_calls_of_one_size_never_shut_out_another(first, second):
    with ExitStack() as stack:
        fill(stack, admission := Admission(queue_seconds=10), first)
        assert fill(stack, admission, second) >= 7


def test_a_call_that_would_expire_in_the_queue_or_fill_the_memory_is_refused():
    with ExitStack() as stack:
        assert fill(stack, Admission(10), 1, seconds_left=3) == 3
        assert fill(stack, Admission(10), 1 / 8192, seconds_left=0.1) == 547
        assert fill(stack, Admission(10), 0, size=60 * 2**20) == 4


def test_a_full_server_refuses_with_a_hint_serves_short_calls_and_frees_cancelled_places(client):
    with Client(client.address, retry_seconds=0) as impatient, ThreadPoolExecutor(1) as thread:
        with ExitStack() as streams:
            with pytest.raises(IgserveError, match="busy") as refusal:
                any(not next(streams.enter_context(closing(impatient.explain_stream(**LONG_CALL)))) for _ in range(40))
            assert (refusal.value.code, refusal.value.retry_seconds) == (StatusCode.RESOURCE_EXHAUSTED, 5)
            assert impatient.explain(PAIR, model="bert").converged
            patient = thread.submit(lambda: next(client.explain_stream(**LONG_CALL)))
        assert patient.result(60).progress.fraction_done < 1


def test_the_client_waits_as_long_as_the_hint_says_and_then_gives_up():
    arrivals = []

    def refuse(request, context):
        arrivals.append(time.monotonic())
        time.sleep(1 if len(arrivals) == 2 else 0)  # a long attempt does not use up the client's patience
        context.set_trailing_metadata([("grpc-retry-pushback-ms", "200" if len(arrivals) < 3 else "100000")])
        context.abort(StatusCode.RESOURCE_EXHAUSTED, "busy")

    handlers = {"ListModels": grpc.unary_unary_rpc_method_handler(refuse)}
    server = grpc.server(
        ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler("igserve.v1.ExplainerService", handlers)]
    )
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    with Client(f"127.0.0.1:{port}", retry_seconds=0.9) as client, pytest.raises(IgserveError, match="busy"):
        client.list_models(timeout=600)
    server.stop(None)
    assert len(arrivals) == 3
    assert min(arrivals[1] - arrivals[0], arrivals[2] - arrivals[1]) >= 0.2


def test_mixed_malformed_and_cancelled_calls(client):
    assert set(asyncio.run(soak(client.address, "bert", "visible", calls=400))) == {RIGHT, REFUSED, CANCELLED}

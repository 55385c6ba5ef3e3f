"""Progress, stopping early, and deadlines."""

import asyncio
import time
from contextlib import closing

import pytest
from grpc import StatusCode

from igserve.client import AsyncClient, IgserveError, Page
from igserve.client.inputs import to_message
from igserve.runtime.call import Call
from igserve.runtime.lanes.gradients import GradientLane
from igserve.runtime.service import Service
from igserve.runtime.settings import Settings
from igserve.v1 import explainer_pb2 as pb
from tests.examples import PAGE, PAIR

LONG_PAGE = Page("<p>a dog runs in the field</p>" * 400)  # five windows
ENDLESS = {"model": "markuplm", "tolerance": 1e-9, "max_steps": 2048}


def test_the_stream_improves_and_ends_with_explains_answer(client):
    options = {"model": "visible", "tolerance": 0.0001}
    *earlier, last = client.explain_stream(PAGE, **options)
    answers = [update.explanation for update in earlier if update.explanation]
    assert (last.progress.fraction_done, last.explanation) == (1, client.explain(PAGE, **options))
    assert answers[0].error_estimate > 0.0001 >= last.explanation.error_estimate
    assert answers[0].evaluations < last.explanation.evaluations
    assert not any(answer.converged for answer in answers)
    assert all(0 < update.progress.fraction_done < 1 and update.progress.seconds_left > 0 for update in earlier)


def test_the_async_stream_is_the_same(client):
    async def last_answer(**options):
        async with AsyncClient(client.address) as other:
            return [update async for update in other.explain_stream(PAIR, model="bert", **options)][-1].explanation

    assert asyncio.run(last_answer(steps=9)) == client.explain(PAIR, model="bert", steps=9)
    with pytest.raises(IgserveError, match="unknown label"):
        asyncio.run(last_answer(target="nope"))


def test_a_caller_can_stop_early(client):
    with closing(client.explain_stream(LONG_PAGE, **ENDLESS)) as updates:
        rough = next(update.explanation for update in updates if update.explanation)
    assert rough.nodes
    assert rough.converged is False


def test_near_its_deadline_a_call_gives_its_best_answer(client):
    e = client.explain(LONG_PAGE, timeout=6, **ENDLESS)
    assert e.converged is False
    assert e.evaluations < 2048 * len(e.prediction.windows)
    assert e.error_estimate < 1


def test_a_call_that_cannot_meet_its_deadline_is_refused_by_the_server(client):
    with pytest.raises(IgserveError, match=r"takes at least .* max_windows") as refusal:
        client.explain(Page(LONG_PAGE.html * 20), model="markuplm", steps=2048, timeout=10)
    assert refusal.value.code == StatusCode.DEADLINE_EXCEEDED


@pytest.fixture
def slow_service(bundles, monkeypatch):
    """Its gradient passes hold one row each, take a tenth of a second, and are counted in `passes`."""
    compute = GradientLane.compute

    def slowly(lane, slices):
        service.passes += 1
        time.sleep(0.1)
        return compute(lane, slices)

    monkeypatch.setattr(GradientLane, "compute", slowly)
    with closing(Service([bundles["bert"]], Settings(device="cpu", pass_tokens=1, lazy_gradients=True))) as service:
        service.passes = 0
        yield service


def test_progress_comes_within_a_round_and_closing_the_stream_stops_the_work(slow_service):
    async def first_update():
        request = pb.ExplainStreamRequest(request=pb.ExplainRequest(input=to_message(PAIR), steps=1000))
        updates = slow_service.answer(Call("ExplainStream", "id"), request.SerializeToString())
        update = pb.ExplainStreamResponse.FromString(await anext(updates))
        await updates.aclose()
        passes = slow_service.passes
        await asyncio.sleep(0.5)
        return update, slow_service.passes - passes

    update, later_passes = asyncio.run(first_update())
    assert not update.HasField("explanation")
    assert update.progress.seconds_left > 10
    assert later_passes <= 1


def test_a_first_round_that_is_cut_short_answers_if_it_can(slow_service):
    async def explain_within(seconds):
        call, request = Call("Explain", "id", time.monotonic() + seconds), pb.ExplainRequest(input=to_message(PAIR))
        replies = [
            pb.ExplainResponse.FromString(r) async for r in slow_service.answer(call, request.SerializeToString())
        ]
        return call.outcome.status, replies

    assert "not even a rough answer" in asyncio.run(explain_within(0.4))[0].message
    _, (reply,) = asyncio.run(explain_within(1.7))
    assert 5 <= reply.evaluations < 17
    assert not reply.converged

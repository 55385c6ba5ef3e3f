"""Sends calls, in a closed or an open loop. Nothing is tried again, and replies are not decoded."""

import asyncio
import itertools
import random
import re
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import grpc

from igserve.client.calls import Call
from igserve.client.connection import Connection
from igserve.client.decoding import item_error
from igserve.v1 import explainer_pb2 as pb

_SERVICE = pb.DESCRIPTOR.services_by_name["ExplainerService"]
_STAGE = re.compile(r"(\w+);dur=([\d.]+)")
_PAUSE_AFTER_FAILURE = 0.05  # so that a closed loop does not spin


class Sample(NamedTuple):
    rpc: str
    seconds: float  # from the planned send time
    code: str
    stage_seconds: Mapping[str, float] = {}  # by the server's own clock
    message: str = ""
    retry_seconds: float | None = None


class Bounds(NamedTuple):
    """No call is sent after either is reached."""

    seconds: float
    calls: int


class Traffic:
    """`mix` has, for each kind of call, its weight and the calls to draw from."""

    def __init__(self, connection: Connection, mix: Sequence[tuple[float, Sequence[Call[Any]]]], seed: int = 0) -> None:
        self._connection, self._channel = connection, connection.open(grpc.aio)
        self._draw = random.Random(seed)
        self._weights = [weight for weight, _ in mix]
        # In turn, so that every input is used as often as any other.
        self._kinds = [
            itertools.cycle([(call, call.request.SerializeToString()) for call in calls]) for _, calls in mix
        ]

    async def close(self) -> None:
        await self._channel.close()

    async def closed_loop(self, callers: int, bounds: Bounds) -> list[Sample]:
        """Each caller sends its next call when its last is answered, or after the server's hint."""
        samples: list[Sample] = []
        end, tickets = time.monotonic() + bounds.seconds, iter(range(bounds.calls))

        async def caller() -> None:
            while (now := time.monotonic()) < end and next(tickets, None) is not None:
                samples.append(sample := await self._send(now))
                if sample.code != "OK":
                    await asyncio.sleep(min(sample.retry_seconds or _PAUSE_AFTER_FAILURE, end - time.monotonic()))

        await asyncio.gather(*(caller() for _ in range(callers)))
        return samples

    async def open_loop(self, rate: float, bounds: Bounds) -> list[Sample]:
        """Poisson arrivals, whether or not earlier calls are answered."""
        planned, sent = time.monotonic(), list[asyncio.Task[Sample]]()
        end = planned + bounds.seconds
        while len(sent) < bounds.calls and time.monotonic() < end:
            planned += self._draw.expovariate(rate)
            await asyncio.sleep(min(planned, end) - time.monotonic())
            if planned < end:
                sent.append(asyncio.create_task(self._send(planned)))
        return await asyncio.gather(*sent)

    async def _send(self, planned: float) -> Sample:
        call, data = next(self._draw.choices(self._kinds, self._weights)[0])
        path, streams = f"/{_SERVICE.full_name}/{call.method}", _SERVICE.methods_by_name[call.method].server_streaming
        method = self._channel.unary_stream(path) if streams else self._channel.unary_unary(path)
        sending = method(data, timeout=call.timeout, metadata=self._connection.metadata)
        try:
            if streams:
                async for reply in sending:  # noqa: B007
                    pass
            else:
                reply = await sending
        except grpc.RpcError as error:
            failure = self._connection.translate(error)
        else:
            if not (own := _item_error(call.method, reply)):
                seconds, timing = (
                    time.monotonic() - planned,
                    (await sending.trailing_metadata()).get("server-timing", ""),
                )
                return Sample(
                    call.method, seconds, "OK", {name: float(ms) / 1000 for name, ms in _STAGE.findall(timing)}
                )
            failure = own
        return Sample(
            call.method, time.monotonic() - planned, failure.code.name, {}, failure.message, failure.retry_seconds
        )


def _item_error(rpc: str, last_reply: bytes) -> Any:
    """These two calls succeed even if their input is refused."""
    if rpc == "Predict":
        return item_error(pb.PredictResponse.FromString(last_reply).results[0])
    return item_error(pb.EmbedResponse.FromString(last_reply)) if rpc == "Embed" else None

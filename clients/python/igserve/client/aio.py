"""The asyncio client."""

import asyncio
from collections.abc import AsyncGenerator, Iterable
from typing import Any, Self, Unpack, overload

import grpc

from igserve.client import calls
from igserve.client.calls import AttendOptions, Call, EmbedOptions, ExplainOptions, InspectOptions, Options, Result
from igserve.client.connection import DEFAULT_ADDRESS, Connection, ConnectionSettings
from igserve.client.errors import IgserveError, unreachable
from igserve.client.inputs import Input
from igserve.client.matrices import Attention, Embedding
from igserve.client.results import Explanation, Inspection, Limits, Model, Prediction, Update
from igserve.v1.explainer_pb2_grpc import ExplainerServiceStub


class AsyncClient:
    """`Client`, with coroutines. Make it inside the event loop that will use it."""

    def __init__(self, address: str = DEFAULT_ADDRESS, **settings: Unpack[ConnectionSettings]) -> None:
        self.address = address
        self._connection = Connection(address, **settings)
        self._channel: grpc.aio.Channel = self._connection.open(grpc.aio)
        self._stub = ExplainerServiceStub(self._channel)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        self._connection.is_closed = True
        await self._channel.close()

    async def wait_until_ready(self, timeout: float) -> None:
        try:
            await asyncio.wait_for(self._channel.channel_ready(), timeout)
        except TimeoutError:
            raise unreachable(self.address, f"waited {timeout:g} s") from None

    @overload
    async def predict(self, inputs: Input, **options: Unpack[Options]) -> Prediction: ...
    @overload
    async def predict(self, inputs: Iterable[Input], **options: Unpack[Options]) -> list[Prediction | IgserveError]: ...
    async def predict(self, inputs: Input | Iterable[Input], **options: Unpack[Options]) -> Any:
        return await self._make(calls.predict(inputs, options))

    async def explain(self, item: Input, **options: Unpack[ExplainOptions]) -> Explanation:
        return await self._make(calls.explain(item, options))

    async def explain_stream(self, item: Input, **options: Unpack[ExplainOptions]) -> AsyncGenerator[Update]:
        call = calls.explain_stream(item, options)
        for attempt in self._connection.attempts(call.timeout):
            await asyncio.sleep(attempt.pause)
            replies = self._stub.ExplainStream(call.request, **attempt.arguments)
            try:
                with attempt:
                    async for reply in replies:
                        yield call.read_reply(reply)
                    return
            finally:
                replies.cancel()

    async def attend(self, item: Input, **options: Unpack[AttendOptions]) -> Attention:
        return await self._make(calls.attend(item, options))

    @overload
    async def embed(self, inputs: Input, **options: Unpack[EmbedOptions]) -> Embedding: ...
    @overload
    async def embed(
        self, inputs: Iterable[Input], **options: Unpack[EmbedOptions]
    ) -> list[Embedding | IgserveError]: ...
    async def embed(self, inputs: Input | Iterable[Input], **options: Unpack[EmbedOptions]) -> Any:
        return await self._make(calls.embed(inputs, options))

    async def inspect(self, item: Input, **options: Unpack[InspectOptions]) -> Inspection:
        return await self._make(calls.inspect(item, options))

    async def list_models(self, *, timeout: float | None = None) -> list[Model]:
        return await self._make(calls.list_models(timeout))

    async def limits(self, *, timeout: float | None = None) -> Limits:
        return await self._make(calls.limits(timeout))

    async def _make(self, call: Call[Result]) -> Result:
        attempts = self._connection.attempts(call.timeout)
        while True:  # until `attempts` raises the last error
            attempt = next(attempts)
            if attempt.pause:
                await asyncio.sleep(attempt.pause)
            with attempt:
                reply = getattr(self._stub, call.method)(call.request, **attempt.arguments)
                return call.read_reply([part async for part in reply] if call.comes_in_parts else await reply)

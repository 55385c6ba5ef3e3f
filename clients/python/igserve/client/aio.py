"""The asyncio client."""

import asyncio
from collections.abc import AsyncGenerator, Iterable
from contextlib import ExitStack, aclosing
from typing import Any, Self, Unpack, overload

import grpc

from igserve.client import calls
from igserve.client.calls import (
    AttendOptions,
    Call,
    EmbedOptions,
    ExplainOptions,
    InspectOptions,
    PredictOptions,
    Result,
)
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
    async def predict(self, inputs: Input, **options: Unpack[PredictOptions]) -> Prediction: ...
    @overload
    async def predict(
        self, inputs: Iterable[Input], **options: Unpack[PredictOptions]
    ) -> list[Prediction | IgserveError]: ...
    async def predict(self, inputs: Input | Iterable[Input], **options: Unpack[PredictOptions]) -> Any:
        return await self._make(calls.predict(inputs, options))

    @overload
    async def explain(self, item: Input, **options: Unpack[ExplainOptions]) -> Explanation: ...
    @overload
    async def explain(
        self, item: Iterable[Input], **options: Unpack[ExplainOptions]
    ) -> list[Explanation | IgserveError]: ...
    async def explain(self, item: Input | Iterable[Input], **options: Unpack[ExplainOptions]) -> Any:
        return await self._make(calls.explain(item, options))

    async def explain_stream(self, item: Input, **options: Unpack[ExplainOptions]) -> AsyncGenerator[Update]:
        async with aclosing(self._results(calls.explain_stream(item, options))) as updates:
            async for update in updates:
                yield update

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
        return (await self.models_and_limits(timeout=timeout))[0]

    async def limits(self, *, timeout: float | None = None) -> Limits:
        return (await self.models_and_limits(timeout=timeout))[1]

    async def models_and_limits(self, *, timeout: float | None = None) -> tuple[list[Model], Limits]:
        return await self._make(calls.list_models(timeout))

    async def _make(self, call: Call[Result]) -> Result:
        (result,) = [each async for each in self._results(call)]
        return result

    async def _results(self, call: Call[Result]) -> AsyncGenerator[Result]:
        for attempt in self._connection.attempts(call.timeout):
            if attempt.pause:
                await asyncio.sleep(attempt.pause)
            with attempt, ExitStack() as stack:
                reply = getattr(self._stub, call.method)(call.request, **attempt.arguments)
                stack.callback(reply.cancel)
                if call.is_stream:
                    async for each in reply:
                        yield call.read_reply(each)
                elif call.comes_in_parts:
                    with call.collecting() as parts:
                        async for part in reply:
                            parts.append(part)
                    yield call.read_reply(parts)
                else:
                    yield call.read_reply(await reply)
                return

"""The asyncio client."""

import asyncio
from collections.abc import AsyncGenerator, Iterable
from typing import Any, Self, Unpack, overload

import grpc

from igserve.client import calls
from igserve.client.calls import AttendOptions, Call, EmbedOptions, ExplainOptions, InspectOptions, Options, Result
from igserve.client.errors import IgserveError, translated, unreachable
from igserve.client.inputs import Input
from igserve.client.matrices import Attention, Embedding
from igserve.client.results import Explanation, Inspection, Model, Prediction, Update
from igserve.v1.explainer_pb2_grpc import ExplainerServiceStub


class AsyncClient:
    """`Client`, with coroutines. Make it inside the event loop that will use it."""

    def __init__(self, address: str = calls.DEFAULT_ADDRESS) -> None:
        self.address = address
        self._channel = grpc.aio.insecure_channel(address, calls.CHANNEL_OPTIONS)
        self._stub = ExplainerServiceStub(self._channel)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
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
        replies = self._stub.ExplainStream(call.request, timeout=call.timeout)
        try:
            with translated(self.address):
                async for reply in replies:
                    yield call.read_reply(reply)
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

    async def _make(self, call: Call[Result]) -> Result:
        with translated(self.address):
            reply = getattr(self._stub, call.method)(call.request, timeout=call.timeout)
            return call.read_reply([part async for part in reply] if call.comes_in_parts else await reply)

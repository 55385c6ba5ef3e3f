"""The blocking client."""

import time
from collections.abc import Generator, Iterable
from contextlib import ExitStack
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


class Client:
    """Threads may share one client, and their calls then share the server's passes."""

    def __init__(self, address: str = DEFAULT_ADDRESS, **settings: Unpack[ConnectionSettings]) -> None:
        self.address = address
        self._connection = Connection(address, **settings)
        self._channel: grpc.Channel = self._connection.open(grpc)
        self._stub = ExplainerServiceStub(self._channel)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.is_closed = True
        self._channel.close()

    def wait_until_ready(self, timeout: float) -> None:
        try:
            grpc.channel_ready_future(self._channel).result(timeout)
        except grpc.FutureTimeoutError:
            raise unreachable(self.address, f"waited {timeout:g} s") from None

    @overload
    def predict(self, inputs: Input, **options: Unpack[PredictOptions]) -> Prediction: ...
    @overload
    def predict(
        self, inputs: Iterable[Input], **options: Unpack[PredictOptions]
    ) -> list[Prediction | IgserveError]: ...
    def predict(self, inputs: Input | Iterable[Input], **options: Unpack[PredictOptions]) -> Any:
        """A list in gives a list out, in which a bad input's place holds its error."""
        return self._make(calls.predict(inputs, options))

    @overload
    def explain(self, item: Input, **options: Unpack[ExplainOptions]) -> Explanation: ...
    @overload
    def explain(self, item: Iterable[Input], **options: Unpack[ExplainOptions]) -> list[Explanation | IgserveError]: ...
    def explain(self, item: Input | Iterable[Input], **options: Unpack[ExplainOptions]) -> Any:
        return self._make(calls.explain(item, options))

    def explain_stream(self, item: Input, **options: Unpack[ExplainOptions]) -> Generator[Update]:
        """The last update holds the final answer. Closing the generator sooner stops the server's work."""
        yield from self._results(calls.explain_stream(item, options))

    def attend(self, item: Input, **options: Unpack[AttendOptions]) -> Attention:
        return self._make(calls.attend(item, options))

    @overload
    def embed(self, inputs: Input, **options: Unpack[EmbedOptions]) -> Embedding: ...
    @overload
    def embed(self, inputs: Iterable[Input], **options: Unpack[EmbedOptions]) -> list[Embedding | IgserveError]: ...
    def embed(self, inputs: Input | Iterable[Input], **options: Unpack[EmbedOptions]) -> Any:
        return self._make(calls.embed(inputs, options))

    def inspect(self, item: Input, **options: Unpack[InspectOptions]) -> Inspection:
        return self._make(calls.inspect(item, options))

    def list_models(self, *, timeout: float | None = None) -> list[Model]:
        return self.models_and_limits(timeout=timeout)[0]

    def limits(self, *, timeout: float | None = None) -> Limits:
        return self.models_and_limits(timeout=timeout)[1]

    def models_and_limits(self, *, timeout: float | None = None) -> tuple[list[Model], Limits]:
        return self._make(calls.list_models(timeout))

    def _make(self, call: Call[Result]) -> Result:
        (result,) = self._results(call)
        return result

    def _results(self, call: Call[Result]) -> Generator[Result]:
        for attempt in self._connection.attempts(call.timeout):
            if attempt.pause:
                time.sleep(attempt.pause)
            with attempt, ExitStack() as stack:
                reply = getattr(self._stub, call.method)(call.request, **attempt.arguments)
                if call.is_stream:
                    stack.callback(reply.cancel)
                    yield from map(call.read_reply, reply)
                elif call.comes_in_parts:
                    with call.collecting() as parts:
                        parts.extend(reply)
                    yield call.read_reply(parts)
                else:
                    yield call.read_reply(reply)
                return

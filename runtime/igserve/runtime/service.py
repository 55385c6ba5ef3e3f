"""The service, free of any transport: messages in and out, and a status in the call's outcome."""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from igserve.runtime.bundle.files import Bundle
from igserve.runtime.call import Call
from igserve.runtime.errors import BrokenError, BundleError, InvalidInputError, UnknownModelError
from igserve.runtime.inputs.pool import ReaderPool
from igserve.runtime.limits import LIMITS
from igserve.runtime.rpcs.attend import Attend
from igserve.runtime.rpcs.context import Context, Rpc
from igserve.runtime.rpcs.embed import Embed
from igserve.runtime.rpcs.explain import Explain, ExplainStream
from igserve.runtime.rpcs.explain_many import ExplainMany
from igserve.runtime.rpcs.inspect import Inspect
from igserve.runtime.rpcs.predict import Predict
from igserve.runtime.scheduling.admission import Admission
from igserve.runtime.scheduling.forecast import PARSE_SECONDS_PER_BYTE
from igserve.runtime.scheduling.scheduler import Caller, Scheduler
from igserve.runtime.served import ServedModel
from igserve.runtime.settings import Settings
from igserve.runtime.status import status_of
from igserve.v1 import explainer_pb2 as pb

_METHODS = pb.DESCRIPTOR.services_by_name["ExplainerService"].methods_by_name
_RPCS: dict[str, Callable[[Context, Any], Rpc]] = {
    rpc.__name__: rpc for rpc in (Predict, Explain, ExplainMany, ExplainStream, Attend, Embed, Inspect)
}
_HEALTH_SECONDS = 0.1


class Service:
    """It is warm, and ready for calls, once it has been made."""

    def __init__(self, folders: Sequence[Path], settings: Settings, hashes: Sequence[str] = ()) -> None:
        """With `hashes`, it loads those very bundles or none."""
        bundles = [Bundle.open(folder) for folder in folders]
        for bundle, wanted in zip(bundles, hashes, strict=False):
            if bundle.hash != wanted:
                raise BundleError(f"the bundle {bundle.folder} is not the one that is served, {wanted[:12]}")
        for name, count in Counter(bundle.name for bundle in bundles).items():
            if count > 1:
                raise BundleError(f"{count} bundles are named {name}; a model's name is its folder's")
        self._models = {bundle.name: ServedModel(bundle, settings) for bundle in bundles}
        for model in self._models.values():
            model.limit_long_rows()
        self._readers = ReaderPool({name: model.reader for name, model in self._models.items()})
        self._admission = Admission(settings.queue_seconds)
        self._scheduler = Scheduler([model.warm_up for model in self._models.values()])

    def close(self) -> None:
        self._scheduler.close()
        self._readers.close()

    def raise_if_broken(self) -> None:
        if self._scheduler.failure:
            raise BrokenError(self._scheduler.failure)

    async def health(self) -> AsyncGenerator[bool]:
        while True:
            self.raise_if_broken()
            yield True
            await asyncio.sleep(_HEALTH_SECONDS)

    async def answer(self, call: Call, data: bytes) -> AsyncGenerator[bytes]:
        """Takes and gives serialised messages. It raises nothing: a failure is the outcome's status."""
        try:
            request = _parse(call.rpc, data)
            if isinstance(request, pb.ListModelsRequest):
                models = [model.describe() for model in self._models.values()]
                yield pb.ListModelsResponse(models=models, limits=LIMITS).SerializeToString()
                return
            model = self._model(getattr(request, "request", request).model)  # some wrap an ExplainRequest
            call.outcome.model = model.name
            with Context(call, model, self._readers, Caller(self._scheduler)) as context:
                rpc = _RPCS[call.rpc](context, request)
                seconds = rpc.device_seconds() + len(data) * PARSE_SECONDS_PER_BYTE
                with self._admission.holding(seconds, len(data), call.seconds_left):
                    async with aclosing(rpc.messages()) as messages:
                        async for message in messages:
                            yield message if isinstance(message, bytes) else message.SerializeToString()
        except Exception as error:
            call.outcome.status = status_of(error, call.id)

    def _model(self, name: str) -> ServedModel:
        if name in self._models:
            return self._models[name]
        names = ", ".join(self._models)
        if name:
            raise UnknownModelError(f"unknown model {name!r}; this server has {names}")
        if len(self._models) > 1:
            raise InvalidInputError(f"name a model; this server has {names}")
        return next(iter(self._models.values()))


def _parse(rpc: str, data: bytes) -> Any:
    kind = _METHODS[rpc].input_type
    try:
        return GetMessageClass(kind).FromString(data)
    except DecodeError as error:
        raise InvalidInputError(f"the request is not a valid {kind.name}") from error

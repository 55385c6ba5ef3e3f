"""Predict."""

from collections.abc import AsyncGenerator
from functools import partial

from igserve.runtime import limits
from igserve.runtime.rpcs.context import Context, in_groups, together
from igserve.runtime.tasks.choice import task_for
from igserve.v1 import explainer_pb2 as pb

_BYTES_IN_FLIGHT = 2**22


class Predict:
    def __init__(self, context: Context, request: pb.PredictRequest) -> None:
        self._context, self._request, self._lane = context, request, context.model.forward_lane()
        self._task = task_for(context.model.manifest, request.task, len(request.inputs))
        limits.check("inputs_per_call", len(request.inputs))

    def device_seconds(self) -> float:
        request, forecast = self._request, self._context.model.forecast
        return self._lane.seconds_per_token * self._task.tokens_to_predict(forecast, request.inputs, request.read)

    async def messages(self) -> AsyncGenerator[pb.PredictResponse]:
        reply, inputs = pb.PredictResponse(), self._request.inputs
        for group in in_groups(inputs, _BYTES_IN_FLIGHT):
            reply.results.extend(await together(self._result(inputs[index]) for index in group))
        yield reply

    async def _result(self, item: pb.Input) -> pb.PredictResult:
        context = self._context
        try:
            reading = await context.read(item, self._request.read, self._task.hypotheses)
            describe = partial(self._task.describe, reading, origin=context.model.origin)
            return pb.PredictResult(prediction=await context.predict(self._task, reading, describe))
        except Exception as error:
            return pb.PredictResult(error=context.item_error(error))

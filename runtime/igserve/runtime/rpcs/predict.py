"""Predict."""

from collections.abc import AsyncGenerator

from igserve.runtime import limits
from igserve.runtime.rpcs import replies
from igserve.runtime.rpcs.context import Context, in_groups, together
from igserve.runtime.rpcs.task import Task
from igserve.runtime.scheduling.scheduler import Rows
from igserve.v1 import explainer_pb2 as pb

_BYTES_IN_FLIGHT = 2**22


class Predict:
    def __init__(self, context: Context, request: pb.PredictRequest) -> None:
        self._context, self._request, self._lane = context, request, context.model.forward_lane()
        self._task = Task(context.model.manifest, request.task)
        limits.check("inputs_per_call", len(request.inputs))

    def device_seconds(self) -> float:
        return self._lane.seconds_per_token * self._context.model.forecast.tokens(
            self._request.inputs, self._request.read
        )

    async def messages(self) -> AsyncGenerator[pb.PredictResponse]:
        reply, inputs = pb.PredictResponse(), self._request.inputs
        for group in in_groups(inputs, _BYTES_IN_FLIGHT):
            reply.results.extend(await together(self._result(inputs[index]) for index in group))
        yield reply

    async def _result(self, item: pb.Input) -> pb.PredictResult:
        context = self._context
        try:
            reading = await context.read(item, self._request.read)
            logits = await context.caller.run(self._lane, [Rows(window, 1, len(window)) for window in reading.windows])
            return pb.PredictResult(
                prediction=replies.describe_prediction(self._task, context.model.origin, reading, logits)
            )
        except Exception as error:
            return pb.PredictResult(error=context.item_error(error))

"""ExplainMany."""

from collections.abc import AsyncGenerator

from igserve.runtime import limits
from igserve.runtime.errors import InvalidInputError
from igserve.runtime.rpcs.context import Context, in_groups, together
from igserve.runtime.rpcs.explain import Explain
from igserve.v1 import explainer_pb2 as pb

_BYTES_IN_FLIGHT = 2**18  # of inputs, whose answers wait until all of them are ready


class ExplainMany(Explain):
    def __init__(self, context: Context, request: pb.ExplainManyRequest) -> None:
        super().__init__(context, request.request, request.inputs)
        if request.request.HasField("input"):
            raise InvalidInputError("the inputs go in `inputs`, and the request has one of its own")
        limits.check("inputs_per_call", len(request.inputs))

    async def messages(self) -> AsyncGenerator[pb.ExplainManyResponse]:
        for group in in_groups(self._inputs, _BYTES_IN_FLIGHT):
            for result in await together(map(self._result, group)):
                yield result

    async def _result(self, index: int) -> pb.ExplainManyResponse:
        try:
            return pb.ExplainManyResponse(index=index, explanation=await self._explain(self._inputs[index]))
        except Exception as error:
            return pb.ExplainManyResponse(index=index, error=self._context.item_error(error))

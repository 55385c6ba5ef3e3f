"""Reply messages to results."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import fields, replace
from functools import cache
from typing import Any, TypeVar, cast, get_args, get_origin, get_type_hints

import grpc
from google.protobuf.message import Message

from igserve.client import enums
from igserve.client.errors import IgserveError
from igserve.client.results import Prediction
from igserve.v1 import explainer_pb2 as pb

Result = TypeVar("Result")

_CODES = {code.value[0]: code for code in grpc.StatusCode}


def decode(kind: type[Result], message: Message) -> Result:
    readers = _field_readers(cast(Hashable, kind), message.DESCRIPTOR)
    return kind(*[read(message) for read in readers])


def decode_predictions(reply: pb.PredictResponse) -> list[Prediction | IgserveError]:
    return [item_error(result) or decode(Prediction, result.prediction) for result in reply.results]


def item_error(result: pb.PredictResult | pb.EmbedResponse | pb.ExplainManyResponse) -> IgserveError | None:
    return IgserveError(_CODES[result.error.code], result.error.message) if result.HasField("error") else None


def decode_parts(kind: type[Result], parts: Sequence[Any], tensor_name: str) -> Result:
    """An answer that came as several messages."""
    import numpy as np  # here, so that the commands which have no use for it start sooner

    tensors = [getattr(part, tensor_name) for part in parts]
    array = np.empty(tuple(tensors[0].shape), "<f4")
    unfilled = array.data.cast("B")
    for tensor in tensors:
        data = tensor.data
        unfilled[: len(data)], unfilled = data, unfilled[len(data) :]
    for part in parts:
        part.ClearField(tensor_name)
        if part is not parts[0]:
            parts[0].MergeFrom(part)
    return replace(cast(Any, decode(kind, parts[0])), **{tensor_name: array})  # type: ignore[no-any-return]


@cache
def _field_readers(kind: Any, descriptor: Any) -> list[Callable[[Message], Any]]:
    return [_field_reader(descriptor.fields_by_name[name], hint) for name, hint in _field_types(kind).items()]


def _field_types(kind: Any) -> dict[str, Any]:
    hints = get_type_hints(kind)
    return {field.name: hints[field.name] for field in fields(kind)}


def _field_reader(field: Any, hint: Any) -> Callable[[Message], Any]:
    name = field.name
    if get_origin(hint) is list:
        (item_kind,) = get_args(hint)
        if field.message_type:
            return lambda message: [decode(item_kind, item) for item in getattr(message, name)]
        return lambda message: list(getattr(message, name))
    if field.message_type:
        kind = (get_args(hint) or [hint])[0]  # of `Kind | None`
        return lambda message: decode(kind, getattr(message, name)) if message.HasField(name) else None
    if field.enum_type:
        names = enums.names(getattr(pb, field.enum_type.name))
        return lambda message: names.get(number, "unknown") if (number := getattr(message, name)) else None
    if field.has_presence:
        return lambda message: getattr(message, name) if message.HasField(name) else None
    return lambda message: getattr(message, name)

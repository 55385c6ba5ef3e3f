"""Each call as a request and a way to read its reply, so that the sync and async clients differ only in waiting."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import groupby
from typing import Any, Generic, NamedTuple, TypedDict, TypeVar

import grpc

from igserve.client.decoding import decode, decode_parts, decode_predictions, item_error
from igserve.client.enums import number_of
from igserve.client.errors import IgserveError, invalid
from igserve.client.inputs import Input, to_message
from igserve.client.matrices import Attention, Embedding
from igserve.client.results import Explanation, Inspection, Limits, Model, Update
from igserve.v1 import explainer_pb2 as pb

Result = TypeVar("Result")

_ONE_INPUT = Input | str | bytes  # the last two are refused, and must not be taken for lists
_ENUMS = {
    "baseline": pb.Baseline,
    "rule": pb.Rule,
    "precision": pb.Precision,
    "level": pb.Level,
    "pooling": pb.Pooling,
    "hold": pb.Hold,
}


class Options(TypedDict, total=False):
    model: str | None
    truncate: bool
    max_windows: int | None
    timeout: float | None


class PredictOptions(Options, total=False):
    threshold: float | None
    candidates: Sequence[str] | None
    template: str | None


class InspectOptions(Options, total=False):
    levels: Sequence[str] | None
    markup: bool


class ExplainOptions(InspectOptions, PredictOptions, total=False):
    target: str | None
    against: str | None
    span: int | None
    hold: str | None
    baseline: str | None
    tolerance: float | None
    max_steps: int | None
    steps: int | None
    rule: str | None
    precision: str | None
    top_k: int | None


class AttendOptions(Options, total=False):
    layers: Iterable[int] | None
    heads: Iterable[int] | None
    average_heads: bool
    level: str | None
    window: int | None


class EmbedOptions(Options, total=False):
    level: str | None
    layer: int | None
    pooling: str | None


class Call(NamedTuple, Generic[Result]):
    method: str
    request: Any
    read_reply: Callable[[Any], Result]
    timeout: float | None
    comes_in_parts: bool = False  # if so, `read_reply` takes the list of them
    is_stream: bool = False  # if so, it takes each of many replies
    has_use_for_some_parts: bool = False

    @contextmanager
    def collecting(self) -> Iterator[list[Any]]:
        """A list for the reply's parts. If they are of use alone, a deadline only ends it."""
        parts: list[Any] = []
        try:
            yield parts
        except grpc.RpcError as error:
            if not (self.has_use_for_some_parts and parts and error.code() == grpc.StatusCode.DEADLINE_EXCEEDED):
                raise


def predict(inputs: Input | Iterable[Input], options: PredictOptions) -> Call[Any]:
    with _checked(options, PredictOptions):
        request = pb.PredictRequest(**_request_fields(options))
    return Call("Predict", request, _add_inputs(request, inputs, decode_predictions), options.get("timeout"))


def embed(inputs: Input | Iterable[Input], options: EmbedOptions) -> Call[Any]:
    def decode_each(parts: list[pb.EmbedResponse]) -> list[Embedding | IgserveError]:
        answers = [list(own) for _, own in groupby(parts, lambda part: part.index)]
        return [item_error(own[0]) or decode_parts(Embedding, own, "vectors") for own in answers]

    with _checked(options, EmbedOptions):
        request = pb.EmbedRequest(**_request_fields(options))
    read_reply = _add_inputs(request, inputs, decode_each)
    return Call("Embed", request, read_reply, options.get("timeout"), comes_in_parts=True)


def attend(item: Input, options: AttendOptions) -> Call[Attention]:
    with _checked(options, AttendOptions):
        request = pb.AttendRequest(input=to_message(item), **_request_fields(options))
    read_reply = partial(decode_parts, Attention, tensor_name="weights")
    return Call("Attend", request, read_reply, options.get("timeout"), comes_in_parts=True)


def explain(inputs: Input | Iterable[Input], options: ExplainOptions) -> Call[Any]:
    def decode_each(results: list[pb.ExplainManyResponse]) -> list[Explanation | IgserveError]:
        late = IgserveError(grpc.StatusCode.DEADLINE_EXCEEDED, "the list's deadline came before this input's turn")
        answers = [item_error(result) or decode(Explanation, result.explanation) for result in results]
        return answers + [late] * (len(request.inputs) - len(answers))

    if isinstance(inputs, _ONE_INPUT):
        return Call("Explain", _explain_request(options, inputs), partial(decode, Explanation), options.get("timeout"))
    request = pb.ExplainManyRequest(request=_explain_request(options))
    read_reply = _add_inputs(request, inputs, decode_each)
    return Call(
        "ExplainMany", request, read_reply, options.get("timeout"), comes_in_parts=True, has_use_for_some_parts=True
    )


def explain_stream(item: Input, options: ExplainOptions) -> Call[Update]:
    request = pb.ExplainStreamRequest(request=_explain_request(options, item))
    return Call("ExplainStream", request, lambda reply: decode(Update, reply), options.get("timeout"), is_stream=True)


def inspect(item: Input, options: InspectOptions) -> Call[Inspection]:
    with _checked(options, InspectOptions):
        request = pb.InspectRequest(input=to_message(item), **_request_fields(options))
    return Call("Inspect", request, lambda reply: decode(Inspection, reply), options.get("timeout"))


def list_models(timeout: float | None) -> Call[tuple[list[Model], Limits]]:
    def read_reply(reply: pb.ListModelsResponse) -> tuple[list[Model], Limits]:
        return [decode(Model, model) for model in reply.models], decode(Limits, reply.limits)

    return Call("ListModels", pb.ListModelsRequest(), read_reply, timeout)


def _explain_request(options: ExplainOptions, *item: Input) -> pb.ExplainRequest:
    with _checked(options, ExplainOptions):
        return pb.ExplainRequest(input=to_message(*item) if item else None, **_request_fields(options))


def _add_inputs(
    request: pb.PredictRequest | pb.EmbedRequest | pb.ExplainManyRequest,
    inputs: Input | Iterable[Input],
    decode_each: Callable[[Any], Sequence[object]],
) -> Callable[[Any], Any]:
    """Gives the way to read the reply: a lone input's error is raised, and a list's errors stand in their places."""
    if isinstance(inputs, _ONE_INPUT):
        request.inputs.append(to_message(inputs))
        return lambda reply: _unless_error(*decode_each(reply))
    unsendable: dict[int, IgserveError] = {}
    for index, item in enumerate(inputs):
        try:
            request.inputs.append(to_message(item))
        except IgserveError as error:
            request.inputs.add()  # holds its place
            unsendable[index] = error
    return lambda reply: [unsendable.get(index, result) for index, result in enumerate(decode_each(reply))]


def _unless_error(result: object) -> object:
    if isinstance(result, IgserveError):
        raise result
    return result


def _request_fields(options: Mapping[str, Any]) -> dict[str, Any]:
    fields = {name: value for name, value in options.items() if value is not None and name != "timeout"}
    fields["read"] = {name: fields.pop(name) for name in pb.ReadOptions.DESCRIPTOR.fields_by_name if name in fields}
    if "candidates" in fields and (isinstance(fields["candidates"], str) or not len(fields["candidates"])):
        raise invalid("candidates is a list of one name or more")
    if task := {name: fields.pop(name) for name in pb.TaskOptions.DESCRIPTOR.fields_by_name if name in fields}:
        fields["task"] = task
    for name in fields.keys() & _ENUMS.keys():
        fields[name] = number_of(_ENUMS[name], fields[name])
    if "levels" in fields:
        levels = [fields["levels"]] if isinstance(fields["levels"], str) else fields["levels"]
        fields["levels"] = [number_of(pb.Level, level) for level in levels]
    return fields


@contextmanager
def _checked(options: Mapping[str, Any], allowed: Any) -> Iterator[None]:
    if unknown := options.keys() - allowed.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    try:
        yield
    except (TypeError, ValueError) as error:  # protobuf's, for such values as a negative count
        given = ", ".join(f"{name}={value!r}" for name, value in options.items() if value is not None)
        raise invalid(f"a bad option among {given}: {error}") from error

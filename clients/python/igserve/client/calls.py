"""Each call as a request and a way to read its reply, so that the sync and async clients differ only in waiting."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Generic, NamedTuple, TypedDict, TypeVar

from igserve.client.decoding import decode, decode_predictions
from igserve.client.enums import number_of
from igserve.client.errors import IgserveError, invalid
from igserve.client.inputs import Input, to_message
from igserve.client.results import Explanation, Inspection, Model, Prediction, Update
from igserve.v1 import explainer_pb2 as pb

Result = TypeVar("Result")

DEFAULT_ADDRESS = "127.0.0.1:50051"
CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", -1),  # a long page's reply passes the default 4 MiB; the server bounds it
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 1000),
]


class Options(TypedDict, total=False):
    model: str | None
    truncate: bool
    max_windows: int | None
    timeout: float | None


class InspectOptions(Options, total=False):
    levels: Sequence[str] | None


class ExplainOptions(InspectOptions, total=False):
    target: str | None
    against: str | None
    baseline: str | None
    tolerance: float | None
    max_steps: int | None
    steps: int | None
    rule: str | None
    precision: str | None
    top_k: int | None


class Call(NamedTuple, Generic[Result]):
    method: str
    request: Any
    read_reply: Callable[[Any], Result]
    timeout: float | None


def predict(inputs: Input | Iterable[Input], options: Options) -> Call[Any]:
    with _checked(options, Options):
        request = pb.PredictRequest(**_request_fields(options))
    if isinstance(inputs, Input | str | bytes):
        request.inputs.append(to_message(inputs))
        return Call("Predict", request, _only_prediction, options.get("timeout"))

    unsendable: dict[int, IgserveError] = {}
    for index, item in enumerate(inputs):
        try:
            request.inputs.append(to_message(item))
        except IgserveError as error:
            request.inputs.add()  # holds its place
            unsendable[index] = error

    def read_reply(reply: pb.PredictResponse) -> list[Prediction | IgserveError]:
        return [unsendable.get(index, result) for index, result in enumerate(decode_predictions(reply))]

    return Call("Predict", request, read_reply, options.get("timeout"))


def explain(item: Input, options: ExplainOptions) -> Call[Explanation]:
    with _checked(options, ExplainOptions):
        request = pb.ExplainRequest(input=to_message(item), **_request_fields(options))
    return Call("Explain", request, lambda reply: decode(Explanation, reply), options.get("timeout"))


def explain_stream(item: Input, options: ExplainOptions) -> Call[Update]:
    request = pb.ExplainStreamRequest(request=explain(item, options).request)
    return Call("ExplainStream", request, lambda reply: decode(Update, reply), options.get("timeout"))


def inspect(item: Input, options: InspectOptions) -> Call[Inspection]:
    with _checked(options, InspectOptions):
        request = pb.InspectRequest(input=to_message(item), **_request_fields(options))
    return Call("Inspect", request, lambda reply: decode(Inspection, reply), options.get("timeout"))


def list_models(timeout: float | None) -> Call[list[Model]]:
    return Call("ListModels", pb.ListModelsRequest(), lambda reply: [decode(Model, m) for m in reply.models], timeout)


def _only_prediction(reply: pb.PredictResponse) -> Prediction:
    (result,) = decode_predictions(reply)
    if isinstance(result, IgserveError):
        raise result
    return result


def _request_fields(options: Mapping[str, Any]) -> dict[str, Any]:
    fields = {name: value for name, value in options.items() if value is not None and name != "timeout"}
    fields["read"] = pb.ReadOptions(truncate=fields.pop("truncate", False), max_windows=fields.pop("max_windows", None))
    for name, enum in ("baseline", pb.Baseline), ("rule", pb.Rule), ("precision", pb.Precision):
        if name in fields:
            fields[name] = number_of(enum, fields[name])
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

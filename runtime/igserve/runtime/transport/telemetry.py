"""A log line and Prometheus metrics for each call. Neither ever holds anything from a request."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import Counter, Gauge, Histogram, start_http_server

from igserve.runtime.call import Call
from igserve.runtime.errors import UnsupportedError

log = logging.getLogger(__name__)

_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 150, 600)

IN_FLIGHT = Gauge("igserve_calls_in_flight", "Calls that are being answered")
_CALLS = Counter("igserve_calls", "Calls that have ended", ["rpc", "model", "code"])
_ITEM_ERRORS = Counter("igserve_item_errors", "Inputs that failed within a call", ["rpc", "model", "code"])
_SECONDS = Histogram("igserve_call_seconds", "The time of successful calls", ["rpc", "model"], buckets=_BUCKETS)
_STAGES = Counter("igserve_stage_seconds", "Calls' time in each stage", ["rpc", "model", "stage"])
_EVALUATIONS = Counter("igserve_evaluations", "Gradients taken for finished explanations", ["model"])
_UNCONVERGED = Counter("igserve_unconverged", "Explanations that missed their tolerance", ["model"])


def record(call: Call, seconds: float) -> None:
    outcome = call.outcome
    model, code = outcome.model, outcome.status.code.name
    _CALLS.labels(call.rpc, model, code).inc()
    if code == "OK":
        _SECONDS.labels(call.rpc, model).observe(seconds)
    for item_code, count in outcome.item_errors.items():
        _ITEM_ERRORS.labels(call.rpc, model, item_code).inc(count)
    for stage, spent in outcome.stage_seconds.items():
        _STAGES.labels(call.rpc, model, stage).inc(spent)
    if outcome.evaluations:
        _EVALUATIONS.labels(model).inc(outcome.evaluations)
        _UNCONVERGED.labels(model).inc(outcome.unconverged)
    times = {
        f"{name}_ms": round(1000 * spent, 1) for name, spent in ({"total": seconds} | outcome.stage_seconds).items()
    }
    failed = {"item_errors": sum(outcome.item_errors.values())} if outcome.item_errors else {}
    fields = {"request_id": call.id, "rpc": call.rpc, "model": model, "code": code}
    log.info("call", extra={"fields": fields | failed | times})


@contextmanager
def serving_metrics(host: str, port: int) -> Iterator[None]:
    try:
        server, _ = start_http_server(port, host.strip("[]"))
    except OSError as error:
        raise UnsupportedError(f"cannot serve metrics on {host}:{port}: {error.strerror}") from error
    log.info("metrics on %s:%d", host, server.server_port)
    try:
        yield
    finally:
        server.shutdown()

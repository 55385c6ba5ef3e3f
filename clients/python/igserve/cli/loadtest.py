"""`igserve loadtest`."""

import argparse
import asyncio
import time
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from igserve.cli import flags, items
from igserve.cli.errors import FAILED, CommandError
from igserve.cli.files import check_output, writing
from igserve.cli.parser import Parser
from igserve.cli.progress import ProgressBar
from igserve.cli.terminal import as_json, complain, show_json, show_table
from igserve.client import Input, Page, Pair, calls
from igserve.client.connection import Connection
from igserve.client.files import replacing
from igserve.client.load.plot import plot
from igserve.client.load.summary import STAGES, Objective, Summary
from igserve.client.load.traffic import Bounds, Sample, Traffic

Value = TypeVar("Value")

_CALLS: dict[str, Callable[[Input, Any], calls.Call[Any]]] = {
    "explain": calls.explain,
    "explain_stream": calls.explain_stream,
    "predict": calls.predict,
    "attend": calls.attend,
    "embed": calls.embed,
    "inspect": calls.inspect,
    "models": lambda _, options: calls.list_models(options["timeout"]),
}
_SAMPLES: dict[str, Input] = {
    "texts": Pair("Two children are flying a red kite on a windy beach.", "Some children are playing outdoors."),
    "pages": Page(
        "<html><body><h1>Walking boots</h1><p><b>$119</b> In stock</p><button>Add to cart</button></body></html>"
    ),
}
_DEFAULT_TIMEOUT = 120


def add_arguments(parser: Parser) -> None:
    items.add_arguments(parser, required=False)
    load = parser.add_mutually_exclusive_group()
    load.add_argument(
        "--concurrency",
        type=_list_of(flags.count),
        default=[1, 4, 16],
        metavar="N,...",
        help="callers (default: 1,4,16)",
    )
    load.add_argument("--rate", type=_list_of(flags.positive), metavar="R,...", help="calls a second, at random times")
    parser.add_argument("--mix", type=_list_of(_share), default=[("explain", 1)], help="such as explain=1,predict=9")
    flags.add_rule_flags(parser)
    parser.add_argument("--seconds", type=flags.positive, default=10, help="of sending, for each stage (default: 10)")
    parser.add_argument("--calls", type=flags.count, default=100_000, help="at most, for each stage (default: 100000)")
    parser.add_argument(
        "--warm-up", type=flags.from_zero, default=2, metavar="SECONDS", help="not counted (default: 2)"
    )
    parser.add_argument("--slo", type=_objectives, default=[], help="such as p95=800ms,errors=1%%; a miss exits with 1")
    parser.add_argument("--plot", type=Path, metavar="OUT.svg", help="draw latency against throughput")
    flags.add_model_flags(parser)
    parser.set_defaults(timeout=_DEFAULT_TIMEOUT)


def run(arguments: argparse.Namespace) -> int:
    a, todo = arguments, items.from_arguments(arguments)
    if a.plot:
        if a.plot.suffix.lower() != ".svg":
            raise CommandError("--plot writes SVG, so its name must end in .svg")
        check_output("--plot", a.plot, items.files_of(a, todo))
    with flags.connected(a) as client:
        model = flags.chosen_model(client, a)
    inputs = [item.load() for item in islice(todo, a.calls)] or [_SAMPLES[model.reads]]
    stages = asyncio.run(_run_stages(a, inputs))

    summaries = {name: Summary.of(*measured) for name, measured in stages.items()}
    missed = {name: [slo.text for slo in a.slo if not slo.is_met_by(summary)] for name, summary in summaries.items()}
    rows = []
    for (name, (samples, seconds)), load in zip(stages.items(), dict.fromkeys(a.rate or a.concurrency), strict=True):
        rpcs = sorted({sample.rpc for sample in samples})
        by_rpc = {rpc: Summary.of([sample for sample in samples if sample.rpc == rpc], seconds) for rpc in rpcs}
        rows += [_row(name, summaries[name]), *(_row(f"  {rpc}", own) for rpc, own in by_rpc.items() if len(rpcs) > 1)]
        if a.json:
            stage = {"rate" if a.rate else "concurrency": load, "seconds": seconds}
            show_json(stage | as_json(summaries[name]) | {"rpcs": by_rpc, "missed": missed[name]})
    if not a.json:
        show_table(("load", "calls", "good/s", "p50 ms", "p95", "p99", *STAGES, "errors"), rows)
    if a.plot:
        with writing(a.plot), replacing(a.plot) as file:
            file.write(plot(summaries))

    failures = {s.code: s.message for samples, _ in stages.values() for s in samples if s.code != "OK"}
    for code, message in failures.items():
        complain(f"{code}, for example: {message}")
    for name, texts in missed.items():
        if texts:
            complain(f"at {name}, missed {', '.join(texts)}")
    return FAILED if any(missed.values()) or not any(summary.throughput for summary in summaries.values()) else 0


async def _run_stages(a: argparse.Namespace, inputs: Sequence[Input]) -> dict[str, tuple[list[Sample], float]]:
    """Each stage's samples and seconds. It begins when the last one's calls are all answered."""
    mix = []
    for name, weight in a.mix:
        options = {**flags.options_of(a), **({"steps": a.steps, "rule": a.rule} if name.startswith("explain") else {})}
        mix.append((weight, [_CALLS[name](item, options) for item in inputs]))
    traffic, bounds = Traffic(Connection(a.server, **flags.connection_settings(a)), mix), Bounds(a.seconds, a.calls)
    stages, loads = {}, dict.fromkeys(a.rate or a.concurrency)
    try:
        with ProgressBar("Testing", len(loads)) as bar:
            await traffic.closed_loop(1, Bounds(a.warm_up, a.calls))
            for load in loads:
                started = time.monotonic()
                samples = await (traffic.open_loop if a.rate else traffic.closed_loop)(load, bounds)
                name = f"{load:g}/s" if a.rate else f"{load} caller{'s' * (load > 1)}"
                stages[name] = samples, time.monotonic() - started
                bar.advance(1)
    finally:
        await traffic.close()
    return stages


def _row(name: str, summary: Summary) -> list[str]:
    times = summary.p50_ms, summary.p95_ms, summary.p99_ms, *map(summary.server_ms.get, STAGES)
    errors = ", ".join(f"{count:,} {code}" for code, count in summary.errors.items())
    figures = ("-" if ms is None else f"{ms:,.{int(ms < 100)}f}" for ms in times)
    return [name, f"{summary.calls:,}", f"{summary.throughput:,.2f}", *figures, errors or "none"]


def _list_of(parse: Callable[[str], Value]) -> Callable[[str], list[Value]]:
    return lambda text: [parse(part.strip()) for part in text.split(",")]


def _share(text: str) -> tuple[str, float]:
    name, _, weight = text.partition("=")
    if name.lower() not in _CALLS:
        raise argparse.ArgumentTypeError(f"unknown call {name!r}; use {', '.join(_CALLS)}")
    return name.lower(), flags.positive(weight or "1")


def _objectives(text: str) -> list[Objective]:
    try:
        return Objective.parse_all(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from error

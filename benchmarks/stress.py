"""`make stress`: real servers on loopback, overloaded, soaked, and sent very large pages."""

import argparse
import asyncio
import gc
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import grpc
import psutil
from grpc_health.v1 import health_pb2, health_pb2_grpc

from benchmarks.data import Workbench, random_page
from benchmarks.parity import Finding, report
from benchmarks.server import Server, running_server
from benchmarks.soak import CANCELLED, REFUSED, RIGHT, soak
from benchmarks.synthetic import save_checkpoint
from igserve.client import Client, Page, calls
from igserve.client.connection import Connection
from igserve.client.load.traffic import Bounds, Sample, Traffic
from igserve.export.description import Policy
from igserve.export.exporter import export

PAGE_MODEL = "markuplm-pages"
IGSERVE = sys.executable, "-m", "igserve.cli"
_FLOOD_SECONDS = 20
_FASTEST_SENDING = 2300  # calls a second; past this, the times would be those of the sender's own queue


@contextmanager
def sampling(measure: Callable[[], float], pause: float) -> Iterator[list[float]]:
    samples, is_over = [], False

    def keep_measuring() -> None:
        while not is_over:
            samples.append(measure())
            time.sleep(pause)

    with ThreadPoolExecutor(1) as thread:
        measuring = thread.submit(keep_measuring)
        try:
            yield samples
        finally:
            is_over = True
            measuring.result()


def timed(action: Callable[[], object]) -> Callable[[], float]:
    def measure() -> float:
        started = time.perf_counter()
        action()
        return time.perf_counter() - started

    return measure


@contextmanager
def health_times(server: Server) -> Iterator[list[float]]:
    with grpc.insecure_channel(server.address) as channel:
        check = timed(lambda: health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()))
        check()
        with sampling(check, pause=0.1) as seconds:
            yield seconds


def gigabytes(server: Server) -> float:
    """Resident, with its parsing processes."""
    process = psutil.Process(server.process.pid)
    return sum(each.memory_info().rss for each in (process, *process.children())) / 1e9


def overload(bench: Workbench, rpc: str = "explain") -> Iterator[Finding]:
    with running_server(bench.bundle("bert-nli")) as server, tempfile.NamedTemporaryFile("w", suffix=".jsonl") as rows:
        rows.writelines(
            json.dumps({"text": p.first, "pair": p.second}) + "\n" for p in bench.pairs("test", 200, seed=9)
        )
        rows.flush()

        def loadtest(*flags: object) -> list[dict]:
            command = [*IGSERVE, "loadtest", "--server", server.address, "--json"]
            command += ["--file", rows.name, "--mix", rpc, *map(str, flags)]
            return [
                json.loads(line) for line in subprocess.check_output(command, stderr=subprocess.DEVNULL).splitlines()
            ]

        peak = max(stage["throughput"] for stage in loadtest("--concurrency", "4,16", "--seconds", 20))
        with health_times(server) as health:
            (stage,) = loadtest("--rate", 10 * peak, "--seconds", 60)
        print(f"the server's peak memory: {server.peak_gigabytes():.2f} GB")
    print(f"{rpc}: {peak:.3g} a second at its peak, and {stage['throughput']:.3g} under 10 times that load")
    yield "calls neither answered nor refused", sum(stage["errors"].values()) - stage["errors"]["RESOURCE_EXHAUSTED"], 0
    yield "share of the throughput lost", 1 - stage["throughput"] / peak, 0.1
    yield "seconds for the slowest health check", max(health), 0.1


def flood(bench: Workbench) -> Iterator[Finding]:
    """Small Predicts on a tiny model, where reading the calls is most of the work, and on a full-size one."""

    async def send(server: Server) -> tuple[float, float, list[Sample]]:
        predicts = [calls.predict(pair, {"timeout": 120}) for pair in bench.pairs("test", 200, seed=9)]
        traffic = Traffic(Connection(server.address), [(1, predicts)])
        peak = len(await traffic.closed_loop(32, Bounds(5, 10**6))) / 5
        rate = min(10 * peak, _FASTEST_SENDING)
        gc.disable()  # a full collection in the sender, with Torch loaded, would count as the server's delay
        samples = await traffic.open_loop(rate, Bounds(_FLOOD_SECONDS, 10**6))
        gc.enable()
        await traffic.close()
        return peak, rate, samples

    with tempfile.TemporaryDirectory() as name:
        export(str(save_checkpoint(Path(name, "checkpoint"), "bert")), tiny := Path(name, "tiny"))
        for bundle in tiny, bench.bundle("bert-nli"):
            with running_server(bundle) as server, health_times(server) as health:
                started = time.monotonic()
                peak, rate, samples = asyncio.run(send(server))
                seconds = time.monotonic() - started - 5
            refused = [sample.seconds for sample in samples if sample.code == "RESOURCE_EXHAUSTED"]
            answered = sum(sample.code == "OK" for sample in samples)
            print(
                f"{bundle.name}: {peak:.0f} a second at its peak, {answered / seconds:.0f} of {rate:.0f} in a flood; "
                f"the median refusal took {statistics.median(refused):.3f} s"
            )
            yield f"{bundle.name}: calls neither answered nor refused", len(samples) - answered - len(refused), 0
            yield f"{bundle.name}: seconds for the slowest refusal", max(refused), 1
            yield f"{bundle.name}: seconds for the slowest health check", max(health), 1


def fairness(bench: Workbench) -> Iterator[Finding]:
    page, (pair,) = Page("".join(random_page(random.Random(seed)).html for seed in range(8))), bench.pairs("test", 1)
    with running_server(bench.bundle("bert-nli"), bench.bundle(PAGE_MODEL)) as server, Client(server.address) as client:
        predict = timed(lambda: client.predict(pair, model="bert-nli"))
        alone = min(predict() for _ in range(10))
        row = timed(lambda: client.explain(page, model=PAGE_MODEL, max_windows=1, steps=8, precision="float32"))() / 9
        with sampling(predict, pause=0.05) as seconds:
            end = time.monotonic() + 40
            for _ in client.explain_stream(page, model=PAGE_MODEL, max_windows=20):
                if time.monotonic() > end:
                    break
    print(f"Predict: {alone:.3f} s alone, up to {max(seconds):.2f} s beside 20 windows; a row: {row:.2f} s")
    yield f"rows waited for, at worst in {len(seconds)} calls", (max(seconds) - alone) / row, 1.2  # rows vary


def endurance(bench: Workbench) -> Iterator[Finding]:
    with tempfile.TemporaryDirectory() as name:
        bundles = [Path(name, family) for family in ("bert", "markuplm")]
        for bundle in bundles:
            export(str(save_checkpoint(bundle.with_suffix(".checkpoint"), bundle.name)), bundle)
        with running_server(*bundles) as server:
            asyncio.run(soak(server.address, "bert", "markuplm", calls=2000, seed=1))
            warm = gigabytes(server)
            outcomes = asyncio.run(soak(server.address, "bert", "markuplm", calls=10_000))
            print(f"{dict(outcomes)}; {warm:.3f} GB when warm, and {gigabytes(server):.3f} after")
            yield (
                "calls that went wrong",
                outcomes.total() - sum(outcomes[good] for good in (RIGHT, REFUSED, CANCELLED)),
                0,
            )
            yield "growth in memory", gigabytes(server) / warm - 1, 0.05
            yield "errors in the log", server.log.read_text().count('"level": "error"'), 0


def large_pages(bench: Workbench) -> Iterator[Finding]:
    real = "".join(page.html for page in bench.pages("train", 400, seed=9)).encode()[:5_000_000]
    pages = {
        "5 MB": real,
        "100,000 siblings": b"<ul>" + b"<li>a dog</li>" * 100_000,
        "a 5 MB paragraph": b"<p>" + b"The tide came in, and it went out again. " * 122_000,
        "100,000 unclosed items": b"<ul>" + b"<li>a dog" * 100_000,
        "100,000 tags that never end": b"<pre>" + b"a <b " * 100_000,
        "100,000 nested": b"<b>a" * 100_000,
    }
    for name, data in pages.items():
        bundle = bench.bundle(PAGE_MODEL, "-all", policy=Policy(nodes="all"))
        with running_server(bundle, "--lazy-gradients") as server, tempfile.NamedTemporaryFile() as file:
            Path(file.name).write_bytes(data)
            command = [*IGSERVE, "inspect", "--server", server.address, "--html", file.name, "--levels=node", "--json"]
            idle, started = gigabytes(server), time.perf_counter()
            with health_times(server) as health, sampling(partial(gigabytes, server), pause=0.05) as memory:
                output = subprocess.run(command, capture_output=True).stdout
                seconds = time.perf_counter() - started
        reply = json.loads(output)
        outcome = reply.get("error") or f"{len(reply['windows'])} windows"
        yield f"{name}, {outcome}: seconds", seconds, 10
        yield f"{name}: GB at the peak, of which {idle:.2f} when idle", max(memory), 2
        yield f"{name}: seconds for the slowest health check", max(health), 0.1


def main() -> None:
    checks = {check.__name__: check for check in (overload, flood, fairness, endurance, large_pages)}
    parser = argparse.ArgumentParser(description=__doc__)
    Workbench.add_arguments(parser)
    parser.add_argument("--only", nargs="+", choices=checks, default=list(checks))
    arguments = parser.parse_args()
    bench = Workbench.from_arguments(arguments)
    report(finding for name in arguments.only for finding in checks[name](bench))


if __name__ == "__main__":
    main()

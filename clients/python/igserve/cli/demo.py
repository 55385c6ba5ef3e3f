"""`igserve demo`."""

import argparse
import asyncio
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from igserve.cli import flags, hints, views
from igserve.cli.errors import FAILED, using_runtime
from igserve.cli.export import DEFAULT_MODEL
from igserve.cli.files import writing
from igserve.cli.parser import Parser
from igserve.cli.terminal import complain, show, styled
from igserve.client import Client, Input, Page, Pair

if TYPE_CHECKING:
    from igserve.runtime.service import Service

FILES = Path(__file__).with_name("demo_files")
PAGE_MODEL, PAIR_MODEL = "demo-pages", Path(DEFAULT_MODEL).name
_PAIR = Pair("A black race car starts up in front of a crowd of people.", "A man is driving down a lonely road.")


def add_arguments(parser: Parser) -> None:
    parser.add_argument("--port", type=flags.port, default=50051, help="0 takes any free one (default: %(default)s)")
    parser.add_argument("--folder", type=Path, default=Path(), metavar="DIR", help="gets bundles/ and reports/")


def run(arguments: argparse.Namespace) -> int:
    with using_runtime("demo"):
        from igserve.runtime.logs import LogStyle
        from igserve.runtime.process import tuned_for_serving
        from igserve.runtime.service import Service
        from igserve.runtime.settings import Settings

        bundles = arguments.folder / "bundles"
        if not _exported(str(FILES / "pages"), bundles / PAGE_MODEL):
            return FAILED
        samples: dict[str, Input] = {PAGE_MODEL: Page((FILES / "thread.html").read_text("utf-8"))}
        if _exported(DEFAULT_MODEL, bundles / PAIR_MODEL):
            samples[PAIR_MODEL] = _PAIR
        else:
            complain("there is no NLI model, which needs the network once; going on with the page model alone")
        LogStyle(level="warning").apply()
        with tuned_for_serving():
            service = Service([bundles / name for name in samples], Settings())
        with closing(service):
            asyncio.run(_serve_and_show(service, arguments.port, samples, arguments.folder / "reports"))
    return 0


def _exported(source: str, bundle: Path) -> bool:
    """In a process of its own, so that the server keeps none of export's memory or threads."""
    from igserve.runtime.bundle.files import MANIFEST

    command = [sys.executable, "-m", "igserve.cli", "export", source, f"--out={bundle}"]
    manifest, weights = bundle / MANIFEST, Path(source, "model.safetensors")
    is_fresh = manifest.exists() and not (weights.exists() and weights.stat().st_mtime > manifest.stat().st_mtime)
    return is_fresh or not subprocess.call(command, stdout=subprocess.DEVNULL)


async def _serve_and_show(service: "Service", port: int, samples: dict[str, Input], reports: Path) -> None:
    from igserve.runtime.process import stop_signals
    from igserve.runtime.transport.grpc_server import serve
    from igserve.runtime.transport.security import Security

    address, stop = asyncio.Future[str](), stop_signals()
    serving = asyncio.create_task(serve(service, stop, "127.0.0.1", port, Security(), 0, address.set_result))
    either: list[asyncio.Future[Any]] = [serving, address]
    await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
    try:
        if address.done():
            await asyncio.to_thread(_show, address.result(), samples, reports)
    except Exception:
        stop.set()
        raise
    finally:
        await serving


def _show(address: str, samples: dict[str, Input], reports: Path) -> None:
    from igserve.client.report import write_report

    with Client(address) as client:
        for model, sample in samples.items():
            is_page = isinstance(sample, Page)
            explanation = client.explain(sample, model=model, markup=is_page)
            show("", styled(f"{model}, on {'a forum thread' if is_page else 'a pair of sentences'}", "underline"))
            views.show_explanation(explanation, top_k=5)
            with writing(file := reports / f"demo-{'page' if is_page else 'pair'}.html"):
                reports.mkdir(exist_ok=True)
                write_report(file, explanation)
            show(f"Report: {file}")
            secant = client.explain(sample, model=model, rule="secant")
            passes = f"{secant.evaluations} in place of {explanation.evaluations} backward passes"
            show("", styled(f"The same by the secant rule (--rule secant), with {passes}", "underline"))
            views.show_explanation(secant, top_k=5)
    page = FILES / "thread.html"
    example = hints.command(
        "explain", "--server", address, "--model", PAGE_MODEL, "--html", page, "--report", "why.html"
    )
    show("", f"Serving on {address} until Ctrl-C. In another terminal, try:", f"  {example}")

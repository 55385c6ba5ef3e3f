"""The last commit, installed in environments of its own."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.server import running_server

ROOT = Path(__file__).parents[1]

pytestmark = pytest.mark.install


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a program of a new environment, away from the checkout."""
    monkeypatch.chdir(tmp_path)
    subprocess.run([sys.executable, "-m", "venv", "env"], check=True)
    return lambda name, *arguments: subprocess.check_output([tmp_path / "env/bin" / name, *arguments], text=True)


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder, url = tmp_path_factory.mktemp("wheel"), f"git+file://localhost{ROOT}"  # older pips demand a host
    subprocess.run([sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", folder, url], check=True)
    return {"wheel": next(folder.glob("*.whl")).as_uri(), "git": url}


def test_the_bare_install_is_a_client_without_torch(run, sources, client):
    run("pip", "install", sources["wheel"])
    assert "torch" not in run("pip", "list")
    flags = "--server", client.address, "--model", "bert", "--text", "a dog"
    assert "estimated error" in run("igserve", "explain", *flags, "--report", "why.html")
    assert "Estimated error" in Path("why.html").read_text("utf-8")
    assert len(json.loads(run("igserve", "embed", *flags, "--json"))["vectors"]) == 2


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_cpu_extra_exports_serves_and_explains(run, sources, checkpoints, tmp_path, monkeypatch, source):
    torch = next(line for line in (ROOT / "requirements-dev.txt").read_text().split() if line.startswith("torch=="))
    run("pip", "install", torch, f"igserve[cpu] @ {sources[source]}")
    run("igserve", "export", checkpoints["markuplm"], "--out", "pages")
    Path("page.html").write_text("<p>a dog</p>" + " " * 100_000)  # so that a parsing process starts
    monkeypatch.setattr(sys, "executable", str(tmp_path / "env/bin/python"))
    with running_server("pages") as server:
        output = run("igserve", "explain", "--server", server.address, "--html", "page.html", "--json")
    assert json.loads(output)["nodes"][0]["text"] == "a dog"

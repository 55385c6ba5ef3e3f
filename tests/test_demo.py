import os
import re
import subprocess
import sys

from igserve.cli.demo import FILES, PAGE_MODEL, PAIR_MODEL
from igserve.client import Client, Page


def run_demo(folder, use=lambda address: None):
    """With the hub switched off. Gives the exit status and all output."""
    command = [sys.executable, "-m", "igserve.cli", "demo", "--port", "0", "--folder", folder]
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(folder / "hub"), "PYTHONUNBUFFERED": "1"}
    with subprocess.Popen(command, env=offline, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as demo:
        output = ""
        try:
            for line in demo.stdout:
                output += line
                if serving := re.match(r"Serving on (\S+)", line):
                    use(serving[1])
                    demo.terminate()
        finally:
            demo.terminate()
    return demo.returncode, output


def test_the_demo_shows_the_page_offline_and_the_pair_once_it_has_a_model(tmp_path, bundles):
    def use(address):
        with Client(address) as client:
            assert client.predict(Page((FILES / "thread.html").read_text()), model=PAGE_MODEL).label == "forum"

    status, output = run_demo(tmp_path, use)
    assert (status, "going on with the page model alone" in output, "Why forum" in output) == (0, True, True), output
    assert "estimated error" in output
    assert "secant rule" in output
    assert [file.name for file in (tmp_path / "reports").iterdir()] == ["demo-page.html"]
    assert "Proofing baskets" in (tmp_path / "reports/demo-page.html").read_text()

    (tmp_path / "bundles" / PAIR_MODEL).symlink_to(bundles["bert"])
    status, output = run_demo(tmp_path)
    assert (status, "page model alone" in output) == (0, False), output
    assert "lonely" in (tmp_path / "reports/demo-pair.html").read_text()


def test_the_embedded_model_is_small_and_has_its_card():
    assert sum(file.stat().st_size for file in (FILES / "pages").iterdir()) <= 8_000_000
    assert "not for production" in (FILES / "pages/README.md").read_text()

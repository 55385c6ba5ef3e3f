import subprocess
from pathlib import Path

from benchmarks.server import running_server


def test_the_node_clients_own_tests_pass_against_the_server(bundles, monkeypatch):
    for name in "IGSERVE_KEYS", "IGSERVE_KEY":
        monkeypatch.setenv(name, "node-key-0123456789")
    folder = Path(__file__).parents[1] / "clients" / "node"
    command = ["node", "--test", "--test-reporter=tap"]
    with running_server(bundles["markuplm"]) as server:
        monkeypatch.setenv("IGSERVE_SERVER", server.address)
        finished = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert "# pass 5\n" in finished.stdout

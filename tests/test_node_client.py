import os
import subprocess
from pathlib import Path


def test_the_node_clients_own_tests_pass_against_the_server(client):
    settings = os.environ | {"IGSERVE_SERVER": client.address, "IGSERVE_MODEL": "markuplm"}
    folder = Path(__file__).parents[1] / "clients" / "node"
    command = ["node", "--test", "--test-reporter=tap"]
    finished = subprocess.run(command, cwd=folder, env=settings, capture_output=True, text=True, timeout=120)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert "# pass 4\n" in finished.stdout

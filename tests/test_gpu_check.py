import subprocess
from pathlib import Path


def test_the_gpu_check_passes_its_rehearsal():
    command = ["make", "gpu-check", "ARGS=--rehearse"]
    result = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "ok   passes for 50 steps of 512 tokens: 1 " in result.stdout
    assert "| igserve, float32 |" in result.stdout

"""Choosing a device, and what fits on it."""

from collections.abc import Callable

import torch

from igserve.runtime.errors import UnsupportedError

CPU_TOKEN_BUDGET = 512  # products are near their best rate by here, and a longer pass only keeps others waiting
GPU_TOKEN_BUDGET = 32_768  # 64 full windows
_GPU_MEMORY_SHARE = 0.6
_MEASURED_TOKENS = 2048


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = name.partition(":")
    if name == "cpu":
        return torch.device("cpu")
    if kind != "cuda" or not (index or "0").isdecimal():
        raise UnsupportedError(f"unknown device {name!r}: use auto, cpu, cuda or cuda:N")
    if int(index or 0) >= (count := torch.cuda.device_count()):
        raise UnsupportedError(f"the device {name} is not available: Torch sees {count} GPUs")
    return torch.device("cuda", int(index or 0))


def token_budget(device: torch.device, heaviest_pass: Callable[[int], object], window_length: int) -> int:
    """Tokens in one pass. `heaviest_pass` runs so many full windows."""
    if device.type == "cpu":
        return CPU_TOKEN_BUDGET
    heaviest_pass(1)  # lays out the weights
    torch.cuda.reset_peak_memory_stats(device)
    at_rest = torch.cuda.memory_allocated(device)
    heaviest_pass(rows := max(2, _MEASURED_TOKENS // window_length))
    bytes_per_token = (torch.cuda.max_memory_allocated(device) - at_rest) / (rows * window_length)
    free_bytes, _ = torch.cuda.mem_get_info(device)
    return max(1, min(GPU_TOKEN_BUDGET, int(free_bytes * _GPU_MEMORY_SHARE / max(1, bytes_per_token))))

"""Choosing a device, and what fits on it. Nearly all that is particular to CUDA is here."""

import torch

from igserve.runtime.errors import UnsupportedError
from igserve.runtime.manifest import Architecture
from igserve.runtime.model import onednn

CPU_TOKEN_BUDGET = 512  # products are near their best rate by here, and a longer pass only keeps others waiting
GPU_TOKEN_BUDGET = 32_768  # 64 full windows
_GPU_MEMORY_SHARE = 0.6
_BFLOAT16_FLAGS = ("avx512_bf16", "amx_bf16", "bf16")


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


def has_precision(device: torch.device, dtype: torch.dtype) -> bool:
    if dtype == torch.float32:
        return True
    if device.type == "cpu":
        return onednn.supports(dtype)
    return dtype == torch.float16 or torch.cuda.get_device_capability(device) >= (8, 0)


def is_faster_in_bfloat16(device: torch.device) -> bool:
    """oneDNN also runs bfloat16 on CPUs that lack the instructions, but slower than float32."""
    has_instructions = device.type == "cuda" or any(torch.cpu.get_capabilities().get(name) for name in _BFLOAT16_FLAGS)
    return has_instructions and has_precision(device, torch.bfloat16)


def token_budget(device: torch.device, shape: Architecture) -> int:
    """Tokens in one pass."""
    if device.type == "cpu":
        return CPU_TOKEN_BUDGET
    free_bytes, _ = torch.cuda.mem_get_info(device)
    return gpu_token_budget(free_bytes, shape)


def gpu_token_budget(free_bytes: int, shape: Architecture) -> int:
    # A layer keeps Q, K, V, the context, two LayerNorm inputs and GELU's input for the backward pass.
    # Two more layers' worth covers what is in flight.
    bytes_per_token = 4 * (shape.layers + 2) * (6 * shape.hidden_size + shape.intermediate_size)
    return min(GPU_TOKEN_BUDGET, int(free_bytes * _GPU_MEMORY_SHARE / bytes_per_token))

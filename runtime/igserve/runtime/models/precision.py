"""The number formats of matrix products, and the one policy that chooses among them."""

from dataclasses import dataclass
from typing import Final, Literal, NamedTuple

import torch

from igserve.runtime.errors import UnsupportedError
from igserve.runtime.models.ops import onednn
from igserve.v1 import explainer_pb2 as pb

SPLIT: Final = "split"  # float32 in and out, by bfloat16 products of high and low halves; only on CUDA

Format = torch.dtype | Literal["split"]

_BFLOAT16_FLAGS = ("avx512_bf16", "amx_bf16", "bf16")


class Dtypes(NamedTuple):
    forward: Format
    backward: torch.dtype


@dataclass
class Arithmetic:
    """One pass's own formats. Its graph keeps hold of this, so it can go backward again in another format."""

    forward: Format = torch.float32
    backward: torch.dtype = torch.float32

    @property
    def has_half(self) -> bool:
        return self.backward != torch.float32


_DTYPES = {
    pb.PRECISION_FLOAT32: Dtypes(torch.float32, torch.float32),
    pb.PRECISION_MIXED: Dtypes(torch.float32, torch.bfloat16),
    pb.PRECISION_BFLOAT16: Dtypes(torch.bfloat16, torch.bfloat16),
    pb.PRECISION_FLOAT16: Dtypes(torch.float16, torch.float16),
}


class PrecisionPolicy:
    def __init__(self, device: torch.device, setting: str, can_split: bool) -> None:
        """`setting` is the server's --precision."""
        every = _DTYPES | ({pb.PRECISION_MIXED: Dtypes(SPLIT, torch.bfloat16)} if can_split else {})
        self.dtypes = {precision: each for precision, each in every.items() if has_products(device, each.backward)}
        self._device = device
        self._default = None if setting == "auto" else self.named(setting)

    def named(self, name: str) -> pb.Precision:
        choices = {name_of(precision): precision for precision in self.dtypes}
        if name not in choices:
            raise UnsupportedError(f"{self._device} has no {name} products: use {', '.join(choices)}")
        return choices[name]

    def for_rule(self, rule: pb.Rule, requested: pb.Precision = pb.PRECISION_UNSPECIFIED) -> pb.Precision:
        """What a rule starts in. The caller's choice comes before the server's."""
        chosen = requested or self._default
        if chosen and chosen not in self.dtypes:
            raise UnsupportedError(f"the server's {self._device} has no {name_of(chosen)} products")
        if rule not in (pb.RULE_ADAPTIVE, pb.RULE_SECANT):  # these two go forward in float32, and watch their rounding
            return chosen or pb.PRECISION_FLOAT32
        wants_half = chosen != pb.PRECISION_FLOAT32 if chosen else is_faster_in_bfloat16(self._device)
        return pb.PRECISION_MIXED if wants_half and pb.PRECISION_MIXED in self.dtypes else pb.PRECISION_FLOAT32

    @property
    def exact_forward(self) -> dict[pb.Precision, Dtypes]:
        """The precisions of the adaptive and secant rules, float32 first."""
        return {each: self.dtypes[each] for each in (pb.PRECISION_FLOAT32, pb.PRECISION_MIXED) if each in self.dtypes}


def name_of(precision: pb.Precision) -> str:
    return pb.Precision.Name(precision).removeprefix("PRECISION_").lower()


def has_products(device: torch.device, dtype: torch.dtype) -> bool:
    if dtype == torch.float32:
        return True
    if device.type == "cpu":
        return onednn.supports(dtype)
    return dtype == torch.float16 or torch.cuda.get_device_capability(device) >= (8, 0)


def is_faster_in_bfloat16(device: torch.device) -> bool:
    """oneDNN also runs bfloat16 on CPUs that lack the instructions, but slower than float32."""
    has_instructions = device.type == "cuda" or any(torch.cpu.get_capabilities().get(name) for name in _BFLOAT16_FLAGS)
    return has_instructions and has_products(device, torch.bfloat16)

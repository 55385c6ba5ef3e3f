"""How a service runs its models."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    device: str = "auto"
    backend: str = "auto"
    precision: str = "auto"
    pass_tokens: int | None = None  # None: what suits the device
    pass_gigabytes: float | None = None  # None: a share of the free memory
    queue_seconds: float = 10
    lazy_gradients: bool = False  # their weights are laid out at the first Explain, and not in the warm-up
    predict_precision: str = "float32"
    cuda_graphs: bool = False

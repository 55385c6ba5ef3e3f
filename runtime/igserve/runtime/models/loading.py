"""A bundle's weights to the `Model` that runs them."""

import torch
from safetensors.torch import load

from igserve.runtime.bundle.files import WEIGHTS, ReadFile
from igserve.runtime.bundle.manifest import Manifest
from igserve.runtime.models.bert.model import BertModel
from igserve.runtime.models.model import Model


def load_model(manifest: Manifest, read: ReadFile, device: torch.device, cuda_graphs: bool = False) -> Model:
    weights = {name: tensor.to(device) for name, tensor in load(read(WEIGHTS)).items()}
    return BertModel(manifest.architecture, weights, cuda_graphs)

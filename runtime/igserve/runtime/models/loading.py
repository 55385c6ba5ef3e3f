"""A bundle's weights to the `Model` that runs them."""

import torch
from safetensors.torch import load

from igserve.runtime.bundle.files import CONFIG, WEIGHTS, ReadFile
from igserve.runtime.bundle.manifest import Manifest
from igserve.runtime.models.bert.model import BertModel
from igserve.runtime.models.model import Model


def load_model(manifest: Manifest, read: ReadFile, device: torch.device, cuda_graphs: bool = False) -> Model:
    shape, weights = manifest.architecture, load(read(WEIGHTS))
    if shape.runs_in_transformers:
        from igserve.runtime.models.auto.model import (
            TransformersModel,
        )  # here, as the BERT family needs no transformers

        return TransformersModel(shape, read(CONFIG), weights, device)
    return BertModel(shape, {name: tensor.to(device) for name, tensor in weights.items()}, cuda_graphs)

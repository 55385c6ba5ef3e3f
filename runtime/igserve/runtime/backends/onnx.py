"""The bundle's ONNX graphs, on ONNX Runtime."""

from collections.abc import Sequence
from pathlib import Path

import onnxruntime
import torch

from igserve.runtime.arrays import Floats, Ints
from igserve.runtime.bundle import EMBED_GRAPH, ENCODE_GRAPH
from igserve.runtime.errors import UnsupportedError
from igserve.runtime.inputs.window import ID_NAMES

_PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}


def runs_on(device: torch.device) -> bool:
    return _PROVIDERS[device.type] in onnxruntime.get_available_providers()


class OnnxBackend:
    def __init__(self, folder: Path, device: torch.device) -> None:
        self._embed = _open_session(folder / EMBED_GRAPH, device)
        self._encode = _open_session(folder / ENCODE_GRAPH, device)

    def embed(self, ids: Sequence[Ints]) -> Floats:
        embeddings: Floats = self._embed.run(None, dict(zip(ID_NAMES, ids, strict=False)))[0]
        return embeddings

    def encode(self, embeddings: Floats, attention_mask: Ints) -> Sequence[Floats]:
        outputs: list[Floats] = self._encode.run(None, {"embeddings": embeddings, "attention_mask": attention_mask})
        return outputs


def _open_session(graph: Path, device: torch.device) -> onnxruntime.InferenceSession:
    provider = _PROVIDERS[device.type]
    refusal = UnsupportedError(
        f"ONNX Runtime cannot use {device}: install onnxruntime-gpu in place of onnxruntime, or choose another backend"
    )
    if not runs_on(device):
        raise refusal
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or its idle threads slow Torch's passes
    settings = {"device_id": device.index, "use_tf32": 0} if device.type == "cuda" else {}
    session = onnxruntime.InferenceSession(str(graph), options, providers=[(provider, settings)])
    session.disable_fallback()
    if provider not in session.get_providers():  # it falls back to the CPU without an error
        raise refusal
    return session

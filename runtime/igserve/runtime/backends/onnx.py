"""The bundle's ONNX graphs, on ONNX Runtime."""

from collections.abc import Sequence

import numpy as np
import onnxruntime
import torch

from igserve.runtime.arrays import Floats, Ints
from igserve.runtime.backends.padded import Output, PaddedBackend
from igserve.runtime.bundle.files import EMBED_GRAPH, ENCODE_GRAPH, ReadFile
from igserve.runtime.errors import UnsupportedError
from igserve.runtime.inputs.window import ID_NAMES

_PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}


def runs_on(device: torch.device) -> bool:
    return _PROVIDERS[device.type] in onnxruntime.get_available_providers()


class OnnxBackend(PaddedBackend):
    def __init__(self, read: ReadFile, device: torch.device) -> None:
        self._embed = _open_session(read, EMBED_GRAPH, device)
        self._encode = _open_session(read, ENCODE_GRAPH, device)
        self._device = device

    def run(self, ids: Sequence[Ints], attention_mask: Ints, zeroed: bool, output: Output) -> Floats:
        """By I/O binding: the embeddings stay on the device, and only the output that is wanted leaves it."""
        embed, encode = self._embed.io_binding(), self._encode.io_binding()
        for name, array in zip(ID_NAMES, ids, strict=False):
            embed.bind_cpu_input(name, array)
        embed.bind_output("embeddings", self._device.type, self._device.index or 0)
        self._embed.run_with_iobinding(embed)
        (embeddings,) = embed.get_outputs()
        if zeroed:
            embeddings.update_inplace(np.zeros(embeddings.shape(), np.float32))
        encode.bind_ortvalue_input("embeddings", embeddings)
        encode.bind_cpu_input("attention_mask", attention_mask)
        encode.bind_output(output)
        self._encode.run_with_iobinding(encode)
        rows: Floats = encode.copy_outputs_to_cpu()[0]
        return rows


def _open_session(read: ReadFile, graph: str, device: torch.device) -> onnxruntime.InferenceSession:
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
    weights = read(f"{graph}.data")  # the session makes its own copy
    options.add_external_initializers_from_files_in_memory([f"{graph}.data"], [weights], [len(weights)])
    session = onnxruntime.InferenceSession(read(graph), options, providers=[(provider, settings)])
    session.disable_fallback()
    if provider not in session.get_providers():  # it falls back to the CPU without an error
        raise refusal
    return session

"""Writing `embed` and `encode` as optimised ONNX graphs and as TorchScript methods."""

import tempfile
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import onnx
import torch
from onnxruntime.transformers.fusion_options import FusionOptions
from onnxruntime.transformers.optimizer import optimize_by_fusion
from torch import Tensor, nn

from igserve.export.errors import ExportError
from igserve.runtime.bundle.files import EMBED_GRAPH, ENCODE_GRAPH, TORCHSCRIPT
from igserve.runtime.bundle.manifest import Architecture, Manifest
from igserve.runtime.inputs.window import ID_NAMES
from igserve.runtime.models.bert.graphs import Graphs
from igserve.runtime.models.weights import Weights

_OPSET = 17  # the first with LayerNormalization


def write_graphs(folder: Path, manifest: Manifest, weights: Weights) -> dict[str, int]:
    """Returns how many of each fused operator `encode` has."""
    shape, pages = manifest.architecture, manifest.inputs.pages
    graphs = Graphs(shape, weights).eval()
    mask = torch.ones(2, 5, dtype=torch.long)
    id_shapes = [mask.shape] * 2 + ([(*mask.shape, pages.xpaths.max_depth)] * 2 if pages else [])
    ids = {name: torch.zeros(size, dtype=torch.long) for name, size in zip(ID_NAMES, id_shapes, strict=False)}
    vectors = {"embeddings": graphs.embed(*ids.values()), "attention_mask": mask}
    outputs = ["last_hidden_state", "logits"] if manifest.labels else ["last_hidden_state"]

    # Torch warns that tracing is deprecated. Whether a trace holds for other shapes is left to the parity check.
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        examples = {"embed": tuple(ids.values()), "encode": tuple(vectors.values())}
        torch.jit.save(torch.jit.trace_module(graphs, examples, check_trace=False), folder / TORCHSCRIPT)
        _save(_to_onnx(graphs.embedder, ids, ["embeddings"], folder), folder / EMBED_GRAPH)
        encode = _fuse(_to_onnx(graphs.encoder, vectors, outputs, folder), shape)
    fusions = check_fusions(encode, shape)
    _save(encode, folder / ENCODE_GRAPH)
    return fusions


def check_fusions(encode: onnx.ModelProto, shape: Architecture) -> dict[str, int]:
    expected = {"Attention": shape.layers, "SkipLayerNormalization": 2 * shape.layers, "BiasGelu": shape.layers}
    found = Counter(node.op_type for node in encode.graph.node)
    for operator, count in expected.items():
        if found[operator] != count:
            raise ExportError(f"ONNX Runtime fused {found[operator]} of {count} {operator} operators")
    return expected


def _to_onnx(module: nn.Module, inputs: dict[str, Tensor], outputs: Sequence[str], scratch: Path) -> onnx.ModelProto:
    axes = {name: {0: "batch"} if name == "logits" else {0: "batch", 1: "length"} for name in [*inputs, *outputs]}
    with tempfile.TemporaryDirectory(dir=scratch) as folder:  # past 2 GB, the exporter adds files beside the graph
        file = Path(folder, "graph.onnx")
        torch.onnx.export(
            module,
            tuple(inputs.values()),
            str(file),
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes=axes,
            opset_version=_OPSET,
            dynamo=False,
        )
        return onnx.load(file)


def _fuse(encode: onnx.ModelProto, shape: Architecture) -> onnx.ModelProto:
    fused = optimize_by_fusion(encode, "bert", shape.heads, shape.hidden_size, FusionOptions("bert"))
    fused.topological_sort()
    graph: onnx.ModelProto = fused.model
    if all(opset.domain != "com.microsoft" for opset in graph.opset_import):
        graph.opset_import.add(domain="com.microsoft", version=1)
    return graph


def _save(graph: onnx.ModelProto, file: Path) -> None:
    """Weights go in a file of their own, as protobuf holds 2 GB at most."""
    onnx.save(graph, file, save_as_external_data=True, location=f"{file.name}.data")

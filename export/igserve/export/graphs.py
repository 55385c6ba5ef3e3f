"""Writing `embed` and `encode` as optimised ONNX graphs and as TorchScript methods."""

import copy
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import onnx
import torch
from onnxruntime.transformers.fusion_options import FusionOptions
from onnxruntime.transformers.optimizer import optimize_by_fusion
from torch import Tensor, nn

from igserve.export.errors import ExportError, MismatchError
from igserve.export.staging import naming_write_failures
from igserve.runtime.bundle.files import EMBED_GRAPH, ENCODE_GRAPH, ONNX_FILES, TORCHSCRIPT
from igserve.runtime.bundle.manifest import Architecture, Manifest
from igserve.runtime.inputs.window import ID_NAMES

_OPSET = 17  # the first with LayerNormalization
_FUSED_OPERATORS = "Attention", "SkipLayerNormalization", "BiasGelu"
_BY_ROW, _BY_TOKEN = {0: "batch"}, {0: "batch", 1: "length"}


class _EntryPoints(nn.Module):
    def __init__(self, embedder: nn.Module, encoder: nn.Module) -> None:
        super().__init__()
        self.embedder, self.encoder = embedder, encoder

    def embed(self, *ids: Tensor) -> Tensor:
        embeddings: Tensor = self.embedder(*ids)
        return embeddings

    def encode(self, embeddings: Tensor, attention_mask: Tensor) -> tuple[Tensor, ...]:
        outputs: tuple[Tensor, ...] = self.encoder(embeddings, attention_mask)
        return outputs


class Graphs:
    """A graph that cannot be made, or cannot run, is left out. One that runs and is wrong stops the export."""

    def __init__(self, folder: Path, manifest: Manifest, check: Callable[[str], float]) -> None:
        """`check` gives a backend's difference from transformers, or raises."""
        self._folder, self._manifest, self._check = folder, manifest, check
        self.parity: dict[str, float] = {}
        self.fusions: dict[str, int] = {}  # how many of each fused operator `encode` has
        self.notes: list[str] = []  # of what is left out, or left unfused

    def write(self, embedder: nn.Module, encoder: nn.Module) -> None:
        if not self._manifest.architecture.ignores_padding:
            self.notes.append(
                "The graphs are left out: they take padded batches, and padding changes this model's answers."
            )
            return
        modules, pages = _EntryPoints(embedder, encoder).eval(), self._manifest.inputs.pages
        mask = torch.tensor([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])  # with padding, or a trace may leave the mask out
        id_shapes = [mask.shape] * 2 + ([(*mask.shape, pages.xpaths.max_depth)] * 2 if pages else [])
        ids = {name: torch.zeros(size, dtype=torch.long) for name, size in zip(ID_NAMES, id_shapes, strict=False)}
        # Torch warns that tracing is deprecated. Whether a trace holds for other shapes is left to the check.
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            vectors = {"embeddings": modules.embed(*ids.values()), "attention_mask": mask}
            with self._left_out_on_failure("ONNX", ONNX_FILES):
                self._write_onnx(modules, ids, vectors)
            with self._left_out_on_failure("TorchScript", [TORCHSCRIPT]):
                examples = {"embed": tuple(ids.values()), "encode": tuple(vectors.values())}
                torch.jit.save(torch.jit.trace_module(modules, examples, check_trace=False), self._folder / TORCHSCRIPT)
                self.parity["torchscript"] = self._check("torchscript")

    def _write_onnx(self, modules: _EntryPoints, ids: dict[str, Tensor], vectors: dict[str, Tensor]) -> None:
        folder, shape = self._folder, self._manifest.architecture
        _save(_to_onnx(modules.embedder, ids, {"embeddings": _BY_TOKEN}, folder), folder / EMBED_GRAPH)
        outputs = {"last_hidden_state": _BY_TOKEN}
        if self._manifest.labels:
            outputs["logits"] = _BY_TOKEN if shape.labels_tokens else _BY_ROW
        plain = _to_onnx(modules.encoder, vectors, outputs, folder)
        try:
            _save(encode := _fuse(copy.deepcopy(plain), shape), folder / ENCODE_GRAPH)
            self.parity["onnx"] = self._check("onnx")
        except Exception:  # the fusions match patterns, and can mistake another family's layers for BERT's
            _save(encode := plain, folder / ENCODE_GRAPH)
            self.parity["onnx"] = self._check("onnx")
        found = Counter(node.op_type for node in encode.graph.node)
        self.fusions = {operator: found[operator] for operator in _FUSED_OPERATORS if found[operator]}
        if found["Attention"] < shape.layers:
            self.notes.append(
                f"ONNX Runtime fused {found['Attention']} of {shape.layers} layers' attention; the rest is unfused."
            )

    @contextmanager
    def _left_out_on_failure(self, name: str, files: Sequence[str]) -> Iterator[None]:
        try:
            with naming_write_failures(self._folder):
                yield
        except MismatchError as error:
            raise MismatchError(f"{error}; --no-graphs exports the model without graphs") from error
        except ExportError:
            raise
        except Exception as error:
            cause = str(error).strip().splitlines() or [type(error).__name__]
            self.notes.append(f"The {name} graphs are left out, as the model cannot be traced: {cause[-1][:200]}")
            for file in files:
                (self._folder / file).unlink(missing_ok=True)


def _to_onnx(
    module: nn.Module, inputs: dict[str, Tensor], outputs: dict[str, dict[int, str]], scratch: Path
) -> onnx.ModelProto:
    """Outputs are by name, with their dynamic axes."""
    axes = dict.fromkeys(inputs, _BY_TOKEN) | outputs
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
    file.with_name(f"{file.name}.data").unlink(missing_ok=True)  # it would be added to
    onnx.save(graph, file, save_as_external_data=True, location=f"{file.name}.data")

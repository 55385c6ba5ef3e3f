"""A text model's bundle as a folder that Optimum loads: one graph from ids to logits, and transformers' settings."""

import tempfile
from pathlib import Path

import onnx
from onnx import compose

from igserve.export.checkpoint import Checkpoint, name_outputs
from igserve.runtime.bundle import CONFIG, EMBED_GRAPH, ENCODE_GRAPH, TOKENIZER_CONFIG, WHOLE_GRAPH


def write_interchange(folder: Path, checkpoint: Checkpoint, has_token_types: bool) -> None:
    onnx.save(_whole_graph(folder, has_token_types), folder / WHOLE_GRAPH)
    name_outputs(checkpoint.model, checkpoint.labels)
    checkpoint.model.config.to_json_file(folder / CONFIG)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        checkpoint.tokenizer.save_pretrained(scratch)
        Path(scratch, TOKENIZER_CONFIG).rename(folder / TOKENIZER_CONFIG)


def _whole_graph(folder: Path, has_token_types: bool) -> onnx.ModelProto:
    """It refers to the two graphs' own weight files, and so adds nothing to the bundle's size."""
    embed, encode = (onnx.load(folder / name, load_external_data=False) for name in (EMBED_GRAPH, ENCODE_GRAPH))
    first = compose.add_prefix_graph(embed.graph, "embed/", rename_inputs=False)
    graph = compose.merge_graphs(first, encode.graph, [("embed/embeddings", "embeddings")], outputs=["logits"])
    if not has_token_types:  # though the tokenizer may give some
        graph.input.remove(next(each for each in graph.input if each.name == "token_type_ids"))
        graph.node.insert(0, onnx.helper.make_node("Sub", ["input_ids", "input_ids"], ["token_type_ids"]))
    return onnx.helper.make_model(graph, opset_imports=encode.opset_import, ir_version=encode.ir_version)

"""A text model's bundle as a folder that Optimum loads: one graph from ids to logits, and transformers' settings."""

import json
import tempfile
from pathlib import Path

import onnx
from onnx import compose

from igserve.export.checkpoint import Checkpoint, name_outputs
from igserve.runtime.bundle.files import CONFIG, EMBED_GRAPH, ENCODE_GRAPH, TOKENIZER_CONFIG, WHOLE_GRAPH
from igserve.runtime.bundle.manifest import InputFormat


def write_interchange(folder: Path, checkpoint: Checkpoint, inputs: InputFormat) -> None:
    onnx.save(_whole_graph(folder, has_token_types=inputs.special.second_type > 0), folder / WHOLE_GRAPH)
    name_outputs(checkpoint.model, checkpoint.labels)
    checkpoint.model.config.to_json_file(folder / CONFIG)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        checkpoint.tokenizer.save_pretrained(scratch)
        settings = json.loads(Path(scratch, TOKENIZER_CONFIG).read_bytes())
    if settings["tokenizer_class"] == "TokenizersBackend":  # a name that Optimum's older transformers lacks
        settings["tokenizer_class"] = "PreTrainedTokenizerFast"
    (folder / TOKENIZER_CONFIG).write_text(json.dumps(settings | {"truncation_side": inputs.truncation_side}, indent=2))


def _whole_graph(folder: Path, has_token_types: bool) -> onnx.ModelProto:
    """It refers to the two graphs' own weight files, and so adds nothing to the bundle's size."""
    embed, encode = (onnx.load(folder / name, load_external_data=False) for name in (EMBED_GRAPH, ENCODE_GRAPH))
    first = compose.add_prefix_graph(embed.graph, "embed/", rename_inputs=False)
    graph = compose.merge_graphs(first, encode.graph, [("embed/embeddings", "embeddings")], outputs=["logits"])
    if not has_token_types:  # though the tokenizer may give some
        graph.input.remove(next(each for each in graph.input if each.name == "token_type_ids"))
        graph.node.insert(0, onnx.helper.make_node("Sub", ["input_ids", "input_ids"], ["token_type_ids"]))
    return onnx.helper.make_model(graph, opset_imports=encode.opset_import, ir_version=encode.ir_version)

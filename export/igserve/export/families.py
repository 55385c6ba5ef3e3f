"""The families that the packed encoder serves: where each keeps its weights, and how they map to it."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from torch import Tensor

from igserve.export.checkpoint import Checkpoint
from igserve.runtime.bundle.manifest import Architecture

_BERT_LAYER = {
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "attention_out": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "up": "intermediate.dense",
    "down": "output.dense",
    "output_norm": "output.LayerNorm",
}
_DISTILBERT_LAYER = {
    "query": "attention.q_lin",
    "key": "attention.k_lin",
    "value": "attention.v_lin",
    "attention_out": "attention.out_lin",
    "attention_norm": "sa_layer_norm",
    "up": "ffn.lin1",
    "down": "ffn.lin2",
    "output_norm": "output_layer_norm",
}


@dataclass(frozen=True)
class Family:
    """Paths are those of transformers' ...ForSequenceClassification. A token classifier's head is `classifier`."""

    layers: str
    layer_parts: dict[str, str]
    head_dense: str
    head_out: str = "classifier"
    head_activation: Literal["tanh", "relu"] = "tanh"
    positions_follow_pad_id: bool = False  # the first position is the padding id + 1

    def first_position(self, config: Any) -> int:
        return int(config.pad_token_id) + 1 if self.positions_follow_pad_id else 0


_BERT = Family("bert.encoder.layer", _BERT_LAYER, "bert.pooler.dense")
_ROBERTA = Family(
    "roberta.encoder.layer", _BERT_LAYER, "classifier.dense", "classifier.out_proj", positions_follow_pad_id=True
)
FAMILIES = {
    "markuplm": replace(
        _BERT, layers="markuplm.encoder.layer", head_dense="markuplm.pooler.dense", positions_follow_pad_id=True
    ),
    "bert": _BERT,
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
    "distilbert": Family(
        "distilbert.transformer.layer",
        _DISTILBERT_LAYER,
        "pre_classifier",
        head_activation="relu",
    ),
}


def is_packed(config: Any) -> bool:
    return config.model_type in FAMILIES and getattr(config, "hidden_act", getattr(config, "activation", "")) == "gelu"


def architecture_of(checkpoint: Checkpoint) -> Architecture:
    model, config = checkpoint.model, checkpoint.model.config
    family = FAMILIES[config.model_type]
    up = model.get_submodule(f"{family.layers}.0.{family.layer_parts['up']}")
    return Architecture(
        layers=config.num_hidden_layers,
        heads=config.num_attention_heads,
        hidden_size=up.in_features,
        intermediate_size=up.out_features,
        layer_norm_eps=model.base_model.embeddings.LayerNorm.eps,
        labels_tokens=checkpoint.labels_tokens,
        head_activation=family.head_activation if checkpoint.labels and not checkpoint.labels_tokens else None,
    )


def weights_of(checkpoint: Checkpoint) -> dict[str, Tensor]:
    model, config = checkpoint.model, checkpoint.model.config
    family = FAMILIES[config.model_type]
    embeddings = model.base_model.embeddings
    words = embeddings.word_embeddings.weight
    token_types = getattr(embeddings, "token_type_embeddings", None)
    weights = {
        "embed.words": words,
        "embed.positions": embeddings.position_embeddings.weight[family.first_position(config) :],
        "embed.token_types": torch.zeros_like(words[:1]) if token_types is None else token_types.weight,
    }
    modules = {"embed.norm": embeddings.LayerNorm}
    if xpaths := getattr(embeddings, "xpath_embeddings", None):
        weights["embed.xpath.tags"] = torch.stack([table.weight for table in xpaths.xpath_tag_sub_embeddings])
        weights["embed.xpath.subscripts"] = torch.stack([table.weight for table in xpaths.xpath_subs_sub_embeddings])
        modules |= {"embed.xpath.up": xpaths.xpath_unitseq2_inner, "embed.xpath.down": xpaths.inner2emb}
    for index, layer in enumerate(model.get_submodule(family.layers)):
        modules |= {f"layers.{index}.{part}": layer.get_submodule(path) for part, path in family.layer_parts.items()}
    if checkpoint.labels_tokens:
        modules["head.out"] = model.classifier
    elif checkpoint.labels:
        modules["head.dense"] = model.get_submodule(family.head_dense)
        modules["head.out"] = model.get_submodule(family.head_out)
    for name, module in modules.items():
        weights |= {f"{name}.weight": module.weight, f"{name}.bias": module.bias}
    return {name: tensor.detach().contiguous() for name, tensor in weights.items()}

"""A transformers classifier as a `Model`. Its linear layers, where most of the time goes, become frozen products."""

import json
from collections.abc import Collection, Iterator, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers as hf
from torch import Tensor, nn
from torch.overrides import wrap_torch_function

from igserve.runtime.arrays import Floats
from igserve.runtime.bundle.manifest import Architecture
from igserve.runtime.errors import BundleError
from igserve.runtime.models.auto.cut import CutClassifier
from igserve.runtime.models.auto.position_tables import narrow_position_tables
from igserve.runtime.models.frozen import FrozenLinear
from igserve.runtime.models.model import Pass
from igserve.runtime.models.precision import Arithmetic
from igserve.runtime.models.weights import Affine, Weights

_MOST_PADDING_ON_A_CPU = 64  # tokens in a batch; reading the weights for another batch costs about as much
_MOST_PADDING_ON_A_GPU = 8192

_ARITHMETIC = ContextVar[Arithmetic]("arithmetic")  # of a pass; transformers' layers have no argument to carry it


class _Padded(NamedTuple):
    """Rows of like length."""

    rows: list[int]
    sources: Tensor  # (rows, length): each position's packed token; padding repeats the row's last
    mask: Tensor  # (rows, length)

    def gather(self, packed: Tensor) -> Tensor:
        return packed.index_select(0, self.sources.flatten()).unflatten(0, self.sources.shape)  # type: ignore[no-any-return]


class TransformersModel:
    def __init__(self, shape: Architecture, config_json: bytes, weights: Weights, device: torch.device) -> None:
        self.device, self.labels_tokens, self._layers = device, shape.labels_tokens, shape.layers
        classifier = _load(config_json, weights, shape.labels_tokens).to(device).eval().requires_grad_(False)
        for layer in classifier.base_model.modules():
            if type(layer) is nn.Linear:
                layer.forward = partial(_product, FrozenLinear([Affine(layer.weight, layer.bias)]))  # type: ignore[method-assign]
        narrow_position_tables(classifier)
        self._cut = CutClassifier(classifier)
        most_padding = _MOST_PADDING_ON_A_CPU if device.type == "cpu" else _MOST_PADDING_ON_A_GPU
        self._most_padding = most_padding if shape.ignores_padding else 0

    def run(self, work: Pass) -> list[Floats]:
        batch = self._pad([length for rows, length in work.blocks for _ in range(rows)])
        return [output.cpu().numpy() for output in work.function(self, work.setting, batch, *work.tensors(self.device))]

    def embed(self, tokens: Tensor, xpaths: Tensor) -> Tensor:
        ids, token_types, positions, _, is_kept = tokens.movedim(0, -2).reshape(-1, tokens.shape[-1]).unbind(1)
        batch = self._pad(np.diff(np.flatnonzero(positions.cpu().numpy() == 0), append=len(ids)).tolist())
        vectors = _packed(batch, [self._cut.embed(each.gather(ids), each.gather(token_types)) for each in batch])
        return (vectors * is_kept[:, None]).view(*tokens.shape[1:-1], len(tokens), -1).movedim(-2, 0)

    def logits(self, embeddings: Tensor, batch: list[_Padded], arithmetic: Arithmetic) -> Tensor:
        logits = [self._encode(embeddings, each, arithmetic)[1].logits for each in batch]
        if self.labels_tokens:
            return _packed(batch, logits)
        return torch.cat(logits)[np.argsort([row for each in batch for row in each.rows]).tolist()]

    def hidden_states(self, embeddings: Tensor, batch: list[_Padded], arithmetic: Arithmetic, depth: int) -> Tensor:
        def states(padded: _Padded) -> Any:
            last, outputs = self._encode(embeddings, padded, arithmetic, output_hidden_states=depth < self._layers)
            return outputs.hidden_states[depth] if depth < self._layers else last

        return _packed(batch, list(map(states, batch)))

    def attentions(
        self, embeddings: Tensor, lengths: Sequence[int], layers: Collection[int]
    ) -> Iterator[tuple[int, int, Tensor]]:
        classifier = self._cut.classifier
        usual = classifier.config._attn_implementation
        for padded in self._pad(lengths):
            classifier.set_attn_implementation("eager")  # the others give no weights
            try:
                weights = self._encode(embeddings, padded, Arithmetic(), output_attentions=True)[1].attentions
            finally:
                classifier.set_attn_implementation(usual)
            for place, row in enumerate(padded.rows):
                yield from ((row, layer, weights[layer][place, :, : lengths[row], : lengths[row]]) for layer in layers)

    def _encode(self, embeddings: Tensor, padded: _Padded, arithmetic: Arithmetic, **options: bool) -> Any:
        before = _ARITHMETIC.set(arithmetic)
        try:
            return self._cut.encode(padded.gather(embeddings), padded.mask.long(), **options)
        finally:
            _ARITHMETIC.reset(before)

    def _pad(self, lengths: Sequence[int]) -> list[_Padded]:
        groups: list[list[int]] = []
        padding = 0
        for row in sorted(range(len(lengths)), key=lambda row: -lengths[row]):
            if not groups or (padding := padding + lengths[groups[-1][0]] - lengths[row]) > self._most_padding:
                groups.append([])
                padding = 0
            groups[-1].append(row)
        sizes = torch.tensor(lengths, device=self.device)[:, None]
        starts, batch = sizes.cumsum(0) - sizes, []
        for rows in groups:
            positions = torch.arange(lengths[rows[0]], device=self.device)
            batch.append(_Padded(rows, starts[rows] + positions.minimum(sizes[rows] - 1), positions < sizes[rows]))
        return batch


def _packed(batch: list[_Padded], outputs: list[Tensor]) -> Tensor:
    places = torch.cat([each.sources[each.mask] for each in batch])
    tokens = [output[:, : each.mask.shape[1]][each.mask] for each, output in zip(batch, outputs, strict=True)]
    return torch.cat(tokens)[places.argsort()]


@wrap_torch_function(lambda layer, inputs: (inputs,))  # one operator, to the secant rule's runs
def _product(layer: FrozenLinear, inputs: Tensor) -> Any:
    outputs = layer(inputs.reshape(-1, inputs.shape[-1]), _ARITHMETIC.get(Arithmetic()))
    return outputs.float().view(*inputs.shape[:-1], -1)  # reshaped out here, so that it can be changed in place


def _load(config_json: bytes, weights: Weights, labels_tokens: bool) -> Any:
    settings = json.loads(config_json)
    if settings["model_type"] not in hf.CONFIG_MAPPING:
        raise BundleError(f"transformers {hf.__version__} lacks the family {settings['model_type']}: upgrade it")
    config = hf.CONFIG_MAPPING[settings["model_type"]].from_dict(settings)
    kinds = hf.MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING if labels_tokens else hf.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING
    kind: Any = kinds[type(config)]
    classifier, report = kind.from_pretrained(
        None, config=config, state_dict=dict(weights), dtype=torch.float32, output_loading_info=True
    )
    if odd := {*report["missing_keys"], *report["unexpected_keys"]}:
        raise BundleError(f"transformers {hf.__version__} names this model's weights otherwise, such as {min(odd)}")
    return classifier

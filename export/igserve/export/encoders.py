"""The two ways in which an encoder goes into a bundle: as the packed encoder's weights, or as transformers' own."""

import tempfile
from pathlib import Path
from typing import Protocol

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from igserve.export import families
from igserve.export.checkpoint import Checkpoint
from igserve.export.errors import ExportError
from igserve.runtime.bundle.files import CONFIG, WEIGHTS
from igserve.runtime.bundle.manifest import Architecture
from igserve.runtime.models.auto.cut import CutClassifier
from igserve.runtime.models.bert.embedder import Embedder
from igserve.runtime.models.bert.graphs import PaddedEncoder


class Encoder(Protocol):
    architecture: Architecture
    positions: int | None  # None: it has no limit of its own

    def save(self, folder: Path) -> None:
        """Writes what the server's `Model` is loaded from."""

    def entry_points(self) -> tuple[nn.Module, nn.Module]:
        """`embed` and `encode`, for tracing."""


def encoder_of(checkpoint: Checkpoint) -> Encoder:
    kind = _Packed if families.is_packed(checkpoint.model.config) else _InTransformers
    return kind(checkpoint)


class _Packed:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self.architecture, self._weights = families.architecture_of(checkpoint), families.weights_of(checkpoint)
        self.positions: int | None = len(self._weights["embed.positions"])

    def save(self, folder: Path) -> None:
        save_file(self._weights, folder / WEIGHTS)

    def entry_points(self) -> tuple[nn.Module, nn.Module]:
        return Embedder(self.architecture, self._weights), PaddedEncoder(self.architecture, self._weights)


class _InTransformers:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._model = model = checkpoint.model
        self._cut, self._has_head = CutClassifier(model), bool(checkpoint.labels)
        try:
            self.architecture = self._observe(checkpoint.tokenizer.mask_token_id or 0, checkpoint.labels_tokens)
        except Exception as error:  # of any kind, from a model that wants more than token ids, or is built otherwise
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
            raise ExportError(f"a {model.config.model_type} model cannot be served: {cause}") from error
        self.positions = getattr(model.config, "max_position_embeddings", None)
        table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
        if self.positions and (pad_id := getattr(table, "padding_idx", None)) is not None:
            self.positions -= pad_id + 1  # they are numbered from after it

    def save(self, folder: Path) -> None:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:  # under the names that later releases will convert
            self._model.save_pretrained(scratch, max_shard_size="1000GB")
            Path(scratch, "model.safetensors").rename(folder / WEIGHTS)
            Path(scratch, CONFIG).rename(folder / CONFIG)

    def entry_points(self) -> tuple[nn.Module, nn.Module]:
        self._model.set_attn_implementation("eager")
        self._model.requires_grad_(False)
        return _Embed(self._cut), _Encode(self._cut, self._has_head)

    @torch.no_grad()
    def _observe(self, mask_id: int, labels_tokens: bool) -> Architecture:
        """Families name their sizes in many ways, and not all give their weights, or mask their padding."""
        model, length = self._model, 9
        ids, mask = torch.arange(5, 5 + 2 * length)[None], (torch.arange(2 * length) < length).long()[None]
        ids[0, 1] = mask_id  # as in a baseline; ESM scales its embeddings by the share of these
        usual, modules = model.config._attn_implementation, list(model.modules())
        model.set_attn_implementation("eager")
        short, padded = (
            self._cut.encode(self._cut.embed(each, 0 * each), own, output_hidden_states=True, output_attentions=True)
            for each, own in ((ids[:, :length], mask[:, :length]), (ids, mask))
        )
        model.set_attn_implementation(usual)
        if list(model.modules()) != modules:  # as BigBird's sparse attention does, for good
            raise ValueError("it rebuilds its layers for a short input, so answers would depend on earlier calls")
        (last, outputs), layers = short, len(short[1].hidden_states) - 1
        if any(states.shape[2] != last.shape[2] or states.shape[1] < length for states in outputs.hidden_states):
            raise ValueError("its layers do not each give a vector of one size for each token")
        shapes = [weights.shape[1:] for weights in getattr(outputs, "attentions", None) or () if weights is not None]
        has_weights = len(shapes) == layers and all(shape == (shapes[0][0], length, length) for shape in shapes)
        is_same = torch.allclose(last, padded[0][:, :length], atol=1e-4, rtol=1e-4)
        padded_logits = padded[1].logits[:, :length] if labels_tokens else padded[1].logits
        return Architecture(
            layers=layers,
            heads=shapes[0][0] if has_weights else 0,
            hidden_size=last.shape[2],
            runs_in_transformers=True,
            ignores_padding=is_same and torch.allclose(outputs.logits, padded_logits, atol=1e-4),
            labels_tokens=labels_tokens,
        )


class _Embed(nn.Module):
    def __init__(self, cut: CutClassifier) -> None:
        super().__init__()
        self.cut = cut

    def forward(self, input_ids: Tensor, token_type_ids: Tensor) -> Tensor:
        return self.cut.embed(input_ids + 0 * token_type_ids, token_type_ids)  # a graph would drop an unused input


class _Encode(nn.Module):
    def __init__(self, cut: CutClassifier, has_head: bool) -> None:
        super().__init__()
        self.cut, self._has_head = cut, has_head

    def forward(self, embeddings: Tensor, attention_mask: Tensor) -> tuple[Tensor, ...]:
        last, outputs = self.cut.encode(embeddings, attention_mask)
        return (last, outputs.logits) if self._has_head else (last,)

"""The model that training starts from."""

import logging
from dataclasses import asdict, replace
from pathlib import Path

import torch
import transformers as hf
from torch import nn

from igserve.export.checkpoint import load_checkpoint, name_outputs, output_layer_name
from igserve.export.description import Policy, describe, policy_in_force, reader_of
from igserve.export.encoders import encoder_of
from igserve.export.errors import ExportError
from igserve.export.finetuning.objectives import Objective
from igserve.export.loading import Overrides

log = logging.getLogger(__name__)


class Base:
    def __init__(
        self, source: str, flags: Policy, seed: int, overrides: Overrides | None = None, labels_tokens: bool = False
    ) -> None:
        if Path(source).is_file():
            raise ExportError(f"--base names a hub model or a folder, and {source} is a file")
        hf.set_seed(seed)  # a missing head is drawn at random
        self.source = source
        self._checkpoint = load_checkpoint(source, None, (), overrides or Overrides(), labels_tokens)
        self.model, self.labels = self._checkpoint.model, self._checkpoint.labels
        self.reads_pages = self.model.config.model_type == "markuplm"
        policy = replace(flags, nodes=flags.nodes or "visible") if self.reads_pages else flags
        policy = replace(policy, span_unit="word") if labels_tokens else policy
        self.model.config.igserve = {}  # the base's own policy was for its own data
        manifest = describe(self._checkpoint, encoder_of(self._checkpoint), policy_in_force(self.model.config, policy))
        self.reader, self.task = reader_of(self._checkpoint, manifest), manifest.task
        policy = replace(policy, max_length=self.reader.format.max_length)
        self._checkpoint.tokenizer.truncation_side = self.reader.format.truncation_side
        self.model.config.igserve = {name: value for name, value in asdict(policy).items() if value}

    @property
    def unknown_token(self) -> int | None:
        token: int | None = self._checkpoint.tokenizer.unk_token_id
        return token

    def give_head(self, objective: Objective) -> list[str]:
        """Returns the outputs' labels, in order. A head with these very labels is kept, and any other replaced."""
        config, own, labels = self.model.config, self.labels, objective.counts
        ordered = list(own) if set(own) == set(labels) else sorted(labels, key=_numbers_in_order)
        if tuple(ordered) != own:
            log.info("the classifier is new: the base has %s", "other labels" if own else "none")
            place = output_layer_name(self.model)
            head = nn.Linear(self.model.get_submodule(place).in_features, len(ordered))
            nn.init.normal_(head.weight, std=getattr(config, "initializer_range", 0.02))
            nn.init.zeros_(head.bias)
            self.model.set_submodule(place, head)
        else:
            self.rescale_logits(1 / objective.scale, -objective.shift / objective.scale)
        name_outputs(self.model, ordered)
        config.problem_type, self.model.num_labels = objective.problem_type, len(ordered)
        return ordered

    @torch.no_grad()
    def rescale_logits(self, scale: float, shift: float) -> None:
        if (scale, shift) != (1, 0):
            head = self.model.get_submodule(output_layer_name(self.model))
            head.weight.mul_(scale)
            head.bias.mul_(scale).add_(shift)

    def save(self, folder: Path) -> None:
        self.model.save_pretrained(folder)
        tokenizer = self._checkpoint.tokenizer
        inputs = hf.MarkupLMProcessor(hf.MarkupLMFeatureExtractor(), tokenizer) if self.reads_pages else tokenizer
        inputs.save_pretrained(folder)


def _numbers_in_order(label: str) -> tuple[int, str]:
    """So that "10" comes after "9", and a label that counts from 0 is its output's own number."""
    return len(label) if label.isdecimal() else 0, label

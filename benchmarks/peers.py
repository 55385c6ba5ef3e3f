"""Integrated Gradients by transformers and Captum alone: the peers in benchmarks, and the oracle in tests."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
import transformers as hf
from bs4 import BeautifulSoup
from bs4.element import Comment, PreformattedString
from captum.attr import IntegratedGradients
from torch import Tensor, nn

from igserve.client import Input, Page, Pair

Ids = dict[str, Tensor]  # one window, with a batch dimension of 1


def relative_error(scores: Sequence[float], reference: Sequence[float]) -> float:
    return float(np.linalg.norm(np.subtract(scores, reference)) / np.linalg.norm(reference))


class _PassThrough(nn.Module):
    def forward(self, input_ids: None, inputs_embeds: Tensor, *_: Any, **__: Any) -> Tensor:
        return inputs_embeds


class Peer:
    """A transformers model, cut where igserve cuts it: after the embedding layer."""

    def __init__(
        self, checkpoint: Path | str, device: str = "cpu", kind: Any = hf.AutoModelForSequenceClassification
    ) -> None:
        model = kind.from_pretrained(checkpoint, dtype=torch.float32)
        self.model = model.to(device).eval().requires_grad_(False)
        self.tokenizer = hf.AutoTokenizer.from_pretrained(checkpoint)
        self.embeddings = model.base_model.embeddings

    def windows(self, item: Input, max_length: int = 512, visible: bool = False, **options: Any) -> list[Ids]:
        if isinstance(item, Page):
            extractor = hf.MarkupLMFeatureExtractor()
            processor = hf.MarkupLMProcessor(extractor, self.tokenizer)
            whole = processor(_without_hidden_text(item.html) if visible else item.html, verbose=False)
        else:
            texts = ([item.first], [item.second]) if isinstance(item, Pair) else ([item.text],)
            whole = self.tokenizer(*texts, **options)
        ids = {name: torch.tensor(rows, device=self.model.device) for name, rows in whole.items()}
        del ids["attention_mask"]
        if (getattr(self.model.config, "type_vocab_size", None) or 0) < 2 and not isinstance(item, Page):
            ids.pop("token_type_ids", None)
        last, room = ids["input_ids"].shape[1] - 1, max_length - 2
        cuts = [[0, *range(start, min(start + room, last)), last] for start in range(1, last, room)]
        return [{name: tensor[:, cut] for name, tensor in ids.items()} for cut in cuts]

    def logits(self, windows: list[Ids]) -> np.ndarray:
        each = [self.model(**window).logits[0].cpu().numpy() for window in windows]
        return np.average(each, axis=0, weights=_shares(windows))

    def insides(self, window: Ids) -> tuple[np.ndarray, np.ndarray]:
        """Hidden states (layers + 1, length, hidden), and attention weights (layers, heads, length, length)."""
        model, usual = self.model.base_model, self.model.config._attn_implementation
        model.set_attn_implementation("eager")  # the others give no weights
        outputs = model(**window, output_hidden_states=True, output_attentions=True)
        model.set_attn_implementation(usual)
        return torch.cat(outputs.hidden_states).cpu().numpy(), torch.cat(outputs.attentions).cpu().numpy()

    def encode(self, embeddings: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        self.model.base_model.embeddings = _PassThrough()
        try:
            return self.model(inputs_embeds=embeddings, attention_mask=attention_mask).logits.float()
        finally:
            self.model.base_model.embeddings = self.embeddings

    def ends(self, window: Ids, baseline: str) -> tuple[Tensor, Tensor]:
        """The embeddings of the input and of the baseline."""
        embedded, ids = self.embeddings(**window), window["input_ids"]
        if baseline == "zero":
            return embedded, torch.zeros_like(embedded)
        is_special = (ids == self.tokenizer.cls_token_id) | (ids == self.tokenizer.sep_token_id)
        replaced = {name: tensor for name, tensor in window.items() if "xpath" not in name}  # so the padding XPath
        replaced["input_ids"] = ids.where(is_special, getattr(self.tokenizer, f"{baseline}_token_id"))
        if (pad_id := getattr(getattr(self.embeddings, "position_embeddings", None), "padding_idx", None)) is not None:
            replaced["position_ids"] = pad_id + 1 + torch.arange(ids.shape[1], device=ids.device)[None]
        return embedded, self.embeddings(**replaced)

    def captum(
        self, windows: list[Ids], target: int, baseline: str = "mask", steps: int = 50, **options: Any
    ) -> np.ndarray:
        """A score for every position of every window. `options` go to Captum."""
        scores = []
        for window, share in zip(windows, _shares(windows), strict=True):
            ends = self.ends(window, baseline)
            attributions = IntegratedGradients(self.encode).attribute(*ends, target, n_steps=steps, **options)
            scores.append(share * attributions[0].sum(-1).detach().cpu().numpy())
        return np.concatenate(scores)

    def loop(self, window: Ids, target: int, steps: int = 50, padded_length: int | None = None) -> np.ndarray:
        """The textbook loop: a forward and a backward pass for each step, with the weights left trainable."""
        embedded, baseline = self.ends(window, "mask")
        padding = (padded_length or embedded.shape[1]) - embedded.shape[1]
        mask = F.pad(torch.ones_like(window["input_ids"]), (0, padding))
        embedded, baseline = (F.pad(end, (0, 0, 0, padding)) for end in (embedded, baseline))
        total = torch.zeros_like(embedded)
        self.model.requires_grad_(True)
        for node, weight in zip(*np.polynomial.legendre.leggauss(steps), strict=True):
            point = (baseline + (node + 1) / 2 * (embedded - baseline)).requires_grad_()
            self.encode(point, mask)[0, target].backward()
            self.model.zero_grad()
            total += weight / 2 * point.grad
        self.model.requires_grad_(False)
        return (total * (embedded - baseline))[0].sum(-1).cpu().numpy()


def _shares(windows: list[Ids]) -> np.ndarray:
    counts = np.array([window["input_ids"].shape[1] - 2 for window in windows])
    return counts / counts.sum()


def _without_hidden_text(html: str) -> str:
    soup = BeautifulSoup(html, "html.parser")
    for string in soup.find_all(string=True):
        if isinstance(string, PreformattedString):
            string.replace_with(Comment(" "))  # blank, but it keeps the neighbouring fragments apart
        elif string.parent.name in ("script", "style"):
            string.extract()
    return str(soup)

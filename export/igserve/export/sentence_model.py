"""The files of a sentence-transformers model: what follows its encoder, and how much of a text it reads."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from igserve.export.checkpoint import Checkpoint
from igserve.export.errors import ExportError
from igserve.export.loading import Overrides, loading, optional_file
from igserve.runtime.bundle.files import SENTENCE_WEIGHTS
from igserve.runtime.bundle.manifest import SentenceSteps
from igserve.runtime.models.sentence_head import FUNCTIONS, LINEAR, POOLINGS

_OLDER_POOLING_NAMES = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "weightedmean": "weightedmean_tokens",
}
_POOLED = "sentence_embedding"


class _UnservedError(Exception):
    """Names a part of the model that igserve lacks."""


@dataclass(frozen=True)
class SentenceModel:
    steps: SentenceSteps
    weights: dict[str, Tensor]
    max_length: int | None

    def save(self, folder: Path) -> None:
        if self.weights:
            save_file(self.weights, folder / SENTENCE_WEIGHTS)


def load_sentence_model(source: str, checkpoint: Checkpoint, overrides: Overrides) -> SentenceModel | None:
    modules = [] if checkpoint.labels else _settings(source, "modules.json")
    if len(modules) < 2:
        return None
    try:
        return _load(source, checkpoint, modules)
    except _UnservedError as part:
        overrides.refuse_custom(f"{source} is a sentence-transformers model with {part}")
        return None
    except (KeyError, TypeError, AttributeError) as error:
        raise ExportError(f"the sentence-transformers files of {source} are damaged: {error!r}") from error


def _load(source: str, checkpoint: Checkpoint, modules: list[dict[str, str]]) -> SentenceModel:
    kinds = [_kind(module["type"]) for module in modules]
    if kinds[:2] != ["Transformer", "Pooling"] or {*kinds[2:]} - {"Dense", "Normalize"} or modules[0]["path"]:
        raise _UnservedError(f"the modules {', '.join(kinds)}")
    general, own = (
        _settings(source, f"{name}.json") for name in ("config_sentence_transformers", "sentence_bert_config")
    )
    if general.get("prompts", {}).get(general.get("default_prompt_name")) or general.get("truncate_dim"):
        raise _UnservedError("a default prompt, or truncate_dim")
    if own.get("do_lower_case") and checkpoint.tokenizer.encode("The") != checkpoint.tokenizer.encode("the"):
        raise _UnservedError("do_lower_case on a cased tokenizer")

    steps, weights = list[str](), dict[str, Tensor]()
    for kind, module in zip(kinds[2:], modules[2:], strict=True):
        settings = _settings(source, f"{module['path']}/config.json")
        if settings.get("use_residual") or {
            settings.get(f"module_{end}_name") or _POOLED for end in ("input", "output")
        } != {_POOLED}:
            raise _UnservedError(f"a {kind} module that is residual, or works on tokens")
        if kind == "Dense":
            weights |= {
                f"{len(steps)}.{name}": tensor for name, tensor in _dense_weights(source, module["path"]).items()
            }
            steps.append(LINEAR)
        steps.append(settings["activation_function"].rpartition(".")[2].lower() if kind == "Dense" else "normalize")
    poolings = _poolings(_settings(source, f"{modules[1]['path']}/config.json"))
    if unknown := ({*steps} - {LINEAR, *FUNCTIONS}) | ({*poolings} - {*POOLINGS}):
        raise _UnservedError(f"the step {min(unknown)}")
    return SentenceModel(SentenceSteps(tuple(poolings), tuple(steps)), weights, own.get("max_seq_length"))


def _kind(class_path: str) -> str:
    return class_path.rpartition(".")[2] if class_path.startswith("sentence_transformers.") else class_path


def _poolings(settings: dict[str, Any]) -> list[str]:
    if not settings:
        raise KeyError("the pooling's config.json")
    older = [name for name in POOLINGS if settings.get(f"pooling_mode_{_OLDER_POOLING_NAMES.get(name, name)}")]
    modes = settings.get("pooling_mode") or older or "mean"
    return [modes] if isinstance(modes, str) else modes


def _dense_weights(source: str, folder: str) -> dict[str, Tensor]:
    safe = optional_file(source, f"{folder}/model.safetensors")
    if not (file := safe or optional_file(source, f"{folder}/pytorch_model.bin")):
        raise KeyError(f"the weights in {folder}")
    with loading(file):
        state = load_file(file) if safe else torch.load(file, map_location="cpu", weights_only=True)
    return {name.removeprefix("linear."): tensor.float().contiguous() for name, tensor in state.items()}


def _settings(source: str, name: str) -> Any:
    file = optional_file(source, name)
    with loading(f"{name} of {source}"):
        return json.loads(file.read_bytes()) if file else {}

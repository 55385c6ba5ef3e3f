"""Loading a checkpoint through transformers: in float32, with no code run from it, and with no weight left random."""

import pickle
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from safetensors.torch import load_file

from igserve.export.errors import ExportError
from igserve.export.families import FAMILIES, check_supported

_OTHER_TASKS = ("ForTokenClassification", "ForMultipleChoice")  # their `classifier` can have the very same shape


@dataclass(frozen=True)
class Checkpoint:
    model: Any  # a ...ForSequenceClassification
    tokenizer: Any
    labels: tuple[str, ...]  # empty: the checkpoint has no classifier, and `model`'s is random


def quieten_transformers() -> None:
    """What its load report would say, igserve refuses or prints itself."""
    hf.logging.set_verbosity_error()
    hf.logging.disable_progress_bar()


def name_outputs(model: Any, labels: Sequence[str]) -> None:
    model.config.id2label = dict(enumerate(labels))
    model.config.label2id = {label: index for index, label in enumerate(labels)}


def load_checkpoint(source: str, base: str | None, labels: Sequence[str]) -> Checkpoint:
    """`source` is a hub name, a folder, or a file that holds a bare state dict."""
    if len(set(labels)) < len(labels) or not all(labels):
        raise ExportError(f"--labels must be distinct and not empty: {','.join(labels)}")
    if Path(source).is_file():
        if not (base and labels):
            raise ExportError(f"{source} is a bare state dict: name its base model with --base, and give --labels")
        return Checkpoint(_load_state_dict(Path(source), base, labels), _load_tokenizer(base), tuple(labels))
    model, has_head = _load_pretrained(source)
    own_labels = [str(name) for _, name in sorted(model.config.id2label.items())] if has_head else []
    if labels and len(labels) != len(own_labels):
        raise ExportError(f"--labels has {len(labels)} names, and the model has {len(own_labels) or 'no'} outputs")
    if not labels and len(set(own_labels)) < len(own_labels):
        raise ExportError("the checkpoint gives two outputs the same label: name them with --labels")
    return Checkpoint(model, _load_tokenizer(base or source), tuple(labels or own_labels))


def _load_pretrained(source: str) -> tuple[Any, bool]:
    config = _load_config(source)
    with _loading(source):
        model, report = hf.AutoModelForSequenceClassification.from_pretrained(
            source, config=config, dtype=torch.float32, weights_only=True, output_loading_info=True
        )
    family = FAMILIES[config.model_type]
    head = {key for key in report["missing_keys"] if key.startswith((family.head_dense, family.head_out))}
    _refuse_keys(source, "lacks", set(report["missing_keys"]) - head)
    return model.eval(), not head and not any(name.endswith(_OTHER_TASKS) for name in config.architectures or ())


def _load_state_dict(file: Path, base: str, labels: Sequence[str]) -> Any:
    config = _load_config(base)
    with _loading(file):
        is_safetensors = file.suffix == ".safetensors"
        state = load_file(file) if is_safetensors else torch.load(file, map_location="cpu", weights_only=True)
    if not isinstance(state, dict) or "out.weight" not in state:
        raise ExportError(f"{file} is not a state dict with bert.* and out.* keys")
    if len(labels) != len(state["out.weight"]):
        raise ExportError(f"--labels has {len(labels)} names, and the model has {len(state['out.weight'])} outputs")
    if config.model_type != "bert":
        raise ExportError(f"a bare state dict needs a BERT base, and {base} is {config.model_type}")

    config.num_labels = len(labels)
    model = hf.AutoModelForSequenceClassification.from_config(config, dtype=torch.float32)
    state = {f"classifier{key[3:]}" if key.startswith("out.") else key: value for key, value in state.items()}
    state.pop("bert.embeddings.position_ids", None)  # a constant, which older transformers saved
    expected = model.state_dict()
    _refuse_keys(file, "lacks", expected.keys() - state.keys())
    _refuse_keys(file, f"has, beyond those of {base},", state.keys() - expected.keys())
    _refuse_keys(file, f"has other shapes than {base} in", [k for k in state if state[k].shape != expected[k].shape])
    model.load_state_dict(state)
    return model.eval()


def _load_config(source: str) -> Any:
    path = Path(source)
    if path.is_dir() and not (path / "config.json").is_file():
        raise ExportError(f"{source} is not a checkpoint: it has no config.json")
    looks_local = source.startswith((".", "/")) or path.suffix in (".pt", ".pth", ".bin", ".safetensors")
    if looks_local and not path.exists():
        raise ExportError(f"no such file or folder: {source}")
    with _loading(source):
        settings, _ = hf.PreTrainedConfig.get_config_dict(source)
    check_supported(settings)
    with _loading(source):
        return hf.AutoConfig.from_pretrained(source, trust_remote_code=False)


def _load_tokenizer(source: str) -> Any:
    advice = "--base names a model to take it from"
    with _loading(f"the tokenizer of {source} ({advice})"):
        tokenizer = hf.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    # Without its files, transformers makes a tokenizer of special tokens alone, and every word becomes unknown.
    if len(tokenizer) <= len(tokenizer.all_special_ids) or not hasattr(tokenizer, "backend_tokenizer"):
        raise ExportError(f"{source} has no tokenizer that the tokenizers library can run; {advice}")
    return tokenizer


def _refuse_keys(source: str | Path, problem: str, keys: Collection[str]) -> None:
    if keys:
        raise ExportError(f"{source} {problem} {len(keys)} weights, such as {min(keys)}")


@contextmanager
def _loading(what: str | Path) -> Iterator[None]:
    """The loaders raise errors of many kinds, for causes that all lie in the user's files or network."""
    try:
        yield
    except pickle.UnpicklingError as error:
        raise ExportError(f"cannot load {what}: it is not plain tensors, and unpickling it could run code") from error
    except Exception as error:
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise ExportError(f"cannot load {what}: {cause}") from error

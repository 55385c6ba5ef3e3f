"""Loading a checkpoint through transformers: in float32, with no code run from it, and no weight random or unused."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from safetensors.torch import load_file

from igserve.export.errors import ExportError
from igserve.export.families import FAMILIES, check_supported
from igserve.export.loading import Overrides, loading, optional_file
from igserve.export.tokenizer import load_tokenizer

# transformers' own heads that are not served. Their `classifier` can have the very shape of a sequence classifier's.
_OTHER_TASKS = {
    "ForTokenClassification": "classifier.",
    "ForMultipleChoice": "classifier.",
    "ForQuestionAnswering": "qa_outputs.",
}
_NOT_FOR_CLASSIFYING = re.compile(
    r"""cls\.(predictions|seq_relationship)\. | lm_head\. | vocab_(transform|layer_norm|projector)\.  # pre-training
    | (nrp|ptc)_cls\.  # MarkupLM's pre-training
    | (roberta\.)?pooler\.dense\.  # which RoBERTa's classifier passes by
    | (\w+\.)?embeddings\.(position|token_type)_ids  # constants, which older transformers saved""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Checkpoint:
    model: Any  # a ...ForSequenceClassification
    tokenizer: Any
    tokenizer_source: str
    labels: tuple[str, ...]  # empty: the checkpoint has no classifier, and `model`'s is random
    unserved_head: str | None = None  # the class of another task's head, which is left out


def quieten_transformers() -> None:
    """What its load report would say, igserve refuses or prints itself."""
    hf.logging.set_verbosity_error()
    hf.logging.disable_progress_bar()


def name_outputs(model: Any, labels: Sequence[str]) -> None:
    model.config.id2label = dict(enumerate(labels))
    model.config.label2id = {label: index for index, label in enumerate(labels)}


def load_checkpoint(source: str, base: str | None, labels: Sequence[str], overrides: Overrides) -> Checkpoint:
    """`source` is a hub name, a folder, or a file that holds a bare state dict."""
    if len(set(labels)) < len(labels) or not all(labels):
        raise ExportError(f"--labels must be distinct and not empty: {','.join(labels)}")
    if Path(source).is_file():
        if not (base and labels):
            raise ExportError(f"{source} is a bare state dict: name its base model with --base, and give --labels")
        model, unserved_head = _load_state_dict(Path(source), base, labels), None
    else:
        model, has_head, unserved_head = _load_pretrained(source, overrides)
        labels = _labels_in_force(labels, model.config.id2label if has_head else {})
    tokenizer = load_tokenizer(base or source, overrides, getattr(model.config, "type_vocab_size", 1))
    return Checkpoint(model, tokenizer, base or source, tuple(labels), unserved_head)


def _labels_in_force(given: Sequence[str], id2label: dict[int, str]) -> Sequence[str]:
    own = [str(name) for _, name in sorted(id2label.items())]
    if given and len(given) != len(own):
        raise ExportError(f"--labels has {len(given)} names, and the model has {len(own) or 'no'} outputs")
    if not given and len(set(own)) < len(own):
        raise ExportError("the checkpoint gives two outputs the same label: name them with --labels")
    return given or own


def _load_pretrained(source: str, overrides: Overrides) -> tuple[Any, bool, str | None]:
    """The model, whether it has a sequence classifier, and the class of any other head."""
    config = _load_config(source)
    classes = list(config.architectures or ())
    if vars(config).pop("auto_map", None):
        overrides.refuse_custom(f"{source} has code of its own (auto_map in config.json)")
    if custom := [name for name in classes if not (hasattr(hf, name) or name == "MarkupLMForPretraining")]:
        overrides.refuse_custom(f"{source} was saved from the custom class {custom[0]}")
    if optional_file(source, "adapter_config.json"):
        overrides.refuse_custom(f"{source} has an adapter that is not merged into its weights (adapter_config.json)")
    with loading(source):
        model, report = hf.AutoModelForSequenceClassification.from_pretrained(
            source, config=config, dtype=torch.float32, weights_only=True, output_loading_info=True
        )

    family, missing = FAMILIES[config.model_type], set(report["missing_keys"])
    head = {key for key in model.state_dict() if key.startswith((family.head_dense, family.head_out))}
    _refuse_keys(source, "lacks", missing - head)
    unused = {key for key in report["unexpected_keys"] if not _NOT_FOR_CLASSIFYING.match(key)}
    if missing:  # half of a head is of no use
        unused |= {key for key in head - missing if key.startswith(family.head_out)}
    unserved_head = None
    for task, prefix in _OTHER_TASKS.items():
        if classes and classes[0].endswith(task):
            unserved_head, unused = classes[0], {key for key in unused if not key.startswith(prefix)}
    if unused:
        overrides.refuse_custom(f"{source} has {len(unused)} weights that would not be used, such as {min(unused)}")
    return model.eval(), not (missing or unserved_head), unserved_head


def _load_state_dict(file: Path, base: str, labels: Sequence[str]) -> Any:
    config = _load_config(base)
    with loading(file):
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
        advice = "; merge the adapter into its base, and save that" * (path / "adapter_config.json").is_file()
        raise ExportError(f"{source} is not a checkpoint: it has no config.json{advice}")
    looks_local = source.startswith((".", "/")) or path.suffix in (".pt", ".pth", ".bin", ".safetensors")
    if looks_local and not path.exists():
        raise ExportError(f"no such file or folder: {source}")
    with loading(source):
        settings, _ = hf.PreTrainedConfig.get_config_dict(source)
    check_supported(settings)
    with loading(source):
        return hf.AutoConfig.from_pretrained(source, trust_remote_code=False)


def _refuse_keys(source: str | Path, problem: str, keys: Collection[str]) -> None:
    if keys:
        raise ExportError(f"{source} {problem} {len(keys)} weights, such as {min(keys)}")

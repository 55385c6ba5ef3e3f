"""Loading a checkpoint through transformers: in float32, with no code run from it, and no weight random or unused."""

import copy
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from safetensors.torch import load_file
from torch import nn

from igserve.export.errors import ExportError
from igserve.export.loading import Overrides, loading, optional_file
from igserve.export.tokenizer import load_tokenizer

_FOR_SEQUENCES, _FOR_TOKENS = "ForSequenceClassification", "ForTokenClassification"
# transformers' own heads. One's `classifier` can have the very shape of another's.
_HEADS = _FOR_SEQUENCES, _FOR_TOKENS, "ForMultipleChoice", "ForQuestionAnswering"
_NOT_FOR_CLASSIFYING = re.compile(
    r"""cls\.(predictions|seq_relationship)\. | lm_head\. | vocab_(transform|layer_norm|projector)\.  # pre-training
    | (nrp|ptc)_cls\.  # MarkupLM's pre-training
    | (lm|mask)_predictions\. | deberta\.embeddings\.(position_embeddings|word_embeddings\._weight)  # DeBERTa's
    | (\w+\.)?pooler\.dense\. | albert\.pooler\.  # which some families' classifiers pass by
    | (\w+\.)?embeddings\.(position|token_type)_ids  # constants, which older transformers saved""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Checkpoint:
    model: Any  # a ...ForSequenceClassification or ...ForTokenClassification
    tokenizer: Any
    tokenizer_source: str
    labels: tuple[str, ...]  # empty: the checkpoint has no classifier, and `model`'s is random
    unserved_head: str | None = None  # the class of another task's head, which is left out

    @property
    def labels_tokens(self) -> bool:
        return type(self.model).__name__.endswith(_FOR_TOKENS)


def quieten_transformers() -> None:
    """What its load report would say, igserve refuses or prints itself."""
    hf.logging.set_verbosity_error()
    hf.logging.disable_progress_bar()


def name_outputs(model: Any, labels: Sequence[str]) -> None:
    model.config.id2label = dict(enumerate(labels))
    model.config.label2id = {label: index for index, label in enumerate(labels)}


def output_layer_name(model: Any) -> str:
    """Of the linear layer that gives the logits."""
    linear = [(name, each) for name, each in model.named_modules() if isinstance(each, nn.Linear)]
    outside = [(name, each) for name, each in linear if not name.startswith(f"{model.base_model_prefix}.")]
    return str(next(name for name, each in reversed(outside) if each.out_features == model.config.num_labels))


def load_checkpoint(
    source: str, base: str | None, labels: Sequence[str], overrides: Overrides, labels_tokens: bool | None = None
) -> Checkpoint:
    """`source` is a hub name, a folder, or a file that holds a bare state dict. Unless `labels_tokens` says which kind
    of head is wanted, it is the checkpoint's own."""
    if len(set(labels)) < len(labels) or not all(labels):
        raise ExportError(f"--labels must be distinct and not empty: {','.join(labels)}")
    if Path(source).is_file():
        if not (base and labels):
            raise ExportError(f"{source} is a bare state dict: name its base model with --base, and give --labels")
        model, unserved_head = _load_state_dict(Path(source), base, labels), None
    else:
        model, has_head, unserved_head = _load_pretrained(source, overrides, labels_tokens)
        labels = _labels_in_force(labels, model.config.id2label if has_head else {})
    tokenizer = load_tokenizer(base or source, overrides, getattr(model.config, "type_vocab_size", None) or 1)
    return Checkpoint(model, tokenizer, base or source, tuple(labels), unserved_head)


def _labels_in_force(given: Sequence[str], id2label: dict[int, str]) -> Sequence[str]:
    own = [str(name) for _, name in sorted(id2label.items())]
    if given and len(given) != len(own):
        raise ExportError(f"--labels has {len(given)} names, and the model has {len(own) or 'no'} outputs")
    if not given and len(set(own)) < len(own):
        raise ExportError("the checkpoint gives two outputs the same label: name them with --labels")
    return given or own


def _load_pretrained(source: str, overrides: Overrides, labels_tokens: bool | None) -> tuple[Any, bool, str | None]:
    """The model, whether it has the head that is wanted, and the class of any other head."""
    config = _load_config(source)
    classes = list(config.architectures or ())
    if vars(config).pop("auto_map", None):
        overrides.refuse_custom(f"{source} has code of its own (auto_map in config.json)")
    if custom := [name for name in classes if not (hasattr(hf, name) or name == "MarkupLMForPretraining")]:
        overrides.refuse_custom(f"{source} was saved from the custom class {custom[0]}")
    if optional_file(source, "adapter_config.json"):
        overrides.refuse_custom(f"{source} has an adapter that is not merged into its weights (adapter_config.json)")
    own_head = next((head for head in _HEADS if classes and classes[0].endswith(head)), None)
    wanted = _FOR_TOKENS if labels_tokens or (labels_tokens is None and own_head == _FOR_TOKENS) else _FOR_SEQUENCES
    kind = _token_classifier_for(config) if wanted == _FOR_TOKENS else hf.AutoModelForSequenceClassification
    with loading(source):
        model, report = kind.from_pretrained(
            source, config=config, dtype=torch.float32, weights_only=True, output_loading_info=True
        )

    missing, encoder = set(report["missing_keys"]), f"{model.base_model_prefix}."
    head = {key for key in model.state_dict() if not key.startswith(encoder) or key.startswith(f"{encoder}pooler")}
    _refuse_keys(source, "lacks", missing if own_head == wanted == _FOR_TOKENS else missing - head)
    unused = {key for key in report["unexpected_keys"] if not _NOT_FOR_CLASSIFYING.match(key)}
    unused -= _pre_training_keys(config) if unused else set()
    if missing:  # half of a head is of no use
        unused |= {key for key in head - missing if key.startswith(f"{output_layer_name(model)}.")}
    if unserved_head := classes[0] if own_head not in (None, wanted) else None:
        unused -= _head_keys(getattr(hf, unserved_head), config) if hasattr(hf, unserved_head) else set()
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
    if (family := settings.get("model_type")) not in hf.CONFIG_MAPPING:
        raise ExportError(f"the model family {family!r} is not one of transformers' own, and no other code is run")
    with loading(source):
        config = hf.AutoConfig.from_pretrained(source, trust_remote_code=False)
    _check_is_encoder(config, settings)
    return config


def _check_is_encoder(config: Any, settings: dict[str, Any]) -> None:
    kind, name = type(config), f"the model family {config.model_type!r} is not supported"
    if getattr(config, "is_encoder_decoder", False):
        raise ExportError(f"{name}: it is an encoder-decoder, and igserve serves encoders")
    if settings.get("is_decoder") or (
        kind in hf.MODEL_FOR_CAUSAL_LM_MAPPING and kind not in hf.MODEL_FOR_MASKED_LM_MAPPING
    ):
        raise ExportError(f"{name}: it is a decoder, and igserve serves encoders")
    if kind not in hf.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING:
        raise ExportError(f"{name}: transformers has no sequence classifier for it")
    if (positions := settings.get("position_embedding_type") or "").startswith("relative_key"):
        raise ExportError(f"position_embedding_type={positions!r} is not supported, as transformers 5 ignores it")


def _pre_training_keys(config: Any) -> set[str]:
    """The weights of the family's own models for pre-training, outside their encoder."""
    mappings = hf.MODEL_FOR_MASKED_LM_MAPPING, hf.MODEL_FOR_PRETRAINING_MAPPING
    return {key for each in mappings if type(config) in each for key in _head_keys(each[type(config)], config)}


def _head_keys(kind: Any, config: Any) -> set[str]:
    with torch.device("meta"):
        model = kind(copy.deepcopy(config))
    return {key for key in model.state_dict() if not key.startswith(f"{model.base_model_prefix}.")}


def _token_classifier_for(config: Any) -> Any:
    if type(config) not in hf.MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING:
        raise ExportError(f"transformers has no token classifier for the model family {config.model_type!r}")
    return hf.AutoModelForTokenClassification


def _refuse_keys(source: str | Path, problem: str, keys: Collection[str]) -> None:
    if keys:
        raise ExportError(f"{source} {problem} {len(keys)} weights, such as {min(keys)}")

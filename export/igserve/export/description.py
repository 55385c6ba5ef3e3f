"""A checkpoint's manifest and tokenizer, read from the checkpoint itself and never from a family's defaults."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any

import msgspec

from igserve.export.checkpoint import Checkpoint
from igserve.export.encoders import Encoder
from igserve.export.errors import ExportError
from igserve.export.tokenizer import serving_json
from igserve.runtime.bundle.manifest import (
    Activation,
    InputFormat,
    Manifest,
    NodePolicy,
    PagePolicy,
    Side,
    SpanUnit,
    SpecialTokens,
    TaskName,
    XPathVocabulary,
)
from igserve.runtime.inputs.reader import Reader

_SHORTEST_WINDOW, _LONGEST_WINDOW = 8, 8192  # the latter for a model that names no limit


@dataclass(frozen=True)
class Policy:
    """Export's flags, or the `igserve` entry of config.json. The flags come first."""

    nodes: NodePolicy | None = None
    max_length: Annotated[int, msgspec.Meta(ge=_SHORTEST_WINDOW)] | None = None
    max_windows: Annotated[int, msgspec.Meta(ge=1)] | None = None
    truncation_side: Side | None = None
    task: TaskName | None = None
    threshold: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    span_unit: SpanUnit | None = None


def describe(checkpoint: Checkpoint, encoder: Encoder, policy: Policy) -> Manifest:
    config, tokenizer = checkpoint.model.config, checkpoint.tokenizer
    if len(tokenizer) > config.vocab_size:
        raise ExportError(f"the tokenizer has {len(tokenizer):,} tokens, and the model only {config.vocab_size:,}")
    positions = encoder.positions or _LONGEST_WINDOW
    max_length = policy.max_length or min(positions, tokenizer.model_max_length)
    if max_length > positions:
        raise ExportError(f"max_length is {max_length}, and the model has {positions} positions")
    pages, side = None, policy.truncation_side or tokenizer.truncation_side
    if config.model_type == "markuplm":
        if encoder.architecture.runs_in_transformers:
            raise ExportError(f"hidden_act={config.hidden_act!r} is not supported for pages; only 'gelu' is")
        if side == "left":
            raise ExportError(
                "truncation_side is left, and pages are read from their start: pass --truncation-side right"
            )
        pages = PagePolicy(policy.nodes or "all", policy.max_windows, _xpath_vocabulary(tokenizer))
    elif policy.nodes:
        raise ExportError(f"nodes is one of the settings for page models, and this is {config.model_type}")
    task, activation = _task(checkpoint, policy.task)
    if policy.threshold is not None and task != "multi_label":
        raise ExportError(f"a threshold is for multi-label models, and this one's task is {task}; --task changes that")
    if policy.span_unit and (task != "token_labels" or (policy.span_unit == "node" and not pages)):
        raise ExportError("a span unit is for models that label tokens, and only a page has nodes")
    return Manifest(
        family=config.model_type,
        labels=checkpoint.labels,
        activation=activation,
        task=task,
        threshold=Manifest.threshold if policy.threshold is None else policy.threshold,
        span_unit=policy.span_unit or ("node" if pages and checkpoint.labels_tokens else "word"),
        architecture=encoder.architecture,
        inputs=InputFormat(max_length, _special_tokens(tokenizer), pages, side, None if pages else policy.max_windows),
    )


def reader_of(checkpoint: Checkpoint, manifest: Manifest) -> Reader:
    return Reader(serving_json(checkpoint.tokenizer), manifest.inputs)


def policy_in_force(config: Any, flags: Policy) -> Policy:
    try:
        recorded = msgspec.convert(getattr(config, "igserve", {}), dict[str, Any])
        return msgspec.convert(recorded | {k: v for k, v in asdict(flags).items() if v is not None}, Policy)
    except msgspec.ValidationError as error:
        raise ExportError(f"a bad setting, in the flags or in config.json: {error}") from error


def _task(checkpoint: Checkpoint, chosen: TaskName | None) -> tuple[TaskName, Activation]:
    """Unless one is chosen, it is as transformers' text-classification pipeline takes it."""
    config = checkpoint.model.config
    if chosen and (chosen == "token_labels") != checkpoint.labels_tokens:
        whole = "each token" if checkpoint.labels_tokens else "a whole input"
        raise ExportError(f"the task cannot be {chosen}: this checkpoint's head labels {whole}")
    if checkpoint.labels_tokens:
        return "token_labels", "softmax"
    has_one_output, problem = config.num_labels == 1, config.problem_type
    if chosen == "single_label" and has_one_output:
        raise ExportError("a model with one output cannot choose among labels: its task is score or multi_label")
    if chosen == "multi_label" or (not chosen and problem == "multi_label_classification"):
        return "multi_label", "sigmoid"
    if chosen == "score" or (not chosen and (problem == "regression" or has_one_output)):
        return "score", "sigmoid" if has_one_output and problem != "regression" else "none"
    return "single_label", "softmax"


def _special_tokens(tokenizer: Any) -> SpecialTokens:
    backend = tokenizer.backend_tokenizer
    backend.no_padding()
    backend.no_truncation()
    probe = backend.encode("a", "b")
    specials = [token for token, side in zip(probe.ids, probe.sequence_ids, strict=True) if side is None]
    if len(specials) < 3 or tokenizer.pad_token_id is None:
        raise ExportError(
            "the tokenizer lacks the start, separator or padding token that these models read; "
            "if its class adds them, pass --tokenizer-from config"
        )
    return SpecialTokens(
        start=specials[0],
        between=tuple(specials[1:-1]),
        end=specials[-1],
        second_type=probe.type_ids[-1] if "token_type_ids" in tokenizer.model_input_names else 0,
        mask=tokenizer.mask_token_id,
        pad=tokenizer.pad_token_id,
    )


def _xpath_vocabulary(tokenizer: Any) -> XPathVocabulary:
    if not hasattr(tokenizer, "tags_dict"):
        raise ExportError(f"a MarkupLM model needs a MarkupLM tokenizer, and this is {type(tokenizer).__name__}")
    return XPathVocabulary(
        tags=dict(tokenizer.tags_dict),
        unknown_tag=tokenizer.unk_tag_id,
        pad_tag=tokenizer.pad_tag_id,
        max_subscript=tokenizer.max_width,
        pad_subscript=tokenizer.pad_width,
        max_depth=tokenizer.max_depth,
    )

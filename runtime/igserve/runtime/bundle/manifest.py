"""What a bundle says about itself. Every released bundle must go on opening, so a new field needs a default."""

from dataclasses import dataclass, field
from typing import Literal

FORMAT_VERSION = 3  # each format is a subset of the next

NodePolicy = Literal["all", "visible"]
Side = Literal["left", "right"]
Activation = Literal["softmax", "sigmoid", "none"]
TaskName = Literal["single_label", "multi_label", "score", "token_labels"]
SpanUnit = Literal["word", "node"]


@dataclass(frozen=True)
class Architecture:
    layers: int
    heads: int  # 0: it gives no attention weights
    hidden_size: int
    runs_in_transformers: bool = False  # or else in the packed encoder, which alone reads the last three
    ignores_padding: bool = True
    labels_tokens: bool = False  # it gives logits for each token, and not for each row
    intermediate_size: int = 0
    layer_norm_eps: float = 0
    head_activation: Literal["tanh", "relu"] | None = None  # None: the model has no sequence classifier


@dataclass(frozen=True)
class SpecialTokens:
    """A window is `start, first text, end`, or `start, first text, *between, second text, end`."""

    start: int
    between: tuple[int, ...]
    end: int
    second_type: int  # the token type from the second text on
    mask: int | None
    pad: int


@dataclass(frozen=True)
class XPathVocabulary:
    tags: dict[str, int]
    unknown_tag: int
    pad_tag: int
    max_subscript: int
    pad_subscript: int
    max_depth: int


@dataclass(frozen=True)
class PagePolicy:
    nodes: NodePolicy
    max_windows: int | None
    xpaths: XPathVocabulary


@dataclass(frozen=True)
class InputFormat:
    max_length: int  # tokens in a window, special ones included
    special: SpecialTokens
    pages: PagePolicy | None  # None: the model reads texts and pairs
    truncation_side: Side = "right"  # where a long text loses its tokens
    max_text_windows: int | None = None

    @property
    def max_windows(self) -> int | None:
        return self.pages.max_windows if self.pages else self.max_text_windows


@dataclass(frozen=True)
class SentenceSteps:
    """Of a sentence-transformers model, by the names in `models/sentence_head.py`."""

    poolings: tuple[str, ...]  # side by side
    after_pooling: tuple[str, ...]


@dataclass(frozen=True)
class Manifest:
    family: str
    labels: tuple[str, ...]
    activation: Activation  # from logits to probabilities
    architecture: Architecture
    inputs: InputFormat
    task: TaskName = "single_label"
    threshold: float = 0.5  # of a multi-label model
    span_unit: SpanUnit = "word"  # of token labels: what gets one tag, which is that of its first token
    sentence: SentenceSteps | None = None
    fusions: dict[str, int] = field(default_factory=dict)  # fused operators in the `encode` graph
    parity: dict[str, float] = field(default_factory=dict)  # the largest differences from transformers
    files: dict[str, str] = field(default_factory=dict)  # SHA-256 by name
    format_version: int = FORMAT_VERSION

"""Replies as plain, frozen values. Fields are those of explainer.proto, with None for unset, and enums as names."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar

_LABELS_LISTED = 8
_QUOTED_CHARACTERS = 60
_SMALLEST_CHANGE = 0.1  # in logits
_SMALLEST_NET_SHARE = 0.05  # of the scores' absolute sum; below it they nearly all cancel


class Viewable:
    """A notebook shows it as its report."""

    __slots__ = ()
    _repr_html_: ClassVar[Callable[["Viewable"], str]]  # the package sets it, as reports are built on results


@dataclass(frozen=True, slots=True)
class Origin:
    model: str
    bundle_hash: str
    device: str
    backend: str


@dataclass(frozen=True, slots=True)
class Coverage:
    tokens_read: int
    tokens_total: int
    nodes_read: int
    nodes_total: int
    windows_read: int
    windows_total: int
    hidden_tokens_read: int
    tokens_outside_elements: int = 0
    encoding: str = ""
    undecodable_characters: int = 0

    def summary(self) -> str:
        line = f"Read {self.tokens_read:,} of {self.tokens_total:,} tokens"
        if self.nodes_total:
            line += f", {self.nodes_read:,} of {self.nodes_total:,} nodes"
        if self.nodes_total or self.windows_total > 1:
            line += f", {self.windows_read:,} of {self.windows_total:,} windows"
        if self.hidden_tokens_read:
            line += f"; {self.hidden_tokens_read / self.tokens_read:.0%} of it is script, style or comment"
        if self.tokens_outside_elements:
            line += f"; {self.tokens_outside_elements:,} tokens lie outside every element, where no model reads"
        return line

    def decoding_note(self) -> str | None:
        """None unless the page's bytes were other than clean UTF-8."""
        if self.encoding in ("", "utf-8") and not self.undecodable_characters:
            return None
        count = self.undecodable_characters
        lost = f", and {count:,} character{'s' * (count > 1)} could not be decoded" if count else ""
        return f"read as {self.encoding}{lost}"


@dataclass(frozen=True, slots=True)
class Window:
    token_count: int
    node_start: int
    node_end: int
    logits: list[float]
    label: str | None = None
    probabilities: list[float] = field(default_factory=list)
    start: int | None = None
    end: int | None = None


@dataclass(frozen=True, slots=True)
class Token:
    index: int
    id: int
    text: str
    special: bool
    window: int
    node: int | None
    score: float | None
    normalized: float | None


@dataclass(frozen=True, slots=True)
class Word:
    index: int
    text: str
    part: int
    start: int
    end: int
    score: float | None
    normalized: float | None


@dataclass(frozen=True, slots=True)
class Node:
    index: int
    xpath: str
    text: str
    token_count: int
    start: int | None
    end: int | None
    score: float | None
    normalized: float | None
    structure_score: float | None
    text_score: float | None
    xpath_clipped: bool = False


@dataclass(frozen=True, slots=True)
class Element:
    parent: int | None
    tag: str
    subscript: int
    name: str
    start: int
    end: int
    node: int | None
    score: float | None


@dataclass(frozen=True, slots=True)
class Fragment:
    text: str
    element: int | None
    elements_before: int
    characters_read: int
    hidden: bool


@dataclass(frozen=True, slots=True)
class Markup:
    source: str
    elements: list[Element]
    fragments: list[Fragment]


@dataclass(frozen=True, slots=True)
class Span:
    label: str
    text: str
    start: int
    end: int
    probability: float
    node: int | None = None
    xpath: str | None = None
    side: int = 0

    def quoted(self) -> str:
        return f"“{self.text[:_QUOTED_CHARACTERS]}{'…' * (len(self.text) > _QUOTED_CHARACTERS)}”"

    def covers(self, word: Word) -> bool:
        part = self.side if self.node is None else self.node
        return word.part == part and word.start < self.end and self.start < word.end


@dataclass(frozen=True, slots=True)
class Prediction(Viewable):
    label: str | None
    labels: list[str]
    logits: list[float]
    probabilities: list[float]
    windows: list[Window]
    coverage: Coverage
    origin: Origin
    task: str = "single_label"
    activation: str = "softmax"
    chosen: list[str] = field(default_factory=list)
    threshold: float | None = None
    score: float | None = None
    spans: list[Span] = field(default_factory=list)

    def windows_note(self) -> str | None:
        """None unless they would give different labels."""
        counts = Counter(window.label or "no label" for window in self.windows)
        listed = ", ".join(f"{count:,} {label}" for label, count in counts.most_common(_LABELS_LISTED))
        return f"The windows differ: {listed}" if len(counts) > 1 and self.task != "score" else None

    def answer(self) -> str:
        """In words."""
        if self.task == "multi_label":
            return ", ".join(self.chosen) or f"No label over {100 * (self.threshold or 0):g}%"
        if self.task == "score":
            names = self.labels if self.score is None else ["Score"]
            return ", ".join(f"{name} {logit:.6g}" for name, logit in zip(names, self.logits, strict=True))
        if self.task == "token_labels":
            counts = Counter(span.label for span in self.spans).most_common()
            return ", ".join(f"{count:,} {label}" for label, count in counts) or "No spans"
        return str(self.label)


@dataclass(frozen=True, slots=True)
class Explanation(Viewable):
    prediction: Prediction
    target: str
    against: str | None
    baseline: str
    rule: str
    precision: str
    input_score: float
    baseline_score: float
    special_score: float
    tolerance: float | None
    error_estimate: float | None
    converged: bool | None
    delta: float
    evaluations: int
    passes: int
    tokens: list[Token]
    words: list[Word]
    nodes: list[Node]
    markup: Markup | None
    absolute_total: float = 0
    sentences: list[Word] = field(default_factory=list)
    span: int | None = None

    def explained_span(self) -> Span | None:
        return None if self.span is None else self.prediction.spans[self.span]

    def method_note(self) -> str:
        """How the scores were found, and how far to trust them as Integrated Gradients."""
        if self.rule == "secant":
            return "secant rule, with no error estimate"
        return "error unknown" if self.error_estimate is None else f"estimated error {self.error_estimate:.1%}"

    def subject(self) -> str:
        """What is explained, in words that follow "why"."""
        about = f"{span.quoted()} is " if (span := self.explained_span()) else ""
        if self.against or span:
            return f"{about}{self.target}{f' rather than {self.against}' if self.against else ''}"
        if self.prediction.task == "multi_label" and self.target not in self.prediction.chosen:
            return f"{self.target}, which was not chosen"
        return self.target if self.prediction.score is None else "this score"

    def cautions(self) -> list[str]:
        """Reasons to doubt the scores, in words."""
        cautions = []
        if self.converged is False:
            cautions.append(f"This answer did not converge to {self.tolerance:.2%}: allow more steps, or more time.")
        change = abs(self.input_score - self.baseline_score)
        is_logit = self.prediction.activation != "none"  # a regression may have any scale
        if change < max(_SMALLEST_CHANGE * is_logit, _SMALLEST_NET_SHARE * self.absolute_total):
            cautions.append(
                "The input and the baseline score almost the same, so these scores mean little. Try another baseline."
            )
        return cautions


@dataclass(frozen=True, slots=True)
class Progress:
    fraction_done: float
    seconds_left: float | None
    secant_seconds: float | None = None


@dataclass(frozen=True, slots=True)
class Update:
    progress: Progress
    explanation: Explanation | None


@dataclass(frozen=True, slots=True)
class Inspection(Viewable):
    tokens: list[Token]
    words: list[Word]
    nodes: list[Node]
    windows: list[Window]
    coverage: Coverage
    origin: Origin
    markup: Markup | None
    sentences: list[Word] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Model:
    name: str
    bundle_hash: str
    family: str
    reads: str
    labels: list[str]
    max_length: int
    nodes: str | None
    max_windows: int | None
    device: str
    backend: str
    precision: str
    layers: int
    heads: int
    hidden_size: int
    task: str | None = None


@dataclass(frozen=True, slots=True)
class Limits:
    request_bytes: int
    inputs_per_call: int
    text_characters: int
    page_bytes: int
    page_nodes: int
    page_depth: int
    page_windows: int
    xpath_characters: int
    steps: int
    vector_bytes: int
    attention_bytes: int = 0

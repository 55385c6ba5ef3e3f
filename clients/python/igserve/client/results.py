"""Replies as plain, frozen values. Fields are those of explainer.proto, with None for unset, and enums as names."""

from dataclasses import dataclass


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


@dataclass(frozen=True, slots=True)
class Window:
    token_count: int
    node_start: int
    node_end: int
    logits: list[float]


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


@dataclass(frozen=True, slots=True)
class Prediction:
    label: str
    labels: list[str]
    logits: list[float]
    probabilities: list[float]
    windows: list[Window]
    coverage: Coverage
    origin: Origin


@dataclass(frozen=True, slots=True)
class Explanation:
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


@dataclass(frozen=True, slots=True)
class Progress:
    fraction_done: float
    seconds_left: float | None


@dataclass(frozen=True, slots=True)
class Update:
    progress: Progress
    explanation: Explanation | None


@dataclass(frozen=True, slots=True)
class Inspection:
    tokens: list[Token]
    words: list[Word]
    nodes: list[Node]
    windows: list[Window]
    coverage: Coverage
    origin: Origin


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

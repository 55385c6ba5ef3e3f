from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Task(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    TASK_UNSPECIFIED: _ClassVar[Task]
    TASK_SINGLE_LABEL: _ClassVar[Task]
    TASK_MULTI_LABEL: _ClassVar[Task]
    TASK_SCORE: _ClassVar[Task]
    TASK_TOKEN_LABELS: _ClassVar[Task]

class Baseline(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    BASELINE_UNSPECIFIED: _ClassVar[Baseline]
    BASELINE_MASK: _ClassVar[Baseline]
    BASELINE_PAD: _ClassVar[Baseline]
    BASELINE_ZERO: _ClassVar[Baseline]

class Rule(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    RULE_UNSPECIFIED: _ClassVar[Rule]
    RULE_GAUSS_LEGENDRE: _ClassVar[Rule]
    RULE_RIEMANN_LEFT: _ClassVar[Rule]
    RULE_RIEMANN_RIGHT: _ClassVar[Rule]
    RULE_RIEMANN_MIDDLE: _ClassVar[Rule]
    RULE_RIEMANN_TRAPEZOID: _ClassVar[Rule]
    RULE_ADAPTIVE: _ClassVar[Rule]
    RULE_SECANT: _ClassVar[Rule]

class Precision(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    PRECISION_UNSPECIFIED: _ClassVar[Precision]
    PRECISION_FLOAT32: _ClassVar[Precision]
    PRECISION_BFLOAT16: _ClassVar[Precision]
    PRECISION_FLOAT16: _ClassVar[Precision]
    PRECISION_MIXED: _ClassVar[Precision]

class Hold(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    HOLD_UNSPECIFIED: _ClassVar[Hold]
    HOLD_TEXT: _ClassVar[Hold]
    HOLD_PAIR: _ClassVar[Hold]

class Level(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    LEVEL_UNSPECIFIED: _ClassVar[Level]
    LEVEL_TOKEN: _ClassVar[Level]
    LEVEL_WORD: _ClassVar[Level]
    LEVEL_NODE: _ClassVar[Level]
    LEVEL_INPUT: _ClassVar[Level]
    LEVEL_SENTENCE: _ClassVar[Level]

class Pooling(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    POOLING_UNSPECIFIED: _ClassVar[Pooling]
    POOLING_MEAN: _ClassVar[Pooling]
    POOLING_FIRST: _ClassVar[Pooling]
    POOLING_MODEL: _ClassVar[Pooling]
TASK_UNSPECIFIED: Task
TASK_SINGLE_LABEL: Task
TASK_MULTI_LABEL: Task
TASK_SCORE: Task
TASK_TOKEN_LABELS: Task
BASELINE_UNSPECIFIED: Baseline
BASELINE_MASK: Baseline
BASELINE_PAD: Baseline
BASELINE_ZERO: Baseline
RULE_UNSPECIFIED: Rule
RULE_GAUSS_LEGENDRE: Rule
RULE_RIEMANN_LEFT: Rule
RULE_RIEMANN_RIGHT: Rule
RULE_RIEMANN_MIDDLE: Rule
RULE_RIEMANN_TRAPEZOID: Rule
RULE_ADAPTIVE: Rule
RULE_SECANT: Rule
PRECISION_UNSPECIFIED: Precision
PRECISION_FLOAT32: Precision
PRECISION_BFLOAT16: Precision
PRECISION_FLOAT16: Precision
PRECISION_MIXED: Precision
HOLD_UNSPECIFIED: Hold
HOLD_TEXT: Hold
HOLD_PAIR: Hold
LEVEL_UNSPECIFIED: Level
LEVEL_TOKEN: Level
LEVEL_WORD: Level
LEVEL_NODE: Level
LEVEL_INPUT: Level
LEVEL_SENTENCE: Level
POOLING_UNSPECIFIED: Pooling
POOLING_MEAN: Pooling
POOLING_FIRST: Pooling
POOLING_MODEL: Pooling

class Input(_message.Message):
    __slots__ = ("text", "pair", "page")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    PAIR_FIELD_NUMBER: _ClassVar[int]
    PAGE_FIELD_NUMBER: _ClassVar[int]
    text: str
    pair: Pair
    page: Page
    def __init__(self, text: _Optional[str] = ..., pair: _Optional[_Union[Pair, _Mapping]] = ..., page: _Optional[_Union[Page, _Mapping]] = ...) -> None: ...

class Pair(_message.Message):
    __slots__ = ("first", "second")
    FIRST_FIELD_NUMBER: _ClassVar[int]
    SECOND_FIELD_NUMBER: _ClassVar[int]
    first: str
    second: str
    def __init__(self, first: _Optional[str] = ..., second: _Optional[str] = ...) -> None: ...

class Page(_message.Message):
    __slots__ = ("html", "data", "extracted", "charset")
    HTML_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    EXTRACTED_FIELD_NUMBER: _ClassVar[int]
    CHARSET_FIELD_NUMBER: _ClassVar[int]
    html: str
    data: bytes
    extracted: ExtractedNodes
    charset: str
    def __init__(self, html: _Optional[str] = ..., data: _Optional[bytes] = ..., extracted: _Optional[_Union[ExtractedNodes, _Mapping]] = ..., charset: _Optional[str] = ...) -> None: ...

class ExtractedNodes(_message.Message):
    __slots__ = ("texts", "xpaths")
    TEXTS_FIELD_NUMBER: _ClassVar[int]
    XPATHS_FIELD_NUMBER: _ClassVar[int]
    texts: _containers.RepeatedScalarFieldContainer[str]
    xpaths: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, texts: _Optional[_Iterable[str]] = ..., xpaths: _Optional[_Iterable[str]] = ...) -> None: ...

class ReadOptions(_message.Message):
    __slots__ = ("truncate", "max_windows", "markup")
    TRUNCATE_FIELD_NUMBER: _ClassVar[int]
    MAX_WINDOWS_FIELD_NUMBER: _ClassVar[int]
    MARKUP_FIELD_NUMBER: _ClassVar[int]
    truncate: bool
    max_windows: int
    markup: bool
    def __init__(self, truncate: bool = ..., max_windows: _Optional[int] = ..., markup: bool = ...) -> None: ...

class Coverage(_message.Message):
    __slots__ = ("tokens_read", "tokens_total", "nodes_read", "nodes_total", "windows_read", "windows_total", "hidden_tokens_read", "tokens_outside_elements", "encoding", "undecodable_characters")
    TOKENS_READ_FIELD_NUMBER: _ClassVar[int]
    TOKENS_TOTAL_FIELD_NUMBER: _ClassVar[int]
    NODES_READ_FIELD_NUMBER: _ClassVar[int]
    NODES_TOTAL_FIELD_NUMBER: _ClassVar[int]
    WINDOWS_READ_FIELD_NUMBER: _ClassVar[int]
    WINDOWS_TOTAL_FIELD_NUMBER: _ClassVar[int]
    HIDDEN_TOKENS_READ_FIELD_NUMBER: _ClassVar[int]
    TOKENS_OUTSIDE_ELEMENTS_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    UNDECODABLE_CHARACTERS_FIELD_NUMBER: _ClassVar[int]
    tokens_read: int
    tokens_total: int
    nodes_read: int
    nodes_total: int
    windows_read: int
    windows_total: int
    hidden_tokens_read: int
    tokens_outside_elements: int
    encoding: str
    undecodable_characters: int
    def __init__(self, tokens_read: _Optional[int] = ..., tokens_total: _Optional[int] = ..., nodes_read: _Optional[int] = ..., nodes_total: _Optional[int] = ..., windows_read: _Optional[int] = ..., windows_total: _Optional[int] = ..., hidden_tokens_read: _Optional[int] = ..., tokens_outside_elements: _Optional[int] = ..., encoding: _Optional[str] = ..., undecodable_characters: _Optional[int] = ...) -> None: ...

class Window(_message.Message):
    __slots__ = ("token_count", "node_start", "node_end", "logits", "label", "probabilities", "start", "end")
    TOKEN_COUNT_FIELD_NUMBER: _ClassVar[int]
    NODE_START_FIELD_NUMBER: _ClassVar[int]
    NODE_END_FIELD_NUMBER: _ClassVar[int]
    LOGITS_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    PROBABILITIES_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    token_count: int
    node_start: int
    node_end: int
    logits: _containers.RepeatedScalarFieldContainer[float]
    label: str
    probabilities: _containers.RepeatedScalarFieldContainer[float]
    start: int
    end: int
    def __init__(self, token_count: _Optional[int] = ..., node_start: _Optional[int] = ..., node_end: _Optional[int] = ..., logits: _Optional[_Iterable[float]] = ..., label: _Optional[str] = ..., probabilities: _Optional[_Iterable[float]] = ..., start: _Optional[int] = ..., end: _Optional[int] = ...) -> None: ...

class Token(_message.Message):
    __slots__ = ("index", "id", "text", "special", "window", "node", "score", "normalized")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    SPECIAL_FIELD_NUMBER: _ClassVar[int]
    WINDOW_FIELD_NUMBER: _ClassVar[int]
    NODE_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    NORMALIZED_FIELD_NUMBER: _ClassVar[int]
    index: int
    id: int
    text: str
    special: bool
    window: int
    node: int
    score: float
    normalized: float
    def __init__(self, index: _Optional[int] = ..., id: _Optional[int] = ..., text: _Optional[str] = ..., special: bool = ..., window: _Optional[int] = ..., node: _Optional[int] = ..., score: _Optional[float] = ..., normalized: _Optional[float] = ...) -> None: ...

class Word(_message.Message):
    __slots__ = ("index", "text", "part", "start", "end", "score", "normalized")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    PART_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    NORMALIZED_FIELD_NUMBER: _ClassVar[int]
    index: int
    text: str
    part: int
    start: int
    end: int
    score: float
    normalized: float
    def __init__(self, index: _Optional[int] = ..., text: _Optional[str] = ..., part: _Optional[int] = ..., start: _Optional[int] = ..., end: _Optional[int] = ..., score: _Optional[float] = ..., normalized: _Optional[float] = ...) -> None: ...

class Node(_message.Message):
    __slots__ = ("index", "xpath", "text", "token_count", "start", "end", "score", "normalized", "structure_score", "text_score", "xpath_clipped")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    XPATH_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    TOKEN_COUNT_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    NORMALIZED_FIELD_NUMBER: _ClassVar[int]
    STRUCTURE_SCORE_FIELD_NUMBER: _ClassVar[int]
    TEXT_SCORE_FIELD_NUMBER: _ClassVar[int]
    XPATH_CLIPPED_FIELD_NUMBER: _ClassVar[int]
    index: int
    xpath: str
    text: str
    token_count: int
    start: int
    end: int
    score: float
    normalized: float
    structure_score: float
    text_score: float
    xpath_clipped: bool
    def __init__(self, index: _Optional[int] = ..., xpath: _Optional[str] = ..., text: _Optional[str] = ..., token_count: _Optional[int] = ..., start: _Optional[int] = ..., end: _Optional[int] = ..., score: _Optional[float] = ..., normalized: _Optional[float] = ..., structure_score: _Optional[float] = ..., text_score: _Optional[float] = ..., xpath_clipped: bool = ...) -> None: ...

class Markup(_message.Message):
    __slots__ = ("source", "elements", "fragments")
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    ELEMENTS_FIELD_NUMBER: _ClassVar[int]
    FRAGMENTS_FIELD_NUMBER: _ClassVar[int]
    source: str
    elements: _containers.RepeatedCompositeFieldContainer[Element]
    fragments: _containers.RepeatedCompositeFieldContainer[Fragment]
    def __init__(self, source: _Optional[str] = ..., elements: _Optional[_Iterable[_Union[Element, _Mapping]]] = ..., fragments: _Optional[_Iterable[_Union[Fragment, _Mapping]]] = ...) -> None: ...

class Element(_message.Message):
    __slots__ = ("parent", "tag", "subscript", "name", "start", "end", "node", "score")
    PARENT_FIELD_NUMBER: _ClassVar[int]
    TAG_FIELD_NUMBER: _ClassVar[int]
    SUBSCRIPT_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    NODE_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    parent: int
    tag: str
    subscript: int
    name: str
    start: int
    end: int
    node: int
    score: float
    def __init__(self, parent: _Optional[int] = ..., tag: _Optional[str] = ..., subscript: _Optional[int] = ..., name: _Optional[str] = ..., start: _Optional[int] = ..., end: _Optional[int] = ..., node: _Optional[int] = ..., score: _Optional[float] = ...) -> None: ...

class Fragment(_message.Message):
    __slots__ = ("text", "element", "elements_before", "characters_read", "hidden")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    ELEMENT_FIELD_NUMBER: _ClassVar[int]
    ELEMENTS_BEFORE_FIELD_NUMBER: _ClassVar[int]
    CHARACTERS_READ_FIELD_NUMBER: _ClassVar[int]
    HIDDEN_FIELD_NUMBER: _ClassVar[int]
    text: str
    element: int
    elements_before: int
    characters_read: int
    hidden: bool
    def __init__(self, text: _Optional[str] = ..., element: _Optional[int] = ..., elements_before: _Optional[int] = ..., characters_read: _Optional[int] = ..., hidden: bool = ...) -> None: ...

class Origin(_message.Message):
    __slots__ = ("model", "bundle_hash", "device", "backend")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    BUNDLE_HASH_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    BACKEND_FIELD_NUMBER: _ClassVar[int]
    model: str
    bundle_hash: str
    device: str
    backend: str
    def __init__(self, model: _Optional[str] = ..., bundle_hash: _Optional[str] = ..., device: _Optional[str] = ..., backend: _Optional[str] = ...) -> None: ...

class TaskOptions(_message.Message):
    __slots__ = ("threshold", "candidates", "template")
    THRESHOLD_FIELD_NUMBER: _ClassVar[int]
    CANDIDATES_FIELD_NUMBER: _ClassVar[int]
    TEMPLATE_FIELD_NUMBER: _ClassVar[int]
    threshold: float
    candidates: _containers.RepeatedScalarFieldContainer[str]
    template: str
    def __init__(self, threshold: _Optional[float] = ..., candidates: _Optional[_Iterable[str]] = ..., template: _Optional[str] = ...) -> None: ...

class PredictRequest(_message.Message):
    __slots__ = ("model", "inputs", "read", "task")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    READ_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    model: str
    inputs: _containers.RepeatedCompositeFieldContainer[Input]
    read: ReadOptions
    task: TaskOptions
    def __init__(self, model: _Optional[str] = ..., inputs: _Optional[_Iterable[_Union[Input, _Mapping]]] = ..., read: _Optional[_Union[ReadOptions, _Mapping]] = ..., task: _Optional[_Union[TaskOptions, _Mapping]] = ...) -> None: ...

class PredictResponse(_message.Message):
    __slots__ = ("results",)
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    results: _containers.RepeatedCompositeFieldContainer[PredictResult]
    def __init__(self, results: _Optional[_Iterable[_Union[PredictResult, _Mapping]]] = ...) -> None: ...

class PredictResult(_message.Message):
    __slots__ = ("prediction", "error")
    PREDICTION_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    prediction: Prediction
    error: ItemError
    def __init__(self, prediction: _Optional[_Union[Prediction, _Mapping]] = ..., error: _Optional[_Union[ItemError, _Mapping]] = ...) -> None: ...

class ItemError(_message.Message):
    __slots__ = ("code", "message")
    CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    code: int
    message: str
    def __init__(self, code: _Optional[int] = ..., message: _Optional[str] = ...) -> None: ...

class Prediction(_message.Message):
    __slots__ = ("label", "labels", "logits", "probabilities", "windows", "coverage", "origin", "task", "activation", "chosen", "threshold", "score", "spans")
    LABEL_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    LOGITS_FIELD_NUMBER: _ClassVar[int]
    PROBABILITIES_FIELD_NUMBER: _ClassVar[int]
    WINDOWS_FIELD_NUMBER: _ClassVar[int]
    COVERAGE_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    ACTIVATION_FIELD_NUMBER: _ClassVar[int]
    CHOSEN_FIELD_NUMBER: _ClassVar[int]
    THRESHOLD_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    SPANS_FIELD_NUMBER: _ClassVar[int]
    label: str
    labels: _containers.RepeatedScalarFieldContainer[str]
    logits: _containers.RepeatedScalarFieldContainer[float]
    probabilities: _containers.RepeatedScalarFieldContainer[float]
    windows: _containers.RepeatedCompositeFieldContainer[Window]
    coverage: Coverage
    origin: Origin
    task: Task
    activation: str
    chosen: _containers.RepeatedScalarFieldContainer[str]
    threshold: float
    score: float
    spans: _containers.RepeatedCompositeFieldContainer[Span]
    def __init__(self, label: _Optional[str] = ..., labels: _Optional[_Iterable[str]] = ..., logits: _Optional[_Iterable[float]] = ..., probabilities: _Optional[_Iterable[float]] = ..., windows: _Optional[_Iterable[_Union[Window, _Mapping]]] = ..., coverage: _Optional[_Union[Coverage, _Mapping]] = ..., origin: _Optional[_Union[Origin, _Mapping]] = ..., task: _Optional[_Union[Task, str]] = ..., activation: _Optional[str] = ..., chosen: _Optional[_Iterable[str]] = ..., threshold: _Optional[float] = ..., score: _Optional[float] = ..., spans: _Optional[_Iterable[_Union[Span, _Mapping]]] = ...) -> None: ...

class Span(_message.Message):
    __slots__ = ("label", "text", "start", "end", "probability", "node", "xpath", "side")
    LABEL_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    NODE_FIELD_NUMBER: _ClassVar[int]
    XPATH_FIELD_NUMBER: _ClassVar[int]
    SIDE_FIELD_NUMBER: _ClassVar[int]
    label: str
    text: str
    start: int
    end: int
    probability: float
    node: int
    xpath: str
    side: int
    def __init__(self, label: _Optional[str] = ..., text: _Optional[str] = ..., start: _Optional[int] = ..., end: _Optional[int] = ..., probability: _Optional[float] = ..., node: _Optional[int] = ..., xpath: _Optional[str] = ..., side: _Optional[int] = ...) -> None: ...

class ExplainRequest(_message.Message):
    __slots__ = ("model", "input", "read", "target", "against", "baseline", "steps", "rule", "precision", "levels", "top_k", "tolerance", "max_steps", "task", "hold", "span")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    INPUT_FIELD_NUMBER: _ClassVar[int]
    READ_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    AGAINST_FIELD_NUMBER: _ClassVar[int]
    BASELINE_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    RULE_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    LEVELS_FIELD_NUMBER: _ClassVar[int]
    TOP_K_FIELD_NUMBER: _ClassVar[int]
    TOLERANCE_FIELD_NUMBER: _ClassVar[int]
    MAX_STEPS_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    HOLD_FIELD_NUMBER: _ClassVar[int]
    SPAN_FIELD_NUMBER: _ClassVar[int]
    model: str
    input: Input
    read: ReadOptions
    target: str
    against: str
    baseline: Baseline
    steps: int
    rule: Rule
    precision: Precision
    levels: _containers.RepeatedScalarFieldContainer[Level]
    top_k: int
    tolerance: float
    max_steps: int
    task: TaskOptions
    hold: Hold
    span: int
    def __init__(self, model: _Optional[str] = ..., input: _Optional[_Union[Input, _Mapping]] = ..., read: _Optional[_Union[ReadOptions, _Mapping]] = ..., target: _Optional[str] = ..., against: _Optional[str] = ..., baseline: _Optional[_Union[Baseline, str]] = ..., steps: _Optional[int] = ..., rule: _Optional[_Union[Rule, str]] = ..., precision: _Optional[_Union[Precision, str]] = ..., levels: _Optional[_Iterable[_Union[Level, str]]] = ..., top_k: _Optional[int] = ..., tolerance: _Optional[float] = ..., max_steps: _Optional[int] = ..., task: _Optional[_Union[TaskOptions, _Mapping]] = ..., hold: _Optional[_Union[Hold, str]] = ..., span: _Optional[int] = ...) -> None: ...

class ExplainResponse(_message.Message):
    __slots__ = ("prediction", "target", "against", "baseline", "rule", "precision", "input_score", "baseline_score", "special_score", "delta", "evaluations", "passes", "tokens", "words", "nodes", "tolerance", "error_estimate", "converged", "markup", "absolute_total", "sentences", "span")
    PREDICTION_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    AGAINST_FIELD_NUMBER: _ClassVar[int]
    BASELINE_FIELD_NUMBER: _ClassVar[int]
    RULE_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    INPUT_SCORE_FIELD_NUMBER: _ClassVar[int]
    BASELINE_SCORE_FIELD_NUMBER: _ClassVar[int]
    SPECIAL_SCORE_FIELD_NUMBER: _ClassVar[int]
    DELTA_FIELD_NUMBER: _ClassVar[int]
    EVALUATIONS_FIELD_NUMBER: _ClassVar[int]
    PASSES_FIELD_NUMBER: _ClassVar[int]
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    WORDS_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    TOLERANCE_FIELD_NUMBER: _ClassVar[int]
    ERROR_ESTIMATE_FIELD_NUMBER: _ClassVar[int]
    CONVERGED_FIELD_NUMBER: _ClassVar[int]
    MARKUP_FIELD_NUMBER: _ClassVar[int]
    ABSOLUTE_TOTAL_FIELD_NUMBER: _ClassVar[int]
    SENTENCES_FIELD_NUMBER: _ClassVar[int]
    SPAN_FIELD_NUMBER: _ClassVar[int]
    prediction: Prediction
    target: str
    against: str
    baseline: Baseline
    rule: Rule
    precision: Precision
    input_score: float
    baseline_score: float
    special_score: float
    delta: float
    evaluations: int
    passes: int
    tokens: _containers.RepeatedCompositeFieldContainer[Token]
    words: _containers.RepeatedCompositeFieldContainer[Word]
    nodes: _containers.RepeatedCompositeFieldContainer[Node]
    tolerance: float
    error_estimate: float
    converged: bool
    markup: Markup
    absolute_total: float
    sentences: _containers.RepeatedCompositeFieldContainer[Word]
    span: int
    def __init__(self, prediction: _Optional[_Union[Prediction, _Mapping]] = ..., target: _Optional[str] = ..., against: _Optional[str] = ..., baseline: _Optional[_Union[Baseline, str]] = ..., rule: _Optional[_Union[Rule, str]] = ..., precision: _Optional[_Union[Precision, str]] = ..., input_score: _Optional[float] = ..., baseline_score: _Optional[float] = ..., special_score: _Optional[float] = ..., delta: _Optional[float] = ..., evaluations: _Optional[int] = ..., passes: _Optional[int] = ..., tokens: _Optional[_Iterable[_Union[Token, _Mapping]]] = ..., words: _Optional[_Iterable[_Union[Word, _Mapping]]] = ..., nodes: _Optional[_Iterable[_Union[Node, _Mapping]]] = ..., tolerance: _Optional[float] = ..., error_estimate: _Optional[float] = ..., converged: bool = ..., markup: _Optional[_Union[Markup, _Mapping]] = ..., absolute_total: _Optional[float] = ..., sentences: _Optional[_Iterable[_Union[Word, _Mapping]]] = ..., span: _Optional[int] = ...) -> None: ...

class ExplainManyRequest(_message.Message):
    __slots__ = ("request", "inputs")
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    request: ExplainRequest
    inputs: _containers.RepeatedCompositeFieldContainer[Input]
    def __init__(self, request: _Optional[_Union[ExplainRequest, _Mapping]] = ..., inputs: _Optional[_Iterable[_Union[Input, _Mapping]]] = ...) -> None: ...

class ExplainManyResponse(_message.Message):
    __slots__ = ("index", "explanation", "error")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    EXPLANATION_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    index: int
    explanation: ExplainResponse
    error: ItemError
    def __init__(self, index: _Optional[int] = ..., explanation: _Optional[_Union[ExplainResponse, _Mapping]] = ..., error: _Optional[_Union[ItemError, _Mapping]] = ...) -> None: ...

class ExplainStreamRequest(_message.Message):
    __slots__ = ("request",)
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    request: ExplainRequest
    def __init__(self, request: _Optional[_Union[ExplainRequest, _Mapping]] = ...) -> None: ...

class ExplainStreamResponse(_message.Message):
    __slots__ = ("progress", "explanation")
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    EXPLANATION_FIELD_NUMBER: _ClassVar[int]
    progress: Progress
    explanation: ExplainResponse
    def __init__(self, progress: _Optional[_Union[Progress, _Mapping]] = ..., explanation: _Optional[_Union[ExplainResponse, _Mapping]] = ...) -> None: ...

class Progress(_message.Message):
    __slots__ = ("fraction_done", "seconds_left", "secant_seconds")
    FRACTION_DONE_FIELD_NUMBER: _ClassVar[int]
    SECONDS_LEFT_FIELD_NUMBER: _ClassVar[int]
    SECANT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    fraction_done: float
    seconds_left: float
    secant_seconds: float
    def __init__(self, fraction_done: _Optional[float] = ..., seconds_left: _Optional[float] = ..., secant_seconds: _Optional[float] = ...) -> None: ...

class Tensor(_message.Message):
    __slots__ = ("shape", "dtype", "data")
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    shape: _containers.RepeatedScalarFieldContainer[int]
    dtype: str
    data: bytes
    def __init__(self, shape: _Optional[_Iterable[int]] = ..., dtype: _Optional[str] = ..., data: _Optional[bytes] = ...) -> None: ...

class AttendRequest(_message.Message):
    __slots__ = ("model", "input", "read", "layers", "heads", "average_heads", "level", "window")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    INPUT_FIELD_NUMBER: _ClassVar[int]
    READ_FIELD_NUMBER: _ClassVar[int]
    LAYERS_FIELD_NUMBER: _ClassVar[int]
    HEADS_FIELD_NUMBER: _ClassVar[int]
    AVERAGE_HEADS_FIELD_NUMBER: _ClassVar[int]
    LEVEL_FIELD_NUMBER: _ClassVar[int]
    WINDOW_FIELD_NUMBER: _ClassVar[int]
    model: str
    input: Input
    read: ReadOptions
    layers: _containers.RepeatedScalarFieldContainer[int]
    heads: _containers.RepeatedScalarFieldContainer[int]
    average_heads: bool
    level: Level
    window: int
    def __init__(self, model: _Optional[str] = ..., input: _Optional[_Union[Input, _Mapping]] = ..., read: _Optional[_Union[ReadOptions, _Mapping]] = ..., layers: _Optional[_Iterable[int]] = ..., heads: _Optional[_Iterable[int]] = ..., average_heads: bool = ..., level: _Optional[_Union[Level, str]] = ..., window: _Optional[int] = ...) -> None: ...

class Unit(_message.Message):
    __slots__ = ("text", "special", "xpath", "xpath_clipped")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    SPECIAL_FIELD_NUMBER: _ClassVar[int]
    XPATH_FIELD_NUMBER: _ClassVar[int]
    XPATH_CLIPPED_FIELD_NUMBER: _ClassVar[int]
    text: str
    special: bool
    xpath: str
    xpath_clipped: bool
    def __init__(self, text: _Optional[str] = ..., special: bool = ..., xpath: _Optional[str] = ..., xpath_clipped: bool = ...) -> None: ...

class AttendResponse(_message.Message):
    __slots__ = ("weights", "layers", "heads", "average_heads", "level", "units", "pair_start", "tokens", "unit_of_token", "window", "windows_total", "origin", "coverage")
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    LAYERS_FIELD_NUMBER: _ClassVar[int]
    HEADS_FIELD_NUMBER: _ClassVar[int]
    AVERAGE_HEADS_FIELD_NUMBER: _ClassVar[int]
    LEVEL_FIELD_NUMBER: _ClassVar[int]
    UNITS_FIELD_NUMBER: _ClassVar[int]
    PAIR_START_FIELD_NUMBER: _ClassVar[int]
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    UNIT_OF_TOKEN_FIELD_NUMBER: _ClassVar[int]
    WINDOW_FIELD_NUMBER: _ClassVar[int]
    WINDOWS_TOTAL_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    COVERAGE_FIELD_NUMBER: _ClassVar[int]
    weights: Tensor
    layers: _containers.RepeatedScalarFieldContainer[int]
    heads: _containers.RepeatedScalarFieldContainer[int]
    average_heads: bool
    level: Level
    units: _containers.RepeatedCompositeFieldContainer[Unit]
    pair_start: int
    tokens: _containers.RepeatedCompositeFieldContainer[Token]
    unit_of_token: _containers.RepeatedScalarFieldContainer[int]
    window: int
    windows_total: int
    origin: Origin
    coverage: Coverage
    def __init__(self, weights: _Optional[_Union[Tensor, _Mapping]] = ..., layers: _Optional[_Iterable[int]] = ..., heads: _Optional[_Iterable[int]] = ..., average_heads: bool = ..., level: _Optional[_Union[Level, str]] = ..., units: _Optional[_Iterable[_Union[Unit, _Mapping]]] = ..., pair_start: _Optional[int] = ..., tokens: _Optional[_Iterable[_Union[Token, _Mapping]]] = ..., unit_of_token: _Optional[_Iterable[int]] = ..., window: _Optional[int] = ..., windows_total: _Optional[int] = ..., origin: _Optional[_Union[Origin, _Mapping]] = ..., coverage: _Optional[_Union[Coverage, _Mapping]] = ...) -> None: ...

class EmbedRequest(_message.Message):
    __slots__ = ("model", "inputs", "read", "level", "layer", "pooling")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    READ_FIELD_NUMBER: _ClassVar[int]
    LEVEL_FIELD_NUMBER: _ClassVar[int]
    LAYER_FIELD_NUMBER: _ClassVar[int]
    POOLING_FIELD_NUMBER: _ClassVar[int]
    model: str
    inputs: _containers.RepeatedCompositeFieldContainer[Input]
    read: ReadOptions
    level: Level
    layer: int
    pooling: Pooling
    def __init__(self, model: _Optional[str] = ..., inputs: _Optional[_Iterable[_Union[Input, _Mapping]]] = ..., read: _Optional[_Union[ReadOptions, _Mapping]] = ..., level: _Optional[_Union[Level, str]] = ..., layer: _Optional[int] = ..., pooling: _Optional[_Union[Pooling, str]] = ...) -> None: ...

class EmbedResponse(_message.Message):
    __slots__ = ("index", "error", "vectors", "level", "layer", "pooling", "tokens", "words", "nodes", "coverage", "origin", "sentences")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    VECTORS_FIELD_NUMBER: _ClassVar[int]
    LEVEL_FIELD_NUMBER: _ClassVar[int]
    LAYER_FIELD_NUMBER: _ClassVar[int]
    POOLING_FIELD_NUMBER: _ClassVar[int]
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    WORDS_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    COVERAGE_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    SENTENCES_FIELD_NUMBER: _ClassVar[int]
    index: int
    error: ItemError
    vectors: Tensor
    level: Level
    layer: int
    pooling: Pooling
    tokens: _containers.RepeatedCompositeFieldContainer[Token]
    words: _containers.RepeatedCompositeFieldContainer[Word]
    nodes: _containers.RepeatedCompositeFieldContainer[Node]
    coverage: Coverage
    origin: Origin
    sentences: _containers.RepeatedCompositeFieldContainer[Word]
    def __init__(self, index: _Optional[int] = ..., error: _Optional[_Union[ItemError, _Mapping]] = ..., vectors: _Optional[_Union[Tensor, _Mapping]] = ..., level: _Optional[_Union[Level, str]] = ..., layer: _Optional[int] = ..., pooling: _Optional[_Union[Pooling, str]] = ..., tokens: _Optional[_Iterable[_Union[Token, _Mapping]]] = ..., words: _Optional[_Iterable[_Union[Word, _Mapping]]] = ..., nodes: _Optional[_Iterable[_Union[Node, _Mapping]]] = ..., coverage: _Optional[_Union[Coverage, _Mapping]] = ..., origin: _Optional[_Union[Origin, _Mapping]] = ..., sentences: _Optional[_Iterable[_Union[Word, _Mapping]]] = ...) -> None: ...

class InspectRequest(_message.Message):
    __slots__ = ("model", "input", "read", "levels")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    INPUT_FIELD_NUMBER: _ClassVar[int]
    READ_FIELD_NUMBER: _ClassVar[int]
    LEVELS_FIELD_NUMBER: _ClassVar[int]
    model: str
    input: Input
    read: ReadOptions
    levels: _containers.RepeatedScalarFieldContainer[Level]
    def __init__(self, model: _Optional[str] = ..., input: _Optional[_Union[Input, _Mapping]] = ..., read: _Optional[_Union[ReadOptions, _Mapping]] = ..., levels: _Optional[_Iterable[_Union[Level, str]]] = ...) -> None: ...

class InspectResponse(_message.Message):
    __slots__ = ("tokens", "words", "nodes", "windows", "coverage", "origin", "markup", "sentences")
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    WORDS_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    WINDOWS_FIELD_NUMBER: _ClassVar[int]
    COVERAGE_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    MARKUP_FIELD_NUMBER: _ClassVar[int]
    SENTENCES_FIELD_NUMBER: _ClassVar[int]
    tokens: _containers.RepeatedCompositeFieldContainer[Token]
    words: _containers.RepeatedCompositeFieldContainer[Word]
    nodes: _containers.RepeatedCompositeFieldContainer[Node]
    windows: _containers.RepeatedCompositeFieldContainer[Window]
    coverage: Coverage
    origin: Origin
    markup: Markup
    sentences: _containers.RepeatedCompositeFieldContainer[Word]
    def __init__(self, tokens: _Optional[_Iterable[_Union[Token, _Mapping]]] = ..., words: _Optional[_Iterable[_Union[Word, _Mapping]]] = ..., nodes: _Optional[_Iterable[_Union[Node, _Mapping]]] = ..., windows: _Optional[_Iterable[_Union[Window, _Mapping]]] = ..., coverage: _Optional[_Union[Coverage, _Mapping]] = ..., origin: _Optional[_Union[Origin, _Mapping]] = ..., markup: _Optional[_Union[Markup, _Mapping]] = ..., sentences: _Optional[_Iterable[_Union[Word, _Mapping]]] = ...) -> None: ...

class ListModelsRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListModelsResponse(_message.Message):
    __slots__ = ("models", "limits")
    MODELS_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    models: _containers.RepeatedCompositeFieldContainer[Model]
    limits: Limits
    def __init__(self, models: _Optional[_Iterable[_Union[Model, _Mapping]]] = ..., limits: _Optional[_Union[Limits, _Mapping]] = ...) -> None: ...

class Limits(_message.Message):
    __slots__ = ("request_bytes", "inputs_per_call", "text_characters", "page_bytes", "page_nodes", "page_depth", "page_windows", "xpath_characters", "steps", "vector_bytes", "attention_bytes")
    REQUEST_BYTES_FIELD_NUMBER: _ClassVar[int]
    INPUTS_PER_CALL_FIELD_NUMBER: _ClassVar[int]
    TEXT_CHARACTERS_FIELD_NUMBER: _ClassVar[int]
    PAGE_BYTES_FIELD_NUMBER: _ClassVar[int]
    PAGE_NODES_FIELD_NUMBER: _ClassVar[int]
    PAGE_DEPTH_FIELD_NUMBER: _ClassVar[int]
    PAGE_WINDOWS_FIELD_NUMBER: _ClassVar[int]
    XPATH_CHARACTERS_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    VECTOR_BYTES_FIELD_NUMBER: _ClassVar[int]
    ATTENTION_BYTES_FIELD_NUMBER: _ClassVar[int]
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
    attention_bytes: int
    def __init__(self, request_bytes: _Optional[int] = ..., inputs_per_call: _Optional[int] = ..., text_characters: _Optional[int] = ..., page_bytes: _Optional[int] = ..., page_nodes: _Optional[int] = ..., page_depth: _Optional[int] = ..., page_windows: _Optional[int] = ..., xpath_characters: _Optional[int] = ..., steps: _Optional[int] = ..., vector_bytes: _Optional[int] = ..., attention_bytes: _Optional[int] = ...) -> None: ...

class Model(_message.Message):
    __slots__ = ("name", "bundle_hash", "family", "reads", "labels", "max_length", "nodes", "max_windows", "device", "backend", "precision", "layers", "heads", "hidden_size", "task")
    NAME_FIELD_NUMBER: _ClassVar[int]
    BUNDLE_HASH_FIELD_NUMBER: _ClassVar[int]
    FAMILY_FIELD_NUMBER: _ClassVar[int]
    READS_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    MAX_LENGTH_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    MAX_WINDOWS_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    BACKEND_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    LAYERS_FIELD_NUMBER: _ClassVar[int]
    HEADS_FIELD_NUMBER: _ClassVar[int]
    HIDDEN_SIZE_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    name: str
    bundle_hash: str
    family: str
    reads: str
    labels: _containers.RepeatedScalarFieldContainer[str]
    max_length: int
    nodes: str
    max_windows: int
    device: str
    backend: str
    precision: str
    layers: int
    heads: int
    hidden_size: int
    task: Task
    def __init__(self, name: _Optional[str] = ..., bundle_hash: _Optional[str] = ..., family: _Optional[str] = ..., reads: _Optional[str] = ..., labels: _Optional[_Iterable[str]] = ..., max_length: _Optional[int] = ..., nodes: _Optional[str] = ..., max_windows: _Optional[int] = ..., device: _Optional[str] = ..., backend: _Optional[str] = ..., precision: _Optional[str] = ..., layers: _Optional[int] = ..., heads: _Optional[int] = ..., hidden_size: _Optional[int] = ..., task: _Optional[_Union[Task, str]] = ...) -> None: ...

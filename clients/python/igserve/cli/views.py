"""Results, for a person at a terminal."""

from collections.abc import Sequence
from heapq import nlargest
from itertools import groupby

from rich.text import Text

from igserve.cli.terminal import as_json, excerpt, show, show_table, styled
from igserve.client import Attention, Comparison, Embedding, Explanation, Inspection, Limits, Model, Prediction, Word
from igserve.client.scores import Scored, ranked, tint

_TEXT_WIDTH = 56
_UNIT_WIDTH = 24
_SENTENCE_WIDTH = 88
_ROWS_SHOWN = 12
_PARTNERS_SHOWN = 3
_LABELS_SHOWN = 8
_MOST_COMPARED = 512


def show_prediction(prediction: Prediction, only_span: int | None = None) -> None:
    answer, rest = _answer_and_rest(prediction)
    show(styled(answer, "bold") + styled(f"  ({', '.join(rest)})" if rest else "", "not bold"))
    coverage = prediction.coverage
    if coverage.nodes_total or coverage.windows_total > 1 or coverage.tokens_read < coverage.tokens_total:
        show(coverage.summary())
    if note := prediction.windows_note():
        show(note)
    rows = [
        (str(index), s.label, f"{s.probability:.1%}", excerpt(s.text, _TEXT_WIDTH), s.xpath or f"{s.start}-{s.end}")
        for index, s in enumerate(prediction.spans)
        if only_span in (None, index)
    ]
    if rows:
        show_table(("span", "label", "probability", "text", "place"), rows)


def show_explanation(explanation: Explanation, top_k: int | None) -> None:
    e = explanation
    show_prediction(e.prediction, e.span)
    special = f", special tokens {e.special_score:+.3f}" if e.special_score else ""
    evaluations = f"{e.evaluations} evaluation{'s' * (e.evaluations != 1)} ({e.precision})"
    show(
        f"Why {e.subject()}: score {e.input_score:+.3f}, against {e.baseline_score:+.3f} at the {e.baseline} baseline",
        styled(f"{evaluations}, {e.method_note()}, delta {e.delta:+.3f}{special}", "dim"),
        *(styled(caution, "bold") for caution in e.cautions()),
    )
    count = top_k or _ROWS_SHOWN
    if e.nodes:
        rows = [
            (_score(node), f"{node.structure_score:+.4f}", excerpt(node.text, _TEXT_WIDTH), node.xpath)
            for node in ranked(e.nodes)[:count]
        ]
        _show_ranked(("score", "structure", "text", "xpath"), rows, len(e.nodes), "nodes")
    if e.words:
        if not e.prediction.coverage.nodes_total and len(e.prediction.windows) <= 1:
            show("", *_tinted(e.words))
        words = [(_score(word), excerpt(word.text, _TEXT_WIDTH)) for word in ranked(e.words)[:count]]
        _show_ranked(("score", "word"), words, len(e.words), "words")
    if e.sentences:
        sentences = [(_score(each), excerpt(each.text, _SENTENCE_WIDTH)) for each in ranked(e.sentences)[:count]]
        _show_ranked(("score", "sentence"), sentences, len(e.sentences), "sentences")
    if e.tokens:
        tokens = [
            (_score(token), str(token.index), token.text or "(part of the next)") for token in ranked(e.tokens)[:count]
        ]
        _show_ranked(("score", "position", "token"), tokens, len(e.tokens), "tokens")


def show_attention(attention: Attention) -> None:
    a = attention
    window = f" Window {a.window}, of 0 to {a.windows_total - 1}." if a.windows_total > 1 else ""
    show(f"The mean of layers {','.join(map(str, a.layers))} and heads {','.join(map(str, a.heads))}.{window}", "")
    _show_partners((a.level, "attends most to"), [unit.text for unit in a.units], a.weights.mean((0, 1)).tolist())


def show_similarities(result: Embedding | Comparison) -> None:
    count, size = result.vectors.shape
    shown = Comparison(result.vectors[:_MOST_COMPARED], result.texts[:_MOST_COMPARED])
    first = f" The first {_MOST_COMPARED} are compared." if count > _MOST_COMPARED else ""
    show(f"{count:,} x {size} numbers, which --json prints.{first}", "")
    similarities = shown.cosine().tolist()
    if count > _ROWS_SHOWN:
        others = [[-1 if i == own else value for i, value in enumerate(row)] for own, row in enumerate(similarities)]
        _show_partners(("", "is closest to (cosine)"), shown.texts, others)
        return
    rows = [
        [str(index), excerpt(text, _TEXT_WIDTH), *(f"{value:5.2f}" for value in similarities[index])]
        for index, text in enumerate(shown.texts)
    ]
    show_table(["", "cosine", *(f"{index:5}" for index in range(count))], rows)


def show_inspection(inspection: Inspection) -> None:
    show(inspection.coverage.summary(), "")
    windows = [
        (str(index), str(window.token_count), f"{window.node_start}-{window.node_end - 1}" if window.node_end else "")
        for index, window in enumerate(inspection.windows)
    ]
    show_table(("window", "tokens", "nodes" if inspection.coverage.nodes_total else ""), windows)
    if inspection.nodes:
        show("")
        nodes = [(str(n.index), str(n.token_count), excerpt(n.text, _TEXT_WIDTH), n.xpath) for n in inspection.nodes]
        show_table(("node", "tokens", "text", "xpath"), nodes)
    for units in inspection.sentences, inspection.words, inspection.tokens:
        if units:
            show("", "|".join(unit.text for unit in units))


def show_models(models: Sequence[Model], limits: Limits) -> None:
    def reads(model: Model) -> str:
        policy = f", {model.nodes} nodes, {model.max_windows or 'all'} windows" if model.nodes else ""
        return f"{model.reads}, {model.max_length} tokens{policy}"

    rows = [
        (
            m.name,
            m.family,
            reads(m),
            m.device,
            m.backend,
            m.precision,
            m.bundle_hash[:12],
            m.task or "",
            ", ".join(m.labels) or "none",
        )
        for m in models
    ]
    show_table(("name", "family", "reads", "device", "backend", "precision", "bundle", "task", "labels"), rows)
    show("", styled("Limits: " + ", ".join(f"{name} {value:,}" for name, value in as_json(limits).items()), "dim"))


def left_out(unlabelled: int, failed: int) -> str:
    """The end of a line that counts labelled inputs."""
    counts = {"unlabelled": unlabelled, "failed": failed}
    return "".join(f"; {count:,} {kind} left out" for kind, count in counts.items() if count)


def _answer_and_rest(p: Prediction) -> tuple[str, list[str]]:
    if p.task in ("score", "token_labels"):
        return p.answer(), [f"{p.activation} {probability:.1%}" for probability in p.probabilities]
    rows = sorted(zip(p.logits, p.labels, p.probabilities, strict=True), key=lambda row: -row[0])
    count = len(p.chosen) if p.task == "multi_label" else 1
    shown = [f"{label} {probability:.1%}" for _, label, probability in rows[: max(count, _LABELS_SHOWN)]]
    shown += [f"{len(rows) - len(shown):,} more in --json"] * (len(rows) > len(shown))
    return ", ".join(shown[:count]) or p.answer(), shown[count:]


def _show_partners(header: tuple[str, str], texts: list[str], matrix: list[list[float]]) -> None:
    """Each unit, with those that have the largest values in its row."""
    names = [f"{index} {excerpt(text, _UNIT_WIDTH)}" for index, text in enumerate(texts)]
    rows = []
    for name, row in zip(names, matrix, strict=True):
        partners = nlargest(_PARTNERS_SHOWN, range(len(row)), key=row.__getitem__)
        rows.append([name, *(f"{names[partner]} ({row[partner]:.2f})" for partner in partners)])
    show_table([*header, *[""] * (len(rows[0]) - 2)], rows)


def _show_ranked(header: Sequence[str], rows: Sequence[Sequence[str | Text]], total: int, name: str) -> None:
    show("")
    show_table(header, rows)
    if len(rows) < total:
        show(styled(f"The strongest {len(rows)} of {total:,} {name}; --top-k shows more.", "dim"))


def _score(unit: Scored) -> Text:
    red, green, blue = tint(1 if (unit.score or 0) >= 0 else -1)
    return styled(f"{unit.score:+.4f}", f"rgb({red},{green},{blue})")


def _tinted(words: Sequence[Word]) -> list[Text]:
    """A line for each text. Both colours are set, so it reads on dark and light terminals alike."""
    strongest = max(abs(word.score or 0) for word in words) or 1
    lines = []
    for _, part in groupby(words, key=lambda word: word.part):
        line, end = Text(), None
        for word in part:
            red, green, blue = tint((word.score or 0) / strongest)
            line.append(" " if end is not None and word.start > end else "")
            line.append(styled(word.text, f"rgb(0,0,0) on rgb({red},{green},{blue})"))
            end = word.end
        lines.append(line)
    return lines

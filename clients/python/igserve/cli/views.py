"""Results, for a person at a terminal."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TypeVar

from rich.text import Text

from igserve.cli.terminal import excerpt, show, show_table, styled
from igserve.client import Coverage, Explanation, Inspection, Model, Node, Prediction, Token, Word

Unit = TypeVar("Unit", Token, Word, Node)

_FOR, _AGAINST = (60, 140, 230), (240, 140, 30)  # blue and orange, which colour-blind readers can tell apart
_TEXT_WIDTH = 56
_ROWS_SHOWN = 12
_SMALLEST_CHANGE = 0.1  # in logits
_SMALLEST_NET_SHARE = 0.05  # of the scores' absolute sum; below it they nearly all cancel


def show_prediction(prediction: Prediction) -> None:
    if prediction.probabilities:
        figures = [f"{probability:.1%}" for probability in prediction.probabilities]
    else:
        figures = [f"{logit:.4f}" for logit in prediction.logits]
    ranked = sorted(zip(prediction.logits, prediction.labels, figures, strict=True), key=lambda row: -row[0])
    best, *rest = (f"{label} {figure}" for _, label, figure in ranked)
    show(styled(best, "bold") + styled(f"  ({', '.join(rest)})" if rest else "", "not bold"))
    if prediction.coverage.nodes_total or prediction.coverage.tokens_read < prediction.coverage.tokens_total:
        show(_coverage(prediction.coverage))


def show_explanation(explanation: Explanation, top_k: int | None) -> None:
    e = explanation
    show_prediction(e.prediction)
    subject = f"{e.target} rather than {e.against}" if e.against else e.target
    special = f", special tokens {e.special_score:+.3f}" if e.special_score else ""
    estimate = "error unknown" if e.error_estimate is None else f"estimated error {e.error_estimate:.1%}"
    show(
        f"Why {subject}: score {e.input_score:+.3f}, against {e.baseline_score:+.3f} at the {e.baseline} baseline",
        styled(f"{e.evaluations} evaluations ({e.precision}), {estimate}, delta {e.delta:+.3f}{special}", "dim"),
        *(styled(caution, "bold") for caution in _cautions(e)),
    )
    count = top_k or _ROWS_SHOWN
    if e.nodes:
        rows = [
            (_score(node), f"{node.structure_score:+.4f}", excerpt(node.text, _TEXT_WIDTH), node.xpath)
            for node in _ranked(e.nodes, count)
        ]
        _show_ranked(("score", "structure", "text", "xpath"), rows, len(e.nodes), "nodes")
    if e.words:
        if not e.prediction.coverage.nodes_total:
            show("", *_tinted(e.words))
        words = [(_score(word), excerpt(word.text, _TEXT_WIDTH)) for word in _ranked(e.words, count)]
        _show_ranked(("score", "word"), words, len(e.words), "words")
    if e.tokens:
        tokens = [(_score(token), str(token.index), token.text) for token in _ranked(e.tokens, count)]
        _show_ranked(("score", "position", "token"), tokens, len(e.tokens), "tokens")


def show_inspection(inspection: Inspection) -> None:
    show(_coverage(inspection.coverage), "")
    windows = [
        (str(index), str(window.token_count), f"{window.node_start}-{window.node_end - 1}" if window.node_end else "")
        for index, window in enumerate(inspection.windows)
    ]
    show_table(("window", "tokens", "nodes" if inspection.coverage.nodes_total else ""), windows)
    if inspection.nodes:
        show("")
        nodes = [(str(n.index), str(n.token_count), excerpt(n.text, _TEXT_WIDTH), n.xpath) for n in inspection.nodes]
        show_table(("node", "tokens", "text", "xpath"), nodes)
    for units in inspection.words, inspection.tokens:
        if units:
            show("", "|".join(unit.text for unit in units))


def show_models(models: Sequence[Model]) -> None:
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
            ", ".join(m.labels) or "none",
        )
        for m in models
    ]
    show_table(("name", "family", "reads", "device", "backend", "precision", "bundle", "labels"), rows)


def _cautions(e: Explanation) -> Iterator[str]:
    if e.converged is False:
        yield f"This answer did not converge to {e.tolerance:.2%}: allow more --max-steps, or a longer --timeout."
    pulls = sum(abs(unit.score or 0) for unit in e.nodes or e.words or e.tokens)
    if abs(e.input_score - e.baseline_score) < max(_SMALLEST_CHANGE, _SMALLEST_NET_SHARE * pulls):
        yield "The input and the baseline score almost the same, so these scores mean little. Try another --baseline."


def _coverage(coverage: Coverage) -> str:
    c = coverage
    line = f"Read {c.tokens_read:,} of {c.tokens_total:,} tokens"
    if c.nodes_total:
        line += f", {c.nodes_read:,} of {c.nodes_total:,} nodes, {c.windows_read:,} of {c.windows_total:,} windows"
    if c.hidden_tokens_read:
        line += f"; {c.hidden_tokens_read / c.tokens_read:.0%} of it is script, style or comment"
    return line


def _ranked(units: Sequence[Unit], count: int) -> list[Unit]:
    return sorted(units, key=lambda unit: -abs(unit.score or 0))[:count]


def _show_ranked(header: Sequence[str], rows: Sequence[Sequence[str | Text]], total: int, name: str) -> None:
    show("")
    show_table(header, rows)
    if len(rows) < total:
        show(styled(f"The strongest {len(rows)} of {total:,} {name}; --top-k shows more.", "dim"))


def _score(unit: Unit) -> Text:
    red, green, blue = _FOR if (unit.score or 0) >= 0 else _AGAINST
    return styled(f"{unit.score:+.4f}", f"rgb({red},{green},{blue})")


def _tinted(words: Sequence[Word]) -> list[Text]:
    """A line for each text. Both colours are set, so it reads on dark and light terminals alike."""
    strongest = max(abs(word.score or 0) for word in words) or 1
    lines = []
    for _, part in groupby(words, key=lambda word: word.part):
        line, end = Text(), None
        for word in part:
            strength = (word.score or 0) / strongest
            red, green, blue = (round(255 - abs(strength) * (255 - c)) for c in (_FOR if strength >= 0 else _AGAINST))
            line.append(" " if end is not None and word.start > end else "")
            line.append(styled(word.text, f"rgb(0,0,0) on rgb({red},{green},{blue})"))
            end = word.end
        lines.append(line)
    return lines

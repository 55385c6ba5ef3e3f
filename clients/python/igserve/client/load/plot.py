"""Latency against throughput, as an SVG file."""

import math
from collections.abc import Mapping

from igserve.client.load.summary import Summary

_LEFT, _RIGHT, _TOP, _BOTTOM = 70, 680, 50, 370
_LINES = {"p50": ("#1660b8", "none"), "p95": ("#d97706", "7 3"), "p99": ("#14181d", "2 3")}


def plot(stages: Mapping[str, Summary]) -> str:
    """Takes each stage by its name. Both axes start at 0."""
    shown = {name: summary for name, summary in stages.items() if summary.p99_ms is not None}
    x_ticks = _ticks(max((summary.throughput for summary in shown.values()), default=1))
    y_ticks = _ticks(max((summary.p99_ms or 0 for summary in shown.values()), default=1))

    def x(throughput: float) -> int:
        return round(_LEFT + (_RIGHT - _LEFT) * throughput / x_ticks[-1])

    def y(milliseconds: float) -> int:
        return round(_BOTTOM + (_TOP - _BOTTOM) * milliseconds / y_ticks[-1])

    shapes = [
        _text(_LEFT, 24, "Latency, ms", "middle"),
        _text(_RIGHT, _BOTTOM + 40, "Successful calls a second", "end"),
    ]
    shapes += [_text(x(tick), _BOTTOM + 18, f"{tick:,g}", "middle") for tick in x_ticks]
    for tick in y_ticks:
        shapes += [
            f'<path d="M{_LEFT} {y(tick)}H{_RIGHT}" stroke="#d7dbe0"/>',
            _text(_LEFT - 8, y(tick) + 4, f"{tick:,g}", "end"),
        ]
    for place, (name, (colour, dashes)) in enumerate(_LINES.items()):
        points = [(x(summary.throughput), y(getattr(summary, f"{name}_ms"))) for summary in shown.values()]
        path, key = "L".join(f"{across} {down}" for across, down in points), _RIGHT - 230 + 80 * place
        style = f'fill="none" stroke="{colour}" stroke-width="2" stroke-dasharray="{dashes}"'
        shapes += [f'<path d="M{key} 20h30M{path or "0 0"}" {style}/>', _text(key + 35, 24, name, "start")]
        shapes += [f'<circle cx="{across}" cy="{down}" r="3" fill="{colour}"/>' for across, down in points]
    shapes += [_text(x(s.throughput) - 6, y(s.p99_ms or 0) - 6, name, "end") for name, s in shown.items()]
    return (
        '<svg xmlns="http://www.w3.org/2000/svg" width="720" height="420" font-family="sans-serif" font-size="13">\n'
        '<rect width="720" height="420" fill="#fff"/>\n' + "\n".join(shapes) + "\n</svg>\n"
    )


def _ticks(largest: float) -> list[float]:
    unit = 10.0 ** math.floor(math.log10(largest / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor * 6 >= largest)
    return [step * index for index in range(math.ceil(largest / step) + 1)]


def _text(x: int, y: int, text: str, anchor: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{text}</text>'

"""The file around the views. Users' text is escaped by the templates, and the file's policy lets nothing be fetched."""

import base64
import hashlib
import html
import os
from functools import cache
from importlib.resources import files

import jinja2

from igserve.client import scores
from igserve.client.files import replacing
from igserve.client.matrices import Attention, Comparison, Embedding
from igserve.client.report import figures, outline
from igserve.client.results import Explanation, Inspection, Prediction, Viewable

_TEMPLATES = {
    Prediction: "prediction.html",
    Explanation: "explanation.html",
    Inspection: "inspection.html",
    Attention: "attention.html",
    Embedding: "similarity.html",
    Comparison: "similarity.html",
}


class Report:
    """A section for each result. A result is drawn as it is added, and not kept."""

    def __init__(self) -> None:
        self._sections: list[str] = []
        self.has_results = False  # and not only errors

    def add(self, result: Viewable | Exception, title: str | None = None) -> None:
        name = "error.html" if isinstance(result, Exception) else _TEMPLATES[type(result)]
        self.has_results |= not isinstance(result, Exception)
        self._sections.append(_environment().get_template(name).render(result=result, title=title))

    def html(self) -> str:
        script = "\n".join(map(_asset, ("page.js", "attention.js", "similarity.js")))
        script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
        template = _environment().get_template("document.html")
        return template.render(
            sections=self._sections, style=_asset("style.css"), script=script, script_hash=script_hash
        )

    def write(self, path: str | os.PathLike[str]) -> None:
        with replacing(path) as file:
            file.write(self.html())


def write_report(path: str | os.PathLike[str], *results: Viewable | Exception) -> None:
    _report_of(*results).write(path)


def inline(result: Viewable) -> str:
    """In a frame of its own, which keeps the report and the notebook away from each other."""
    style = "width:100%;height:620px;border:0;resize:vertical;background:#fff"
    return (
        f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(_report_of(result).html())}"></iframe>'
    )


def _report_of(*results: Viewable | Exception) -> Report:
    report = Report()
    for result in results:
        report.add(result)
    return report


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text("utf-8")


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(figures=figures, outline=outline, scores=scores)
    return environment

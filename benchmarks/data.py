"""The models and inputs that the benchmarks run on: real ones if their folders are given, and made-up ones if not."""

import argparse
import gzip
import json
import random
from dataclasses import dataclass
from pathlib import Path

import transformers as hf

from benchmarks.synthetic import BASE, WORDS, save_checkpoint
from igserve.client import Page, Pair
from igserve.export.exporter import export
from igserve.runtime.bundle.files import MANIFEST

DEBERTA, MODERNBERT = "cross-encoder/nli-deberta-v3-xsmall", "answerdotai/ModernBERT-base"
WITH_A_NEW_HEAD = MODERNBERT, "sentence-transformers/all-mpnet-base-v2", "albert/albert-base-v2"
_STAND_IN_FAMILIES = {"bert-nli": "bert", "markuplm-pages": "markuplm"}


@dataclass(frozen=True)
class Workbench:
    checkpoints: Path | None
    data: Path | None
    work: Path

    @staticmethod
    def add_arguments(parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--checkpoints", type=Path, help="holds bert-nli/ and markuplm-pages/ (default: random)")
        parser.add_argument("--data", type=Path, help="holds snli/*.jsonl.gz and pages/*/*/*.html.gz (default: random)")
        parser.add_argument("--work", type=Path, default=Path("bundles/benchmarks"), help="kept between runs")

    @classmethod
    def from_arguments(cls, arguments: argparse.Namespace) -> "Workbench":
        work = arguments.work / (arguments.checkpoints.resolve().name if arguments.checkpoints else "random")
        return cls(arguments.checkpoints, arguments.data, work)

    def checkpoint(self, name: str) -> str:
        """`name` is bert-nli, markuplm-pages, or a hub name."""
        if name in WITH_A_NEW_HEAD:
            return self._with_a_new_head(name)
        if name not in _STAND_IN_FAMILIES:
            return name
        if self.checkpoints:
            return str(self.checkpoints / name)
        folder = self.work / "checkpoints" / name
        return str(folder if folder.exists() else save_checkpoint(folder, _STAND_IN_FAMILIES[name], BASE))

    def _with_a_new_head(self, name: str) -> str:
        if not (folder := self.work / "checkpoints" / Path(name).name).exists():
            hf.set_seed(0)
            hf.AutoModelForSequenceClassification.from_pretrained(name, num_labels=3).save_pretrained(folder)
            hf.AutoTokenizer.from_pretrained(name).save_pretrained(folder)
        return str(folder)

    def bundle(self, name: str, suffix: str = "", **options: object) -> Path:
        """Exported once. `options` go to export, and `suffix` tells that bundle from the plain one."""
        folder = self.work / f"{Path(name).name}{suffix}"
        if not (folder / MANIFEST).exists():
            export(self.checkpoint(name), folder, **options)
        return folder

    def pairs(self, split: str, count: int, seed: int = 0) -> list[Pair]:
        draw = random.Random(seed)
        if self.data is None:
            return [random_pair(draw) for _ in range(count)]
        with gzip.open(self.data / "snli" / f"{split}.jsonl.gz") as lines:
            rows = [json.loads(line) for line in lines]
        draw.shuffle(rows)
        return [Pair(row["premise"], row["hypothesis"]) for row in rows[:count]]

    def pages(self, split: str, count: int, seed: int = 0) -> list[Page]:
        draw = random.Random(seed)
        if self.data is None:
            return [random_page(draw) for _ in range(count)]
        files = sorted((self.data / "pages" / split).glob("*/*.html.gz"))
        draw.shuffle(files)
        return [Page(gzip.decompress(file.read_bytes()).decode()) for file in files[:count]]


def random_pair(draw: random.Random) -> Pair:
    """Of 26 tokens on average, as in SNLI."""
    return Pair(random_sentence(draw, draw.randint(5, 25)), random_sentence(draw, draw.randint(4, 12)))


def random_page(draw: random.Random) -> Page:
    """Of about four windows."""
    return Page(
        "".join(f"<div><p>{random_sentence(draw, 15)}</p><a>{random_sentence(draw, 3)}</a></div>" for _ in range(100))
    )


def random_sentence(draw: random.Random, words: int) -> str:
    return " ".join(draw.choices(WORDS, k=words))

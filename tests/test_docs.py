"""The manual's links lead somewhere, and the README's headline follows from the measured times."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def numbers_in_row(file, start):
    row = next(line for line in (ROOT / file).read_text().splitlines() if line.startswith(f"| {start}"))
    return [float(re.match(r" *([\d.]+)", cell)[1]) for cell in row.split("|")[2:-1]]


def test_the_headline_sets_the_defaults_against_captum_at_its_best_on_pairs_and_on_pages():
    rows = "igserve's defaults", "Captum, float32", "Captum, bfloat16"
    ours, *theirs = (numbers_in_row("docs/performance.md", start)[::2] for start in rows)
    expected = [min(peers) / own for own, *peers in zip(ours, *theirs, strict=True)]
    assert numbers_in_row("README.md", "IG, the default") == pytest.approx(expected, rel=0.02)


def test_the_secant_rules_headline_is_that_of_one_caller():
    ours, theirs = (
        numbers_in_row("docs/performance.md", row)[::2] for row in ("The secant rule, one caller", "Captum under")
    )
    expected = [peer / own for own, peer in zip(ours, theirs, strict=True)]
    assert numbers_in_row("README.md", "The secant rule") == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{file.name}" for file in sorted(ROOT.glob("docs/*.md")))])
def test_links(page):
    for name, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text()):
        target = (ROOT / page).parent / name if name else ROOT / page
        assert target.exists(), name
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]

"""Page inputs against MarkupLMProcessor."""

import numpy as np
import pytest
import transformers as hf
from bs4 import ParserRejectedMarkup
from hypothesis import given, reject, settings
from hypothesis import strategies as st

from igserve.client import Page
from igserve.runtime.bundle.files import TOKENIZER, Bundle
from igserve.runtime.inputs import walker
from igserve.runtime.inputs.pages import decode
from igserve.runtime.inputs.reader import Reader
from igserve.runtime.inputs.window import ID_NAMES
from igserve.v1 import explainer_pb2 as pb
from tests.examples import HTML

PIECES = [
    *(form.format(tag) for tag in ("div", "P", "li", "br", "x-y", "script") for form in ("<{}>", "</{}>", "<{}/>")),
    *("<style>", "</style>", "<textarea>", "<title>", "</title>", '<a href="x>y">', "</a >", "<", ">", "</", "<img "),
    *("<!--c-->", "<!--", "-->", "<!DOCTYPE x y>", "<![CDATA[d]]>", "<![if z]>", "<?pi?>", "<!bogus>"),
    *("&amp;", "&amp;lt;", "&copy", "&nope;", "&notit;", "&#65;", "&#x80;", "&#1;", "&#0;", "&#xD800;", "&#", "&"),
    *("&#x110000;", "&#xFFFE;", "&#13;", "text", "é", " ", "\n", "\xa0", "\0", ";", "9"),
]


@pytest.mark.filterwarnings("ignore::bs4.UnusualUsageWarning")
@settings(max_examples=1500, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=30).map(lambda pieces: "<div>" + "".join(pieces)))
def test_the_walker_extracts_what_transformers_does(html):
    document = walker.parse(html, "all")
    try:
        expected = hf.MarkupLMFeatureExtractor()(html)
    except ParserRejectedMarkup:
        reject()
    assert document.fragments == expected["nodes"][0]
    assert [document.elements.xpath(owner) for owner in document.owners] == expected["xpaths"][0]


@pytest.mark.parametrize(
    "html",
    [HTML, "<div>a" * 70, "<ul>" + "<li>a</li>" * 1010, "outside<p>in</p><table><td>a<td>man</table>"],
    ids=["ordinary", "deeper than 50", "wider than 1000", "no implied elements"],
)
def test_ids_and_xpath_tensors_equal_the_processors(bundles, peers, html):
    bundle = Bundle.open(bundles["markuplm"])
    reader = Reader((bundle.folder / TOKENIZER).read_text("utf-8"), bundle.manifest.inputs)
    windows = reader.read(pb.Input(page=pb.Page(html=html)), pb.ReadOptions()).windows
    for window, expected in zip(windows, peers["markuplm"].windows(Page(html)), strict=True):
        for name, ids in zip(ID_NAMES, window.model_inputs(), strict=True):
            np.testing.assert_array_equal(ids, expected[name][0])


def test_utf_7_is_never_guessed():
    assert decode(pb.Page(data=b"<p>+2AA- +ZeVnLIqe-")).source == "<p>+2AA- +ZeVnLIqe-"


def test_markup_that_the_standard_parser_rejects_is_a_comment():
    assert walker.parse("<p>a<![word]>b</p>", "visible").fragments == ["a", "b"]


@pytest.mark.parametrize(
    ("charset", "text"),
    [
        ("gbk", "今天天气很好，我们一起去公园散步吧。"),
        ("shift_jis", "今日は天気がいいので、公園へ散歩に行きましょう。"),
        ("windows-1251", "Сегодня хорошая погода, пойдём гулять в парк."),
        ("windows-1252", "Schöne Grüße – „Café“ für 5 €"),
        ("utf-16", "Καλημέρα κόσμε"),
    ],
)
def test_saved_bytes_become_their_text(charset, text):
    html = f'<html><head><meta charset="{charset}"></head><body><p>{text}</p></body></html>'
    assert decode(pb.Page(data=html.encode(charset))).source == html

"""Pages as people save them, and pages that are hard to parse."""

import asyncio
import html.parser
import time
from contextlib import closing

import psutil
import pytest
from bs4 import BeautifulSoup

from igserve.client import IgserveError, Page
from igserve.runtime.bundle.files import TOKENIZER, Bundle
from igserve.runtime.inputs import walker
from igserve.runtime.inputs.pool import ReaderPool
from igserve.runtime.inputs.reader import Reader
from igserve.v1 import explainer_pb2 as pb
from tests.examples import FILES

SCRIPT = b"<script>" + b"var a = 1;" * 2000 + b"</script>"
RUSSIAN = "Сегодня хорошая погода, пойдём гулять в парк."


@pytest.fixture(scope="module")
def reader(bundles):
    return Reader(
        (bundles["markuplm"] / TOKENIZER).read_text("utf-8"), Bundle.open(bundles["markuplm"]).manifest.inputs
    )


@pytest.mark.parametrize(
    ("data", "charset", "text", "encoding", "undecodable"),
    [
        ((FILES / "utf8-one-stray-byte.html").read_bytes(), None, "Café crème, 5 €", "utf-8", 1),
        (b"\xef\xbb\xbf<p>Caf\xc3\xa9 \xef\xbf\xbd</p><p>\xa9", None, "Café \ufffd", "utf-8", 1),
        ((FILES / "late_meta.html").read_bytes(), None, "Größe", "cp1252", 0),
        ((FILES / "control_byte.html").read_bytes(), None, "Hello \b\v\x1b world", "utf-8", 0),
        (SCRIPT + f"<p>{RUSSIAN}".encode("cp1251"), None, RUSSIAN, "cp1251", 0),
        ("<p>“5 €”".encode("cp1252"), "iso-8859-1", "“5 €”", "cp1252", 0),
        ("<p>朱镕基".encode("gbk"), "gb2312", "朱镕基", "gbk", 0),
    ],
    ids=["stray byte", "with a BOM", "late meta", "control bytes", "script first", "latin-1", "gb2312"],
)
def test_bytes_are_read_as_a_browser_reads_them(client, data, charset, text, encoding, undecodable):
    inspection = client.inspect(Page(data, charset=charset), model="visible")
    assert inspection.nodes[0].text == text
    assert (inspection.coverage.encoding, inspection.coverage.undecodable_characters) == (encoding, undecodable)


@pytest.mark.parametrize("command", ["predict", "explain", "inspect", "attend", "embed"])
def test_commands_say_when_a_page_is_not_clean_utf_8(ask, command):
    complaints = [
        ask(command, "--model", "visible", "--html", FILES / name)[2]
        for name in ("utf8-one-stray-byte.html", "late_meta.html", "control_byte.html")
    ]
    assert "read as utf-8, and 1 character could not be decoded; if that is wrong, use --charset" in complaints[0]
    assert ("read as cp1252;" in complaints[1], complaints[2]) == (True, "")


@pytest.mark.parametrize(
    ("data", "cause"),
    [((FILES / "saved.mhtml").read_bytes(), "MHTML"), (b"%PDF-1.7\n<a>stream", "PDF")],
    ids=["mhtml", "pdf"],
)
def test_other_formats_are_refused_by_name(client, data, cause):
    with pytest.raises(IgserveError, match=cause):
        client.predict(Page(data), model="visible")


def test_text_outside_every_element_counts_as_unread(client, peers):
    data = (FILES / "no_html_tag.html").read_bytes()
    coverage = client.predict(Page(data), model="visible").coverage
    lost = "These boots are on sale today, add them to the cart.", "Price 50 dollars"
    count = sum(len(peers["markuplm"].tokenizer.backend_tokenizer.encode(t, add_special_tokens=False)) for t in lost)
    assert coverage.tokens_total - coverage.tokens_read == count
    assert f"{count} tokens lie outside every element" in coverage.summary()


@pytest.mark.parametrize(
    ("source", "count"),
    [("<table>" + ("<tr>" + "<td>a" * 9) * 1100 + "</table>", 9900), ("<select>" + "<option>a" * 12_000, 12_000)],
    ids=["table", "options"],
)
def test_omitted_end_tags_are_no_limit_and_replies_grow_linearly(client, source, count):
    nodes = client.inspect(Page(source), model="markuplm", levels=["node"]).nodes
    assert len({node.xpath for node in nodes}) == count
    assert sum(len(node.xpath) for node in nodes) < 600 * count
    assert (nodes[0].xpath_clipped, nodes[-1].xpath_clipped) == (False, True)


def test_a_clipped_path_counts_its_missing_steps_and_means_the_same_to_the_model(client):
    page = Page("<ul>" + "<li>a" * 600)
    nodes = client.inspect(page, model="markuplm").nodes
    assert [nodes[510].xpath, nodes[511].xpath] == ["/ul" + "/li" * 511, "/ul" + "/li" * 63 + "/…445…" + "/li" * 4]
    again = Page(nodes=[node.text for node in nodes], xpaths=[node.xpath for node in nodes])
    whole, rebuilt = client.predict([page, again], model="markuplm")
    assert rebuilt.logits == pytest.approx(whole.logits, abs=1e-5)


@pytest.mark.parametrize("unit", ["a <b ", "a </b ", "<!-- a > ", "a <? ", "a <!b ", "<![CDATA[ a > ", "<a b='>' "])
def test_tags_that_never_end_are_not_each_searched_to_the_pages_end(monkeypatch, unit):
    source, attempts = "<pre>a " + unit * 400, []
    expected = "".join(BeautifulSoup(source, "html.parser").pre.find_all(string=True)).strip()

    class Watched(str):
        """Counts the parser's own search for where to go on, which follows each failure."""

        def find(self, *arguments):
            attempts.append(arguments)
            return super().find(*arguments)

    monkeypatch.setattr(html.parser.HTMLParser, "feed", lambda self, data: setattr(self, "rawdata", Watched(data)))
    assert "".join(walker.parse(source, "all").fragments).split() == expected.split()
    assert sum(len(source) - start for mark, start in attempts if source.find(mark, start) < 0) < 20 * len(source)


def test_a_long_paragraph_is_never_one_encoding(reader, monkeypatch):
    tokenizer, sizes = reader.tokenizer, []

    class Watched:
        def __getattr__(self, name):
            def encode(texts, **options):
                sizes.append(len("".join(texts)))
                return getattr(tokenizer, name)(texts, **options)

            return encode

    monkeypatch.setattr(reader, "tokenizer", Watched())
    page = pb.Input(page=pb.Page(html="<p>" + "a dog runs " * 100_000))
    assert reader.read(page, pb.ReadOptions(max_windows=1)).coverage.tokens_total == 300_000
    assert max(sizes) < 300_000


def never_end(reader, item, started):
    started.touch()
    time.sleep(600)


def test_parsing_stops_with_its_call(reader, tmp_path):
    page = pb.Input(page=pb.Page(html="<p>a dog" + " " * 100_000))

    async def abandon_every_worker(pool):
        for number in range(min(4, psutil.cpu_count())):
            call = asyncio.create_task(pool.run("pages", never_end, page, started := tmp_path / str(number)))
            while not started.exists():
                await asyncio.sleep(0.01)
            call.cancel()
        return await pool.run("pages", Reader.read, page, pb.ReadOptions())

    others = set(psutil.Process().children())
    with closing(ReaderPool({"pages": reader})) as pool:
        assert asyncio.run(asyncio.wait_for(abandon_every_worker(pool), 60)).fragments == ["a dog"]
    workers = [child for child in set(psutil.Process().children()) - others if "tracker" not in str(child.cmdline())]
    assert not psutil.wait_procs(workers, timeout=30)[1]

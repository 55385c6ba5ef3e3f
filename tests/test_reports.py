"""Reports, in a real browser."""

import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from IPython.core.formatters import DisplayFormatter
from playwright.sync_api import expect, sync_playwright

from igserve.client import Comparison, Page, Pair, Text
from igserve.client.report import write_report
from tests.examples import HTML, PAGE, PAIR, TEXT

SHOP = Page("""<body><nav id="bar"><a>the cart</a><a>reply</a></nav>
<section class="reviews wide"><p>a dog <b>runs</b> on</p><p>the road</p></section></body>""")
ATTACK = "</script></main><img src=http://127.0.0.1:9/text onerror=window.ran=1>"
HOSTILE = f"""<html><head><meta http-equiv="refresh" content="0;url=http://127.0.0.1:9/refresh">
<base href="http://127.0.0.1:9/"><link rel="stylesheet" href="sheet.css"><title>{ATTACK}</title>
<style>@import "more.css"; * {{ display: none }}</style><script>window.ran = 1</script></head>
<body onload="window.ran = 1" background="b.png"><img src="i.png" onerror="window.ran = 1"><iframe src="frame"></iframe>
<a href="javascript:window.ran = 1" ping="ping">click</a><form action="form"><button>send</button></form>
<svg onload="window.ran = 1"><image href="s.png"/></svg><object data="o"></object><video poster="v.png"></video>
<p style="position:fixed;inset:0;background:url(p.png)" id='"><img src=id onerror=window.ran=1>'>
{ATTACK.replace("<", "&lt;")}</p><x"onclick="window.ran=1>odd</x"onclick="window.ran=1>
<ul><li><div><li></div></div></article></main><plaintext><table><b>end"""


@pytest.fixture(scope="module")
def browser():
    installed = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=installed)


@pytest.fixture
def open_file(browser, tmp_path):
    """Opens a file. The test fails if that asks for anything else, or if the browser complains."""
    page, events = browser.new_page(), []
    page.route(re.compile("^http"), lambda route: route.abort())
    page.on("request", lambda request: request.url == (tmp_path / "report.html").as_uri() or events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    page.on("pageerror", events.append)
    yield lambda: (page.goto((tmp_path / "report.html").as_uri()), page)[1]
    assert page.evaluate("window.ran") is None
    page.close()
    assert events == []


@pytest.fixture
def show(open_file, tmp_path):
    return lambda *results: (write_report(tmp_path / "report.html", *results), open_file())[1]


def colour(locator):
    return [int(n) for n in re.findall(r"\d+", locator.evaluate("e => getComputedStyle(e).backgroundColor"))]


def test_nodes_are_tinted_in_the_pages_own_tags_beside_their_ranks(client, show):
    explanation = client.explain(PAGE, model="visible", markup=True, baseline="zero", steps=9)
    page, nodes = show(explanation), sorted(explanation.nodes, key=lambda node: -abs(node.score))
    assert [row.locator("> *").all_text_contents() for row in page.locator("[data-node]").all()] == [
        [f"{n.score:+.3f}", f"{n.text_score:+.3f}", f"{n.structure_score:+.3f}", n.text + n.xpath] for n in nodes
    ]
    expect(page.locator("article p b")).to_have_text("€9")
    assert {node.score > 0 for node in nodes} == {True, False}
    element_of = {element.node: index for index, element in enumerate(explanation.markup.elements)}
    for node in nodes:
        red, _, blue = colour(page.locator(f"[data-element='{element_of[node.index]}']").first)
        assert (blue > red) == (node.score > 0)


def test_a_row_and_its_node_highlight_each_other(client, show):
    page = show(client.explain(SHOP, model="markuplm", markup=True))
    page.locator("[data-node]", has_text="a dog on").click()
    expect(page.locator("article .chosen")).to_have_text(["a dog", "on"])
    page.locator("article").get_by_text("reply").click()
    expect(page.locator("aside .chosen")).to_contain_text("/body/nav/a[2]")
    page.locator("article").get_by_text("runs").hover()
    expect(page.locator("aside .pointed")).to_contain_text("/body/section/p[1]/b")


def test_sections_have_totals_whatever_top_k_keeps(client, show):
    nodes = client.explain(SHOP, model="markuplm").nodes
    page = show(client.explain(SHOP, model="markuplm", markup=True, top_k=1))
    page.get_by_text("Totals by section").click()
    for name, path in ("nav#bar", "/body/nav"), ("section.reviews", "/body/section"):
        total = sum(node.score for node in nodes if node.xpath.startswith(path))
        expect(page.locator(".total", has_text=name).locator("b")).to_have_text(f"{total:+.3f}")
    page.get_by_text("section.reviews").click()
    expect(page.locator("article .chosen")).to_have_text(["a dog", "runs", "on", "the road"])


@pytest.mark.parametrize("method", ["explain", "inspect"])
def test_what_was_not_read_is_marked(client, show, method):
    html = "outside<p>a a a a a a</p><p>dog dog dog dog man</p><script>run()</script><p>car</p>"
    page = show(getattr(client, method)(Page(html), model="visible", max_windows=1, markup=True))
    expect(page.locator("article .unread")).to_have_text(["outside", "man", "car"])
    expect(page.locator("article [data-element]")).to_have_text(["a a a a a a", "dog dog dog dog"])


def test_extracted_nodes_and_a_page_without_markup(client, show):
    extracted = Page(nodes=["a", "dog", "man"], xpaths=["/ul/li[1]", "/p", "/ul/li[2]"])
    page = show(client.explain(extracted, model="markuplm", markup=True), client.explain(PAGE, model="markuplm"))
    expect(page.locator("article ul li")).to_have_text(["a", "man"])
    expect(page.locator("article").last).to_contain_text("markup=True")


def test_a_hostile_page_does_nothing(client, show):
    hostile = Page(HOSTILE)
    results = [
        client.explain(hostile, model="markuplm", markup=True, steps=2),
        client.explain(hostile, model="markuplm", levels=["word"], steps=2),
        client.inspect(hostile, model="markuplm", markup=True),
        client.attend(hostile, model="markuplm", level="node"),
        client.embed(hostile, model="markuplm"),
        client.explain(Pair(ATTACK, ATTACK), model="roberta", steps=2),
        ValueError(ATTACK),
    ]
    page = show(*results)
    first = page.locator("article").first
    for text in "click", "send", "odd":
        first.get_by_text(text, exact=True).click()
    page.get_by_text("Totals by section").click()
    expect(first).to_contain_text(ATTACK)
    expect(page.locator("body > main")).to_have_count(len(results))
    expect(page.locator("img, iframe, form, object, video, base, [href]:not([rel=icon]), [onclick]")).to_have_count(0)


def test_the_files_policy_stops_markup_that_got_through(client, browser, tmp_path):
    write_report(file := tmp_path / "report.html", client.predict(PAIR, model="bert"))
    file.write_text(file.read_text().replace("<main", f"<script>window.ran = 1</script>{ATTACK}<main"))
    page, failures = browser.new_page(), []
    page.on("requestfailed", lambda request: failures.append(request.failure))
    page.goto(file.as_uri())
    assert (page.evaluate("window.ran"), failures) == (None, ["csp"])


def test_thousands_of_nodes_and_of_unclosed_tags(client, show):
    html = "<ul>" + "<li>a" * 3000 + "<div>" * 2000 + "dog"
    page = show(client.explain(Page(html), model="markuplm", markup=True, steps=1))
    expect(page.locator("[data-node]")).to_have_count(3001)
    page.locator("article").get_by_text("dog").click()
    expect(page.locator("aside .chosen")).to_be_in_viewport()


def test_a_pair(client, show):
    explanation = client.explain(PAIR, model="bert")
    page = show(explanation, replace(explanation, converged=False))
    first, strongest = page.locator("main").first, max(explanation.words, key=lambda word: abs(word.score))
    expect(first.locator(".words p")).to_have_text([PAIR.first, PAIR.second])
    expected = [60, 140, 230] if strongest.score > 0 else [240, 140, 30]
    assert colour(first.locator(".words span").nth(strongest.index)) == expected
    expect(first).to_contain_text(f"Estimated error {explanation.error_estimate:.1%}")
    expect(first.locator(".predicted")).to_contain_text(f"{max(explanation.prediction.probabilities):.1%}")
    expect(page.locator(".caution")).to_contain_text(["did not converge"])


def test_attention_lines_follow_the_pickers(client, show):
    attention = client.attend(PAIR, model="bert", layers=[0, 2])
    page, count = show(attention), len(attention.units)

    def drawn():
        page.wait_for_selector("line", state="attached")
        script = "lines => lines.map(l => ['y1', 'y2', 'stroke-opacity'].map(name => +l.getAttribute(name)))"
        matrix = np.zeros((count, count))
        for start, end, weight in page.locator("line").evaluate_all(script):
            matrix[start, end] = weight
        return matrix

    np.testing.assert_allclose(drawn(), attention.weights[0].mean(0), atol=0.023)
    page.get_by_label("Layer").select_option(label="2")
    page.get_by_label("Head").select_option(label="3")
    np.testing.assert_allclose(drawn(), attention.weights[1, 3], atol=0.023)
    page.locator(".from button").nth(2).click()
    page.mouse.move(0, 0)
    np.testing.assert_allclose(drawn(), attention.weights[1, 3] * (np.arange(count) == 2)[:, None], atol=0.007)
    expect(page.locator(".to .second bdi")).to_have_text("A")


def test_the_heat_map_shows_both_measures(client, show):
    dogs = Comparison.of(client.embed([TEXT, PAIR, Text("a dog")], model="bert"), "dog")
    page = show(dogs)
    cells = page.locator("table:visible td[style]")
    expect(cells).to_have_text([f"{value:.2f}" for value in dogs.cosine().flat])
    page.get_by_label("Measure").select_option("euclidean")
    expect(cells).to_have_text([f"{value:.1f}" for value in dogs.euclidean().flat])
    assert colour(cells.nth(int(dogs.euclidean().argmax()))) == [255, 255, 255]


def test_a_notebook_shows_the_same_view_in_a_frame(client, open_file, tmp_path):
    shown, _ = DisplayFormatter().format(client.explain(SHOP, model="markuplm", markup=True))
    (tmp_path / "report.html").write_text(f'<meta charset="utf-8">{shown["text/html"]}', "utf-8")
    frame = open_file().frame_locator("iframe[sandbox=allow-scripts]")
    frame.locator("[data-node]", has_text="reply").click()
    expect(frame.locator("article .chosen")).to_have_text("reply")


@pytest.mark.parametrize(
    ("command", "view"),
    [("predict", ".classes"), ("explain", "article"), ("inspect", "article"), ("attend", "svg"), ("embed", "select")],
)
def test_each_command_reports_on_all_its_inputs(ask, open_file, tmp_path, command, view):
    (folder := tmp_path / "pages").mkdir()
    for name, html in {"a": HTML, "b": "", "c&lt;": SHOP.html}.items():
        (folder / f"{name}.html").write_text(html, "utf-8")
    assert ask(command, "--model", "visible", "--html", folder, "--report", tmp_path / "report.html")[0] == 2
    page = open_file()
    expect(page.locator(".title")).to_have_text([str(file) for file in sorted(folder.iterdir())])
    expect(page.locator(view)).to_have_count(2)
    expect(page.locator("main").nth(1)).to_contain_text("the page is empty")


def test_a_long_table_without_end_tags_keeps_its_rows(client, show):
    page = show(client.inspect(Page("<table>" + "<tr><td>a<td>dog" * 300), model="markuplm", markup=True))
    expect(page.locator("article tr")).to_have_count(300)
    expect(page.locator("article td")).to_have_count(600)

import pytest

from benchmarks.synthetic import FAMILIES
from igserve.client import Page, Pair, Text
from tests.examples import HTML, PAGE, SHORT_WINDOW

VISIBLE_NODES = [
    ("/html/head/title", "boots & price"),
    ("/html/body/h1", "The boots"),
    ("/html/body/p", "price in stock and on the road"),
    ("/html/body/p/b", "€9"),
    ("/html/body/ul/li", "a dog"),
    ("/html/body/ul/li/li", "a car"),
    ("/html/body/div[1]/x-one", "man"),
    ("/html/body/div[1]/x-two", "crowd"),
    ("/html/body/div[2]", "reply"),
]


def test_visible_nodes_have_their_real_xpaths_and_all_their_fragments(client):
    inspection = client.inspect(PAGE, model="visible")
    assert [(node.xpath, node.text) for node in inspection.nodes] == VISIBLE_NODES
    assert inspection.coverage.hidden_tokens_read == 0
    assert inspection.nodes[0].score is None


def test_the_all_policy_adds_script_style_and_comments_and_counts_them(client):
    inspection = client.inspect(PAGE, model="markuplm")
    added = [node for node in inspection.nodes if (node.xpath, node.text) not in VISIBLE_NODES]
    assert [node.text for node in added] == ["p { color: red }", "the cart", 'if (a < b) run("</div>");']
    assert inspection.coverage.hidden_tokens_read == sum(node.token_count for node in added)


def test_spans_cut_each_element_from_the_source(client):
    spans = {node.xpath: HTML[node.start : node.end] for node in client.inspect(PAGE, model="visible").nodes}
    assert spans["/html/body/p"] == "<p>price <b>€9</b> in stock<br>and on the road</p>"
    assert spans["/html/body/ul/li"] == "<li>a dog<li>a car"


def test_nodes_deeper_than_the_model_sees_stay_apart(client):
    nodes = client.inspect(Page("<div>" * 60 + "<p>a</p><p>man</p>"), model="markuplm").nodes
    assert [node.xpath for node in nodes] == ["/div" * 60 + "/p[1]", "/div" * 60 + "/p[2]"]


def test_a_node_that_is_cut_shows_only_what_was_read(client):
    (node,) = client.inspect(Page(f"<p>{'dog ' * 100}</p>"), model="visible", max_windows=1).nodes
    assert node.text.split() == ["dog"] * node.token_count == ["dog"] * (SHORT_WINDOW - 2)


@pytest.mark.parametrize("family", FAMILIES[:4])
def test_words_are_cut_from_the_text(client, family):
    sides = "  Zoë's  CAFÉ\n日本 😀 dog ", "the\tMan"
    words = client.inspect(Pair(*sides), model=family).words
    assert all(word.text and word.text == sides[word.part][word.start : word.end] for word in words)
    assert "".join(word.text for word in words) == "".join("".join(sides).split())
    assert {"CAFÉ", "😀", "Man"} <= {word.text for word in words}


def test_words_of_a_page_are_cut_from_their_nodes(client):
    inspection = client.inspect(PAGE, model="visible")
    assert [word.text for word in inspection.words[:3]] == ["boots", "&", "price"]
    assert all(w.text == inspection.nodes[w.part].text[w.start : w.end] for w in inspection.words)


@pytest.mark.parametrize("padding", [0, 100_000], ids=["here", "in another process"])
@pytest.mark.parametrize("family", FAMILIES)
def test_control_tokens_in_the_input_stay_text(client, peers, family, padding):
    text = "a [SEP] [PAD] <s> </s><pad> <mask> dog"
    item = Page(f"<p>{text.replace('<', '&lt;')}</p>{' ' * padding}") if family == "markuplm" else Text(text)
    tokenizer = peers[family].tokenizer
    controls = set(tokenizer.all_special_ids) - {tokenizer.unk_token_id}
    tokens = client.inspect(item, model=family).tokens
    assert [token.index for token in tokens if token.id in controls] == [0, len(tokens) - 1]
    assert [token.text for token in tokens if token.special] == [tokenizer.cls_token, tokenizer.sep_token]


def test_a_reply_past_the_default_message_size_arrives(client):
    nodes = client.inspect(Page("<section>" * 400 + "<i>a</i>" * 3000), model="markuplm", levels=["node"]).nodes
    assert sum(len(node.xpath) for node in nodes) > 8 * 2**20


def test_list_models(client):
    models = {model.name: model for model in client.list_models()}
    assert models.keys() == {*FAMILIES, "visible"}
    visible, bert = models["visible"], models["bert"]
    assert (visible.family, visible.reads, visible.nodes, visible.max_length) == ("markuplm", "pages", "visible", 12)
    assert (bert.reads, bert.nodes, bert.labels) == ("texts", None, ["red", "green", "blue"])
    assert (bert.device, bert.backend, bert.precision) == ("cpu", "torch", "auto")
    assert client.inspect(PAGE, model="visible").origin.bundle_hash == visible.bundle_hash != bert.bundle_hash

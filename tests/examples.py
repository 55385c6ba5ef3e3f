import json
from pathlib import Path

from igserve.client import Page, Pair, Text

FILES = Path(__file__).with_name("files")  # small inputs, each of which stands for a kind of trouble
SHORT_WINDOW = 12

TEXT = Text("A man and  a dog, in the field!")
PAIR = Pair("The dog runs in a crowd of people.", "A man sleeps on the road")
HTML = """<!DOCTYPE html>
<html><head><title>boots &amp;amp; price</title><style>p { color: red }</style></head>
<body><!-- the cart --><script>if (a < b) run("</div>");</script>
<h1>The boots</h1><p>price <b>€9</b> in stock<br>and on the road</p>
<ul><li>a dog<li>a car</ul>
<div><x-one>man</x-one><x-two>crowd</x-two></div><div>reply</div></body></html>"""
PAGE = Page(HTML)


def example_for(family):
    return PAGE if family == "markuplm" else PAIR


def token_scores(explanation):
    return [token.score for token in explanation.tokens]


def json_lines(output):
    return [json.loads(line) for line in output.splitlines()]


def edit_json(file, **changes):
    """A change to None removes the key."""
    merged = json.loads(file.read_bytes()) | changes
    file.write_text(json.dumps({key: value for key, value in merged.items() if changes.get(key, True) is not None}))

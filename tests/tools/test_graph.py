import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

import pulumi_fanfold as ff
from fanfold_tools import local_stack
from fanfold_tools.formatting import plain, ranges
from support import work
from tools.command import REPOSITORY, Shell
from tools.hostile import CONTROLS, HOSTILE

NAME = '<b>[/x]$$fa:fa-a"\u202e\x1b[1m'
HANDLER = """
    def fail(event, context):
        if event:
            print(event)
            raise ValueError(event)
"""


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hostile")
    Shell(folder).write("app/work.py", HANDLER)

    def program():
        total = ff.Reducer("total", ff.All(), work("listed"))
        steps = ff.ComposablePipeline(NAME, {NAME: f"{folder}/app/work.fail"}, to=total, retries=0)
        ff.SprayFanout("spray", to=steps)

    with local_stack(program) as stack:
        stack.send("spray", [0, HOSTILE, 0], chain=HOSTILE)
        stack.wait()
        yield Shell(folder, stack)


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


def check_page(source):
    page = Page(source)
    assert {"svg", "table"} <= page.tags
    assert not page.tags & {"script", "img", "b", "link"}
    assert not page.attributes & {"src", "href", "onerror"}
    assert "ValueError" in page.text and plain(NAME) in page.text
    assert "2 ok, 1 dead" in page.text and "2 of 3" in page.text
    assert not CONTROLS.search(page.text)


def test_a_live_stacks_page_has_counts_and_failures_as_text(live):
    live("graph", "-o", "page.html")
    check_page((live.folder / "page.html").read_text())


@pytest.mark.parametrize("name", ["page.html", "picture.svg", "chart.mmd"])
def test_a_picture_holds_nothing_from_a_payload_or_a_chain(live, name):
    as_json = live("graph", "-o", name, "--json").stdout
    drawn = (live.folder / name).read_text()
    assert "1 dead" in drawn and "ValueError" in as_json
    assert "owned" in HOSTILE and "owned" not in drawn + as_json


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_in_a_browser_hostile_text_stays_text(live, tmp_path):
    live("graph", "-o", page := tmp_path / "page.html")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom"
    flags += " --disable-background-networking --disable-component-update"
    flags += " --no-sandbox" * (os.geteuid() == 0)
    command = ["chromium", *flags.split(), f"--user-data-dir={tmp_path}/profile", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout

    check_page(dom)
    assert "<title>program/dev</title>" in dom.partition("</head>")[0]


def test_in_mermaid_hostile_text_stays_inside_its_label(live):
    _, *lines = live("graph").stdout.splitlines()
    label = r'"(?:[^\W_]|[ ,.()/-]|: |#\d+;|</?b>|<br/>)*"'
    for line in lines:
        assert re.fullmatch(rf"  (\w+\[{label}\](:::failing)?|n\d --> n\d|classDef .*)", line)
    decoded = re.sub(r"#(\d+);", lambda code: chr(int(code[1])), "\n".join(lines))
    assert "$$" not in decoded and "fa:fa-" not in decoded
    assert f"<b>{plain(NAME)}</b>" in decoded.replace("\u200b", "")
    assert "ValueError" in decoded


@pytest.mark.parametrize(
    "words", [["status"], ["status", HOSTILE], ["dlq", "list"], ["dlq", "show"]]
)
def test_in_the_terminal_hostile_text_stays_text(live, words):
    result = live(*words)
    assert not CONTROLS.search(result.stdout + result.stderr)
    assert r"[red]d[/bold] :smile: \x1b[2J" in result.stdout and plain(NAME) in result.stdout
    as_json = live(*words, "--json").stdout
    assert as_json.isascii() and json.dumps(f"ValueError: {HOSTILE}") in as_json


def test_what_a_handler_prints_stays_text(fanfold):
    fanfold.write("app/work.py", HANDLER)
    declared = f"ff.BufferedWorker({NAME!r}, 'app/work.fail', retries=0)"
    fanfold.write("main.py", f"import pulumi_fanfold as ff\n{declared}")

    result = fanfold("run", "main.py", "--send", NAME, json.dumps(HOSTILE), status=1)
    costs = fanfold("cost", "main.py", "--items", "1").stdout

    assert not CONTROLS.search(result.stdout + result.stderr + costs)
    assert f"{plain(NAME)}.worker | </text>" in result.stdout and "<b>[/x]" in costs


def test_a_program_is_drawn_without_deploying_it(fanfold):
    drawn = fanfold.json("graph", REPOSITORY / "stacks/orders")
    titles = {node["id"]: node["title"] for node in drawn["nodes"]}
    assert {(titles[start], label, titles[end]) for start, end, label in drawn["edges"]} == {
        ("rate(1 day)", "", "shop"),
        ("shop", "topic", "shipping"),
        ("shop", "topic", "router"),
        ("router", "large", "audit"),
        ("checkout", "", "survey"),
        ("survey", "", "mail"),
    }


def test_the_picture_in_the_docs_is_the_examples(fanfold):
    fanfold("graph", REPOSITORY, "-o", "digest.svg")
    picture = (fanfold.folder / "digest.svg").read_text()
    assert picture == (REPOSITORY / "docs/digest-graph.svg").read_text(), (
        "Run: fanfold graph . -o docs/digest-graph.svg"
    )
    assert "nlp-analyzer" in ElementTree.fromstring(picture).itertext()


def test_a_long_list_of_items_is_told_in_a_line():
    assert ranges([803, 4, 17, 18, *range(20, 100)]) == "4, 17, 18, 20-99, 803"
    assert ranges(range(0, 10**5, 2)) == "0, 2, 4, 6, 8, 10, 12, 14, 16, 18, …"

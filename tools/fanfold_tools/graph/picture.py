"""A graph as SVG, in columns from left to right, and as a page that needs no network."""

import html
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from itertools import pairwise
from unicodedata import east_asian_width

from fanfold_tools.formatting import plain, shortened
from fanfold_tools.graph.model import Edge, Graph, Node

# The text is monospaced, so that its width is known without measuring.
_CHARACTER, _LINE, _PAD, _GAP, _HEAD = 7.3, 20, 12, 40, 48
_LONGEST = 32
_STYLE = """
text{font:12px ui-monospace,Menlo,Consolas,"DejaVu Sans Mono",monospace;fill:#1f2933}
.back{fill:#f6f8fa}.title{font-weight:700}.quiet{fill:#5b6773}.bad{fill:#c62828;font-weight:700}
.box{fill:#fff;stroke:#3b6fb6;stroke-width:1.5}.outside{fill:#eef1f4;stroke:#8a96a3}
.failing{stroke:#c62828;stroke-width:2.5}.rule{stroke:#d5dce3}
.edge{fill:none;stroke:#5b6773;stroke-width:1.5}
"""
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
body{{font:15px/1.5 system-ui,sans-serif;color:#1f2933;background:#fff;margin:2rem}}
figure{{margin:0;overflow-x:auto}}table{{border-collapse:collapse}}
td,th{{text-align:left;vertical-align:top;padding:.4rem 1.5rem .4rem 0}}
td{{border-top:1px solid #d5dce3;overflow-wrap:anywhere;min-width:9em}}
</style>
<h1>{title}</h1>
<p>{caption}</p>
<figure>{svg}</figure>
{problems}
</html>
"""


@dataclass(eq=False)
class _Box:
    """A node or, without one, the room that an edge needs to pass through a column."""

    node: Node | None
    width: float = 0
    height: float = 0
    x: float = 0
    y: float = 0  # of its middle
    sources: list["_Box"] = field(default_factory=list)


def as_page(graph: Graph, caption: str) -> str:
    rows = "".join(
        f"<tr>{''.join(f'<td>{_text(cell)}</td>' for cell in each)}</tr>\n"
        for each in graph.problems
    )
    head = "<h2>Dead letters and open joins</h2><table><tr><th>Where<th>What<th>Why</tr>"
    return _PAGE.format(
        title=_text(graph.title),
        caption=_text(caption),
        svg=as_svg(graph),
        problems=f"{head}\n{rows}</table>" if rows else "",
    )


def as_svg(graph: Graph) -> str:
    columns, paths = _arrange(graph)
    height = max((sum(b.height + _LINE for b in column) for column in columns), default=0) + _LINE
    x: float = _LINE
    for column in columns:
        # Near their sources, boxes' edges cross less.
        column.sort(key=lambda box: sum(s.y for s in box.sources) / max(len(box.sources), 1))
        width = max(box.width for box in column)
        y = (height - sum(box.height + _LINE for box in column) + _LINE) / 2
        for box in column:
            box.x, box.y, box.width = x, y + box.height / 2, width
            y += box.height + _LINE
        labels = [_width(edge.label) for edge, path in paths if path[0] in column and edge.label]
        x += width + _GAP + max(labels, default=0)
    width = max(x - _GAP, 0) + _LINE
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height:.0f}" '
        f'viewBox="0 0 {width:.0f} {height:.0f}"><title>{_text(graph.title)}</title>',
        f"<style>{_STYLE}</style>",
        '<marker id="tip" markerWidth="6" markerHeight="6" refX="6" refY="3" orient="auto">'
        '<path class="quiet" d="M0 0L6 3L0 6z"/></marker>',
        '<rect class="back" width="100%" height="100%" rx="8"/>',
        *(part for edge, path in paths for part in _draw_edge(edge, path)),
        *(part for c in columns for box in c if box.node for part in _draw_node(box, box.node)),
    ]
    return "\n".join([*parts, "</svg>\n"])


def _arrange(graph: Graph) -> tuple[list[list[_Box]], list[tuple[Edge, list[_Box]]]]:
    sources: dict[str, list[str]] = {node.id: [] for node in graph.nodes}
    labels = defaultdict(list)
    for edge in graph.edges:
        sources[edge.end].append(edge.start)
        labels[edge.start, edge.end].append(edge.label)
    place: dict[str, int] = {}
    for each in TopologicalSorter(sources).static_order():
        place[each] = max((place[source] + 1 for source in sources[each]), default=0)
    for each in [each for each in place if not sources[each]]:
        place[each] = min((place[end] - 1 for start, end in labels if start == each), default=0)

    columns = [list[_Box]() for _ in range(max(place.values(), default=-1) + 1)]
    boxes = {node.id: _measure(node) for node in graph.nodes}
    for each, box in boxes.items():
        columns[place[each]].append(box)
    paths = []
    for (start, end), names in labels.items():
        path = [boxes[start]]
        for column in columns[place[start] + 1 : place[end]]:
            column.append(_Box(None))
            path.append(column[-1])
        path.append(boxes[end])
        for before, after in pairwise(path):
            after.sources.append(before)
        paths.append((Edge(start, end, ", ".join(filter(None, names))), path))
    return columns, paths


def _measure(node: Node) -> _Box:
    rows = [_width(row.text) + _width(row.detail) + _PAD for row in node.rows]
    width = max(_width(node.title), _width(node.kind), *rows) + 2 * _PAD
    return _Box(node, width, _HEAD + (len(rows) * _LINE + _PAD if rows else 0))


def _draw_node(box: _Box, node: Node) -> Iterator[str]:
    top, left, right = box.y - box.height / 2, box.x + _PAD, box.x + box.width - _PAD
    style = "box failing" if node.is_failing else "box" if node.is_component else "box outside"
    yield (
        f'<rect class="{style}" x="{box.x:.0f}" y="{top:.0f}" width="{box.width:.0f}" '
        f'height="{box.height:.0f}" rx="{6 if node.is_component else 16}"/>'
    )
    yield _label(node.title, left, top + 20, "title")
    yield _label(node.kind, left, top + 38, "quiet")
    if node.rows:
        yield f'<path class="rule" d="M{left:.0f} {top + _HEAD:.0f}H{right:.0f}"/>'
    for number, row in enumerate(node.rows, 1):
        y = top + _HEAD + number * _LINE
        yield _label(row.text, left, y, "row")
        yield _label(row.detail, right, y, "bad" if row.is_failing else "quiet", "end")


def _draw_edge(edge: Edge, path: list[_Box]) -> Iterator[str]:
    line = f"M{path[0].x + path[0].width:.0f} {path[0].y:.0f}"
    for before, after in pairwise(path):
        start = before.x + before.width
        bend = f"{start + _GAP / 2:.0f}"
        line += f"H{start:.0f}C{bend} {before.y:.0f} {bend} {after.y:.0f} "
        line += f"{start + _GAP - 8:.0f} {after.y:.0f}H{after.x:.0f}"
    yield f'<path class="edge" marker-end="url(#tip)" d="{line}"/>'
    yield _label(edge.label, path[1].x - _PAD, path[1].y - 6, "quiet", "end")


def _label(text: str, x: float, y: float, style: str, anchor: str = "start") -> str:
    whole = f"<title>{_text(text)}</title>" if _fitted(text) != plain(text) else ""
    place = f'x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"'
    return f'<text class="{style}" {place}>{_text(_fitted(text))}{whole}</text>' if text else ""


def _fitted(text: str) -> str:
    return shortened(plain(text), _LONGEST)


def _width(text: str) -> float:
    return _CHARACTER * sum(2 if east_asian_width(c) in "WF" else 1 for c in _fitted(text))


def _text(text: str) -> str:
    return html.escape(plain(text))

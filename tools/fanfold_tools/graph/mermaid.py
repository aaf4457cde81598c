"""A graph as a Mermaid flowchart."""

import re

from fanfold_tools.formatting import plain, shortened
from fanfold_tools.graph.model import Graph


def as_mermaid(graph: Graph) -> str:
    lines = ["flowchart LR"]
    for node in graph.nodes:
        rows = [f"{row.text}: {row.detail}" if row.detail else row.text for row in node.rows]
        label = "<br/>".join([f"<b>{_text(node.title)}</b>", *map(_text, [node.kind, *rows])])
        shape = f'["{label}"]' if node.is_component else f'(["{label}"])'
        lines.append(f"  {node.id}{shape}{':::failing' if node.is_failing else ''}")
    for edge in graph.edges:
        label = f'|"{_text(edge.label)}"|' if edge.label else ""
        lines.append(f"  {edge.start} -->{label} {edge.end}")
    if graph.problems:
        listed = "<br/>".join(_text(shortened(", ".join(each), 120)) for each in graph.problems)
        lines.append(f'  problems["{listed}"]')
    if any(node.is_failing for node in graph.nodes):
        lines.append("  classDef failing stroke:#c62828,stroke-width:3px")
    return "\n".join(lines) + "\n"


def _text(text: str) -> str:
    """Mermaid reads HTML and Markdown in a label, but not in its entity codes."""
    # Even there it finds maths ("$$") and icons ("fa:fa-"), so a zero-width space breaks those.
    text = re.sub(r"\$|:(?=fa-)", "\\g<0>\u200b", plain(text))
    return re.sub(r"[^\w ,.:()/-]|_|:(?! )", lambda m: f"#{ord(m[0])};", text)

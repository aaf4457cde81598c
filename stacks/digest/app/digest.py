"""The reducer's handler: write the page, and mail it as text."""

import os
from collections.abc import Iterable
from datetime import date
from pathlib import Path
from typing import Any

import boto3
import jinja2

import fanfold

from .download import is_web
from .vocabulary import TOPICS

SNS_MAX_BYTES = 256 * 1024
OTHER = "More stories"


def _long_date(iso: str) -> str:
    day = date.fromisoformat(iso[:10])
    return f"{day.day} {day:%B %Y}"


TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    autoescape=jinja2.select_autoescape(["html"]),
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters["day"] = _long_date
TEMPLATES.filters["counted"] = lambda n, noun: f"{n} {noun}{'' if n == 1 else 's'}"
TEMPLATES.tests["web"] = lambda url: bool(url) and is_web(url)


def render(event: Any) -> dict[str, str]:
    digest = _arrange(fanfold.members(event))
    page = TEMPLATES.get_template("page.html").render(digest).encode()
    bucket, key = os.environ["SITE"], f"{digest['day']}.html"
    s3 = boto3.client("s3")
    for each in (key, "index.html"):
        s3.put_object(Bucket=bucket, Key=each, Body=page, ContentType="text/html; charset=utf-8")
    address = f"s3://{bucket}/{key}"

    # The mail goes last, so that a retry after a failed upload does not send it twice.
    if topic := os.environ.get("TOPIC"):
        # SNS limits a subject to one line of under 100 characters, so it holds no feed's text.
        subject = f"News digest, {_long_date(digest['day'])}"
        text = TEMPLATES.get_template("mail.txt").render(digest, address=address)
        boto3.client("sns").publish(TopicArn=topic, Subject=subject, Message=_fit(text, address))
    return {"page": address}


def _arrange(members: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """Put duplicates under their original, and originals under their topic."""
    report, *articles = members
    story_of: dict[int, dict[str, Any]] = {}
    stories: list[dict[str, Any]] = []
    # Members come in the list's order, so an original is seen before any of its duplicates.
    for article in articles:
        if (story := story_of.get(article["duplicate_of"])) is not None:
            story["duplicates"].append(article)
        else:
            stories.append(story := article | {"duplicates": []})
        story_of[article["number"]] = story

    sections: dict[str, list[dict[str, Any]]] = {topic: [] for topic in (*TOPICS, OTHER)}
    for story in sorted(
        stories, key=lambda s: (not s["listed_before"], s["published"]), reverse=True
    ):
        sections.setdefault((story.get("tags") or [OTHER])[0], []).append(story)
    return report | {
        "sections": {topic: listed for topic, listed in sections.items() if listed},
        "stories": len(stories),
        "duplicates": len(articles) - len(stories),
        "problems": [feed for feed in report["feeds"] if feed["problem"]],
    }


def _fit(text: str, address: str) -> str:
    if len(text.encode()) <= SNS_MAX_BYTES:
        return text
    ending = f"\n\nThe rest does not fit in a mail: see {address}\n"
    whole_lines = text.encode()[: SNS_MAX_BYTES - len(ending.encode())].rpartition(b"\n")[0]
    return whole_lines.decode() + ending

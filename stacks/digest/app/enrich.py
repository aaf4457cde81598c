"""The pipeline's five steps. Each takes an article, and returns it with more fields."""

import os
from collections import Counter
from datetime import UTC, datetime
from typing import Any

import boto3

import fanfold

from .text import plain, shingles, shorten, words
from .vocabulary import STOP_WORDS, TOPICS

Article = dict[str, Any]

NEAR_DUPLICATE = 0.6
TITLE_WEIGHT = 3
MIN_TOPIC_SCORE = 2


def extract(article: Article) -> Article:
    if "feeds" in article:  # The report on the feeds needs no step.
        fanfold.current().route.clear()
        return article
    text = plain(article["html"])
    # An entry with no title goes by its opening words, and its summary does not repeat them.
    headline = article["title"] or shorten(text, 90) or article["link"] or "Untitled"
    rest = text if article["title"] else text.removeprefix(headline.removesuffix("…"))
    if rest and rest != text:
        rest = "…" + rest.lstrip(".,;: ")
    summary = "" if rest == headline else shorten(rest, 280)
    return _without(article, "html") | {"text": text, "headline": headline, "summary": summary}


def compare(article: Article) -> Article:
    """Mark a near-duplicate of an earlier article, and spare it the analysis."""
    own = shingles(article["title"], article["text"])
    original = None
    for rival in article["rivals"]:
        theirs = shingles(rival["title"], plain(rival["html"]))
        if own and len(own & theirs) >= NEAR_DUPLICATE * len(own | theirs):
            original = rival["number"]
            route = fanfold.current().route
            route[:] = [step for step in route if step not in ("nlp-analyzer", "tagger")]
            break
    return _without(article, "rivals") | {"duplicate_of": original}


def analyze(article: Article) -> Article:
    """Find keywords: the words that are repeated or in the title, and are not commonplace."""
    ranked = _weights(article).most_common()
    keywords = [word for word, weight in ranked if weight > 1 and len(word) > 2 and word.isalpha()]
    return article | {"keywords": keywords[:5]}


def tag(article: Article) -> Article:
    """Name the article's topics, the strongest first."""
    weights = _weights(article)
    scores = Counter(
        {
            topic: sum(weights[w] + weights[w + "s"] for w in terms)
            for topic, terms in TOPICS.items()
        }
    )
    return article | {"tags": [t for t, score in scores.most_common(2) if score >= MIN_TOPIC_SCORE]}


def persist(article: Article) -> Article:
    """Archive the article, and learn whether an earlier run did."""
    run = fanfold.current().chain
    stored = (
        boto3.resource("dynamodb")
        .Table(os.environ["ARCHIVE"])
        .update_item(
            Key={"id": article["id"]},
            # Storing the chain lets a retry tell its own first attempt from an earlier run.
            UpdateExpression="SET article = :article, first_run = if_not_exists(first_run, :run), "
            "first_day = if_not_exists(first_day, :day)",
            ExpressionAttributeValues={
                ":article": _without(article, "number", "duplicate_of"),
                ":run": run,
                ":day": datetime.now(UTC).date().isoformat(),
            },
            ReturnValues="ALL_NEW",
        )["Attributes"]
    )
    listed_before = None if stored["first_run"] == run else stored["first_day"]
    return _without(article, "text") | {"listed_before": listed_before}


def _weights(article: Article) -> Counter[str]:
    every = words(article["title"]) * TITLE_WEIGHT + words(article["text"])
    return Counter(word for word in every if word not in STOP_WORDS)


def _without(article: Article, *keys: str) -> Article:
    return {key: value for key, value in article.items() if key not in keys}

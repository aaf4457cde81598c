"""The handlers from the fetch to the page, called in turn as the components would call them."""

import copy
import json
import random
from types import SimpleNamespace
from xml.sax.saxutils import escape

import boto3
import pytest
from moto import mock_aws
from stacks.digest.app import articles, digest, enrich, feeds

import fanfold

STEPS = {
    "extractor": enrich.extract,
    "comparator": enrich.compare,
    "nlp-analyzer": enrich.analyze,
    "tagger": enrich.tag,
    "persistor": enrich.persist,
}
WORDS = [f"word{n}" for n in range(200)]


def rss(*items):
    entries = (
        "<item>" + "".join(f"<{k}>{escape(v)}</{k}>" for k, v in item.items()) + "</item>"
        for item in items
    )
    return f'<rss version="2.0"><channel><title>News</title>{"".join(entries)}</channel></rss>'


def story(title, start=0, day=1):
    body = " ".join(WORDS[start : start + 100])
    return {"title": title, "description": body, "pubDate": f"{day} Mar 2026 00:00:00 GMT"}


def reduced(members):
    return {"data": {"count": len(members), "members": json.loads(json.dumps(members))}}


@pytest.fixture
def run(web, read_page, monkeypatch):
    def through_pipeline(item, chain):
        current = SimpleNamespace(chain=chain, route=list(STEPS))
        monkeypatch.setattr(fanfold, "current", lambda: current)
        item, taken = copy.deepcopy(item), []
        while current.route:
            taken.append(current.route.pop(0))
            item = STEPS[taken[-1]](item)
        return item, taken

    def run(*urls, chain="today", seed=0):
        loaded = list(articles.newest(reduced([feeds.fetch(url) for url in urls])))
        # Any order, and a few of them twice.
        deliveries = [*range(len(loaded)), *range(len(loaded))[:4]]
        random.Random(seed).shuffle(deliveries)
        done = {index: through_pipeline(loaded[index], chain) for index in deliveries}
        members, routes = zip(*(done[index] for index in range(len(loaded))), strict=True)
        digest.render(reduced(members))
        saved = boto3.client("s3").get_object(Bucket="site", Key="index.html")
        html = saved["Body"].read().decode()
        return SimpleNamespace(**vars(read_page(html)), html=html, routes=routes[1:])

    monkeypatch.setenv("SITE", "site")
    monkeypatch.setenv("ARCHIVE", "archive")
    with mock_aws():
        boto3.client("s3").create_bucket(Bucket="site")
        boto3.client("dynamodb").create_table(
            TableName="archive",
            KeySchema=[{"AttributeName": "id", "KeyType": "HASH"}],
            AttributeDefinitions=[{"AttributeName": "id", "AttributeType": "S"}],
            BillingMode="PAY_PER_REQUEST",
        )
        yield run


@pytest.fixture
def mailbox(run, monkeypatch):
    sns, sqs = boto3.client("sns"), boto3.resource("sqs")
    topic, queue = sns.create_topic(Name="mail")["TopicArn"], sqs.create_queue(QueueName="inbox")
    sns.subscribe(TopicArn=topic, Protocol="sqs", Endpoint=queue.attributes["QueueArn"])
    monkeypatch.setenv("TOPIC", topic)
    return lambda: [json.loads(mail.body) for mail in queue.receive_messages()]


def test_near_duplicates_go_under_the_first_published_in_any_order_of_delivery(run, web):
    # "Third" is close to "Second", but not to "First".
    stories = [story("Third", 30, 3), story("First"), story("Second", 15, 2), story("Own", 90, 4)]
    urls = [web(rss(each)) for each in stories]
    page, *again = (run(*urls, seed=seed) for seed in range(3))
    assert page.h3 == ["Own", "First"]
    assert page.under == {"Second": "First", "Third": "First"}
    short = ["extractor", "comparator", "persistor"]
    assert page.routes == (list(STEPS), short, short, list(STEPS))
    assert [each.html for each in again] == [page.html] * 2


def test_a_feeds_own_template_and_bare_titles_are_not_duplicates(run, web):
    episodes = rss(story("Episode 1"), story("Episode 2"), {"title": "Daily update"})
    page = run(web(episodes), web(rss({"title": "Daily update"})))
    assert (len(page.h3), page.cite) == (4, [])


def test_tomorrow_an_article_is_known_but_is_not_its_own_duplicate(run, web):
    url = web(rss(story("Old", day=2)), path="/feed")
    assert "first listed" not in run(url).html
    web(rss(story("Old", day=2), story("Fresh", 100)), path="/feed")
    page = run(url, chain="tomorrow")
    assert (page.h3, page.cite) == (["Fresh", "Old"], [])
    assert page.html.count("first listed") == 1


def test_an_article_is_archived_with_its_text_keywords_and_topic(run, web):
    body = "<p>The telescope saw a <b>comet</b>, and the comet had a tail.</p>"
    page = run(web(rss({"title": "Telescope news", "description": body})))
    [row] = boto3.resource("dynamodb").Table("archive").scan()["Items"]
    assert row["article"]["text"] == "The telescope saw a comet, and the comet had a tail."
    assert row["article"]["keywords"] == ["telescope", "news", "comet"]
    assert page.h2[0] == "Science and space"


def test_an_entry_with_no_title_goes_by_its_opening_words(run, web):
    items = [
        {"description": "Bridge closed."},
        {"link": "https://example.com/a"},
        {"category": "x"},
    ]
    page = run(web(rss(*items, {"description": " ".join(WORDS[:20])})))
    opening = " ".join(WORDS[:14]) + "…"
    assert page.h3 == ["Bridge closed.", "https://example.com/a", "Untitled", opening]
    assert page.html.count("Bridge closed.") == 1
    assert "…word14 word15" in page.html


def test_a_feeds_text_stays_text_and_only_web_links_become_links(run, web):
    markup = "<script>alert(1)</script> & <img src=x> {{ 7 * 7 }}"
    url = web(
        rss(
            {"title": f"<b>{escape(markup)}</b>", "link": "javascript:alert(1)"},
            {"title": "Two", "description": markup, "link": 'https://example.com/"><img src=x>'},
        ).replace("News", escape(f"<b>{escape(markup)}</b>"))
    )
    page = run(url, f"javascript:{markup}")
    assert page.h3 == [markup, "Two"]
    assert not page.tags & {"script", "img", "b"}
    links = {link for link in page.links if not link.startswith("#")}
    assert links == {url, 'https://example.com/"><img src=x>'}


def test_the_page_names_each_feed_when_none_is_readable(run, web):
    gone, wrong = web(status=410), web("hello")
    page = run(gone, wrong)
    assert page.li == [f"{gone}: HTTP 410 Gone", f"{wrong}: not an RSS or Atom feed"]
    assert "No articles today" in page.h2


def test_the_mail_lists_articles_duplicates_and_problems(run, web, mailbox):
    gone = web(status=410)
    run(web(rss(story("Q&A") | {"link": "https://example.com/a"})), web(rss(story("Copy"))), gone)
    [mail] = mailbox()
    assert mail["Subject"].startswith("News digest, ")
    assert "- Q&A (News)\n  https://example.com/a\n  Also in News: Copy" in mail["Message"]
    assert f"{gone}: HTTP 410 Gone" in mail["Message"]


def test_a_mail_too_long_for_sns_is_cut_and_points_at_the_page(mailbox):
    article = {"headline": "é" * 300, "published": "", "duplicate_of": None, "listed_before": None}
    members = [{"feeds": [], "day": "2026-03-02"}, *(article | {"number": n} for n in range(500))]
    assert digest.render(reduced(members)) == {"page": "s3://site/2026-03-02.html"}
    [mail] = mailbox()
    assert 250_000 < len(mail["Message"].encode()) <= 256 * 1024
    assert mail["Message"].endswith("see s3://site/2026-03-02.html\n")

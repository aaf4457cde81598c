"""The loop: list the feeds, then read them one at a time."""

import hashlib
import html
import json
import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import IncompleteRead
from io import BytesIO
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.parse import urlsplit
from xml.parsers.expat import errors as xml_errors
from xml.sax import SAXParseException

import boto3
import feedparser
from feedparser.encodings import convert_to_utf8

from .download import MAX_BYTES, MAX_MEGABYTES, UnreadableError, download, is_web
from .text import plain, shingles, shorten

SECONDS_PER_FEED = 20.0
MAX_HTML = 20_000
SAMPLE_SIZE = 16
CUT_SHORT = {
    xml_errors.XML_ERROR_NO_ELEMENTS,
    xml_errors.XML_ERROR_PARTIAL_CHAR,
    xml_errors.XML_ERROR_UNCLOSED_CDATA_SECTION,
    xml_errors.XML_ERROR_UNCLOSED_TOKEN,
}


def urls(event: object) -> list[str]:
    saved = boto3.client("s3").get_object(
        Bucket=os.environ["SETTINGS"], Key=os.environ["FEED_LIST"]
    )
    return list(dict.fromkeys(url.strip() for url in json.load(saved["Body"])))


def fetch(url: str) -> dict[str, Any]:
    """Read one feed. If that fails, the page says why, and the other feeds are still read."""
    shown = re.sub(r"(?<=://)[^/]*@", "", url, count=1)
    feed: dict[str, Any] = {"url": shown, "title": "", "problem": None, "older": 0, "entries": []}
    # A socket's timeout does not cover DNS, a slow drip or parsing; waiting on a thread does.
    pool = ThreadPoolExecutor(1)
    try:
        return feed | pool.submit(_read, url).result(SECONDS_PER_FEED)
    except Exception as error:
        return feed | {"problem": shorten(_cause(error), 200)}
    finally:
        pool.shutdown(wait=False)


def _read(url: str) -> dict[str, Any]:
    body, headers = download(url, SECONDS_PER_FEED)
    # XML forbids blank lines before its declaration, but many feeds have them.
    body = re.sub(rb"\A(\xef\xbb\xbf)?\s+", rb"\1", body)
    _check_entities(convert_to_utf8(headers, body, {}))
    # feedparser would take bare bytes for a file name. The page shows only plain text, so the
    # markup needs no sanitising.
    parsed = feedparser.parse(BytesIO(body), response_headers=headers, sanitize_html=False)
    if not (parsed.get("version") or parsed.entries):
        raise UnreadableError("not an RSS or Atom feed" if body.strip() else "the reply is empty")
    fault = parsed.get("bozo_exception")
    entries = sorted(parsed.entries, key=_published, reverse=True)
    per_feed = int(os.environ["PER_FEED"])
    return {
        "title": shorten(_title(parsed.feed), 80) or urlsplit(url).hostname,
        "problem": _cause(fault) if isinstance(fault, SAXParseException) else None,
        "older": len(entries[per_feed:]),
        "entries": [_entry(url, entry) for entry in entries[:per_feed]],
    }


def _check_entities(xml: bytes) -> None:
    """feedparser expands entities without limit, so one feed could use up the run's memory."""
    longest = max(map(len, re.findall(rb"<!ENTITY[^>]*", xml)), default=0)
    if longest * xml.count(b"&") > MAX_BYTES:
        raise UnreadableError(f"larger than {MAX_MEGABYTES} MB once its entities are expanded")


def _entry(url: str, entry: Any) -> dict[str, Any]:
    bodies = [*entry.get("content", []), entry.get("summary_detail")]
    markup = max(map(_markup, bodies), key=len)[:MAX_HTML]
    title = shorten(_title(entry), 300)
    links = [entry.get("link", ""), *(each.get("href", "") for each in entry.get("enclosures", []))]
    link = next((link for link in links if is_web(link) and len(link) <= 2000), None)
    # Some feeds give all their entries one link, so it does not identify an entry alone.
    identity = [url, entry.get("id") or [link, title or markup]]
    return {
        "id": hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:32],
        "title": title,
        "link": link,
        "published": _published(entry),
        "html": markup,
        # Texts that share most of their shingles almost always share some of the lowest hashes.
        "sample": sorted(shingles(title, plain(markup)))[:SAMPLE_SIZE],
    }


def _markup(detail: Any) -> str:
    value: str = detail.get("value", "") if detail else ""
    return value if not value or "html" in detail["type"] else html.escape(value)


def _title(item: Any) -> str:
    return plain(_markup(item.get("title_detail")))


def _published(entry: Any) -> str:
    when = dict(entry).get("published_parsed") or dict(entry).get("updated_parsed")
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", when) if when and when.tm_year >= 1970 else ""


def _cause(error: object) -> str:
    match error:
        case HTTPError():
            return f"HTTP {error.code} {' '.join(str(error.reason).split())}"
        case URLError():
            return _cause(error.reason)
        case TimeoutError():
            return f"timed out after {SECONDS_PER_FEED:g} s"
        case IncompleteRead():
            return "the download was cut short"
        case SAXParseException() if error.getMessage() in CUT_SHORT:
            return "the XML is cut short"
        case SAXParseException():
            return f"malformed XML near line {error.getLineNumber()}: {error.getMessage()}"
        case OSError():
            return f"cannot be fetched: {error.strerror or error}"
        case UnreadableError() | str():
            return str(error)
    return f"{type(error).__name__}: {error}"

"""The fan-out's list: a report on the feeds, then their articles."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import fanfold

MAX_RIVALS = 3
# Many articles share boilerplate, so without a cap the shortlists would take quadratic time.
MAX_SHARERS = 20


def newest(event: Any) -> Iterator[dict[str, Any]]:
    """Give each article a number, and a shortlist of the earlier ones that it may repeat.

    The pipeline sees articles in any order, and some twice. Each article carries its shortlist
    as `rivals`, so the comparator needs no shared state, and always gives the same answer.
    """
    feeds, entries = [], []
    for feed in fanfold.members(event):
        own = feed.pop("entries")
        feeds.append(feed | {"count": len(own)})
        entries += [e | {"feed": feed["url"], "source": feed["title"]} for e in own]
    # The report travels with the articles, so that it reaches the page even when there are none.
    yield {"feeds": feeds, "day": datetime.now(UTC).date().isoformat()}

    # The first to publish is the original. Ties go by the order of the feeds.
    entries.sort(key=lambda entry: (not entry["published"], entry["published"]))
    sharers: defaultdict[int, list[int]] = defaultdict(list)
    for number, entry in enumerate(entries):
        sample = entry.pop("sample")
        shared = Counter(
            n for each in sample for n in sharers[each] if _may_repeat(entry, entries[n])
        )
        rivals = [
            {"number": n, "title": entries[n]["title"], "html": entries[n]["html"]}
            for n, _ in shared.most_common(MAX_RIVALS)
        ]
        yield entry | {"number": number, "rivals": rivals}
        for each in sample:
            if len(sharers[each]) < MAX_SHARERS:
                sharers[each].append(number)


def _may_repeat(entry: dict[str, Any], earlier: dict[str, Any]) -> bool:
    # Within one feed, similar text under another title is a template, as for a podcast's episodes.
    return bool(entry["feed"] != earlier["feed"] or entry["title"] == earlier["title"])

from typing import Any

import fanfold

from . import outside


def split(document: Any) -> list[dict[str, str]]:
    match document:
        case {"title": str(title), "scans": [_, *_] as scans}:
            return [{"title": title, "scan": scan} for scan in scans]
    raise fanfold.Fail('a document is {"title": "…", "scans": ["…"]}, with at least one scan')


def start_job(page: dict[str, str]) -> None:
    """A retry has the same token, so the service can tell that it has the job already."""
    outside.submit_scan(page["scan"], fanfold.current().token)


def merge(event: dict[str, Any]) -> dict[str, str]:
    """The pages are in their own order, whatever order the answers came in."""
    pages = list(fanfold.members(event))
    text = "\n".join(page["result"] for page in pages)
    return {"title": pages[0]["input"]["title"], "text": text}

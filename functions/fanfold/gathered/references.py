"""How a reduced event refers to members that are too large to hold."""

import re
from typing import NamedTuple

from fanfold.contract.storage import MEMBERS

_FORM = f"s3://([a-z0-9.-]+)/{MEMBERS}([0-9a-f]{{32}})/\\?pages=([0-9]{{1,5}})"


class Reference(NamedTuple):
    bucket: str  # of the reducer or loop that gathered them
    group: str
    pages: int

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{MEMBERS}{self.group}/?pages={self.pages}"


def page_key(group: str, page: int) -> str:
    return f"{MEMBERS}{group}/{page}"


def references_in(text: str) -> list[Reference]:
    """A handler may put a reduced event anywhere in its result, so only the text can tell."""
    found = re.findall(_FORM, text) if "?pages=" in text else ()
    return sorted({Reference(bucket, group, int(pages)) for bucket, group, pages in found})

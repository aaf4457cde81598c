"""Takes a group from closing to emitted, with one set of members.

Only once a group is closing are its pages frozen, which saves each to the bucket for good. A result
that arrives after that still counts if it reached the frozen page, and otherwise it is late.
Every step can be repeated, and whoever finds a group closing finishes the job.
"""

from functools import reduce

from fanfold.aws.table import Row, key_of
from fanfold.contract.codec import dumps, loads
from fanfold.contract.kinds import DROPPED, Payload
from fanfold.contract.limits import LONGEST_MEMORY
from fanfold.contract.storage import OPEN_INDEX
from fanfold.contract.tasks import Freeze
from fanfold.gathered import pages, reduced
from fanfold.reducer.heads import BY_ITSELF, CLOSING, EMITTED, Heads, about_group, group_of


def _tally_name(section: range) -> str:
    return f"tally_{section.start}_{section.stop}"


def freezes_pages(head: Row) -> bool:
    """An operator has a copy of an abandoned group's members, but not of later ones."""
    return bool(head.get("abandoned") != BY_ITSELF)


class Closer:
    def __init__(self, heads: Heads) -> None:
        self._heads = heads
        self._runtime = heads.runtime
        self._sizes = heads.runtime.cloud.sizes

    def finish(self, head: Row) -> None:
        runtime, tally = self._runtime, self._frozen(head) if freezes_pages(head) else pages.Tally()
        if tally is None:
            return
        if "abandoned" in head:
            runtime.log(about_group(head)._replace(scopes=()), 0, outcome="abandoned")
            runtime.sender.send(self._heads.handler, about_group(head).ended(DROPPED))
        else:
            self._emit(head, tally)
        emitted: Row = {"state": EMITTED, OPEN_INDEX: None, "cause": None}
        if self._heads.config.strategy == "all":
            # An item may be redriven for months, and must not open its group a second time.
            emitted["expires"] = int(runtime.cloud.now()) + LONGEST_MEMORY
        self._heads.table.update(key_of(head), values=emitted)

    def freeze_section(self, task: Freeze) -> Row | None:
        """Return the head if every section is frozen now. Each adds its tally to the head."""
        head: Row | None = self._heads.read(task.group)
        section = range(*task.pages)
        if head and head["state"] == CLOSING and _tally_name(section) not in head:
            tally = {_tally_name(section): dumps(self._freeze(head, section))}
            head = self._heads.table.update(key_of(head), values=tally, expect={"state": CLOSING})
        return head if head and self._whole_tally(head) else None

    def _frozen(self, head: Row) -> pages.Tally | None:
        """None if the group is so long that other invocations must freeze its sections first."""
        sections = self._sizes.sections(head["total"])
        if len(sections) <= 1:
            return self._freeze(head, range(self._sizes.page_count(head["total"])))
        if (tally := self._whole_tally(head)) is None:
            for section in sections:
                if _tally_name(section) not in head:
                    self._heads.later(head, Freeze(group_of(head), [section.start, section.stop]))
        return tally

    def _freeze(self, head: Row, section: range) -> pages.Tally:
        tally, total = pages.Tally(section.start), head["total"]
        for page in section:
            frozen = pages.freeze(self._heads.table, self._runtime.objects, group_of(head), page)
            tally = tally.plus(frozen, len(self._sizes.positions(page, total)))
        return tally

    def _whole_tally(self, head: Row) -> pages.Tally | None:
        names = [_tally_name(section) for section in self._sizes.sections(head["total"])]
        if not all(name in head for name in names):
            return None
        return reduce(pages.Tally.then, (pages.Tally(*loads(head[name])) for name in names))

    def _emit(self, head: Row, tally: pages.Tally) -> None:
        runtime, group, total = self._runtime, group_of(head), head["total"]
        message, started = about_group(head), runtime.cloud.now()
        event = reduced.build(
            runtime.objects, runtime.wiring.component, message.chain, group, total, tally
        )
        runtime.sender.post(self._heads.handler, message.with_body(Payload(event)))
        seconds = runtime.cloud.now() - started
        runtime.log(message._replace(scopes=()), seconds, outcome="closed", items=tally.members)

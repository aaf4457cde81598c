"""`BufferedWorker`: a queue, and a worker that takes from it at its own pace."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

import pulumi
import pulumi_aws as aws

from pulumi_fanfold import intake
from pulumi_fanfold.component import Component
from pulumi_fanfold.config.settings import SettingKeywords
from pulumi_fanfold.handler import HandlerLike, as_handler
from pulumi_fanfold.inbox import QUEUE_RETRIES, Inbox
from pulumi_fanfold.patterns import check_jmespath
from pulumi_fanfold.triggers import Trigger
from pulumi_fanfold.worker import Job


class BufferedWorker(Component):
    """A queue and a batched worker, in which each item succeeds or fails alone.

    :param fifo: Keep each group's order. A dead letter unblocks its group.
    :param group_by: A JMESPath to the FIFO group. Without it, there is one group.
    :param dedupe_by: A JMESPath to what makes two messages the same, within five minutes.
    """

    queue: "aws.sqs.Queue"

    def __init__(
        self,
        name: str,
        worker: HandlerLike,
        fifo: bool = False,
        group_by: str | None = None,
        dedupe_by: str | None = None,
        *,
        to: Any = None,
        triggers: Sequence[Trigger] = (),
        opts: pulumi.ResourceOptions | None = None,
        **settings: Unpack[SettingKeywords],
    ) -> None:
        handler = as_handler(worker)
        for option, expression in {"group_by": group_by, "dedupe_by": dedupe_by}.items():
            if expression is not None:
                check_jmespath(f"{name}: {option}", expression)
                if not fifo:
                    raise ValueError(f"{name}: {option} needs fifo=True.")
        triggers = intake.checked(name, triggers)
        parts = self._begin("BufferedWorker", name, to, settings, opts)

        own = parts.settings_for("worker", handler, retries=QUEUE_RETRIES)
        inbox = Inbox(parts, "worker", own, fifo=bool(fifo))
        self.queue = inbox.queue
        entry = replace(inbox.target, joins=parts.joins).having(
            group_by=group_by, dedupe_by=dedupe_by, serial=own.concurrency == 1
        )
        options, grants = intake.fanout_access([] if fifo else triggers)
        inbox.consume(
            Job("worker", "worker", own, handler, parts.to, {"queue": entry}, options, grants)
        )
        intake.connect(parts, triggers, entry, inbox=None if fifo else inbox, fifo=bool(fifo))
        self._finish(entry)

"""Stops runs of the release (0.2.0, 2874e49) halfway, and writes what it stored to `recording/`.

    mkdir ../release && git archive 2874e49 | tar -x -C ../release
    PYTHONPATH=../release/components:../release/functions:../release/tools:tests \\
        python -m release.format2.record

It reaches into the release's memory stack, so it runs on no other version.
"""

from contextlib import contextmanager
from unittest.mock import patch

from fanfold_tools import memory_stack
from fanfold_tools.memory.errors import AwsError
from fanfold_tools.memory.sandbox import Sandbox
from fanfold_tools.memory.services.queue import Queue
from fanfold_tools.operations.pause import pause
from release.format2.program import LARGE, WIDE, midwork
from release.format2.recorder import Recorder
from release.program import config

# A chunk of a list ends once it is past 1 MB.
CHUNK = "x" * 1_100_000
RECOVERY, RESULT, RETRY = '"recovery":["', '"is_result":true', '"attempt":1'


@contextmanager
def refusing_queue(r, name, having=""):
    """SQS refuses these messages, whoever sends them."""
    send, refuser = Queue.send, r.queue(name)

    def refuse(queue, entry):
        if queue is refuser and having in entry["MessageBody"]:
            raise AwsError("AccessDenied", "Access to the resource is denied.")
        return send(queue, entry)

    with patch.object(Queue, "send", refuse):
        yield
        r.stack.wait()


def move_by_policy(r, name, having):
    """Use up the deliveries of a parked message, as throttles would."""
    queue, message = r.unpark(name, having)
    message.receives = int(queue.redrive["maxReceiveCount"])
    queue.add(message)
    r.stack.wait()


def leave_what_takes_days(r):
    r.send("count", "overdue 1", chain="overdue")
    r.send("approval", "unanswered")
    r.send("order", "done", f"done {LARGE}", chain=["done", "done, large"])
    r.send("order", "first of two", chain="two results")
    r.stack.advance("1m")
    r.send("order", "second of two", chain="two results")
    r.post("keyed and done")
    r.send("order", "timer refused", chain="timer refused")
    r.send("approval", "settled")
    r.resume("settled", "yes")
    r.stack.advance("20m")
    with refusing_queue(r, "hour.timer", "timer refused"):
        r.stack.advance("1h")
    r.stack.advance("3d")


def leave_our_dead_letters(r):
    for name in ("steps", "queue"):
        r.send(name, f"{name} fails", f"{name} fails {LARGE}")
        r.send(name, f"{name} fails, pager down")
        with refusing_queue(r, "out"):
            r.send(name, f"{name} result refused")
    r.send("queue", "hopeless")
    r.send("fifo", {"group": "letter", "run": "fifo fails"})
    r.queue("fragile.worker").send({"MessageBody": '{"_fanfold":{"v":99}}'})
    r.send("spray", ["item", "item fails", "item dropped"])
    r.send("direct", ["direct", "direct fails"])
    r.send("both", "branch fails")
    r.send("spray", ["first use"], id="reused")
    r.send("spray", ["second use"], id="reused")
    r.send("loop", ["turn 0", "turn 1 fails", "turn 2"])
    r.send("until", {"turns": [], "fails at": 1})
    r.send("count", "closed 1", "closed 2", "late", chain="closed")
    r.send("keyed", {"no key": 1})
    r.send("when", "when 1", "when 2 fails", chain="when")
    with r.denying("count.join", "invoke"):
        r.send("count", "closing 1", "closing 2", chain="closing")
    with r.denying("steps.fanfold-relay", "invoke"):
        r.send("steps", "relay gave up, fails")
    with r.crashing("direct.worker"):
        r.send("direct", ["crashed"])

    r.send("approval", "start fails", "job failed", "answer refused")
    r.resume("job failed", error="no paper")
    with refusing_queue(r, "out"):
        r.resume("answer refused", "yes")
    with r.denying("approval.start", "send_message", "send_message_batch", to="approval.settle"):
        r.send("approval", "started but not held")
    with r.parking("approval.start", RETRY):
        r.send("approval", "answered early, then fails")
    r.resume("answered early, then fails", "early")
    queue, retry = r.unpark("approval.start", "answered early, then fails")
    queue.add(retry)


def leave_letters_of_aws(r):
    for name, payload in (
        ("queue", "queue moved"),
        ("fifo", {"group": "moved", "run": "fifo moved"}),
    ):
        with r.parking(f"{name}.worker"):
            r.send(name, payload)
        move_by_policy(r, f"{name}.worker", "moved")
    with r.parking("pages.worker"):
        r.send("pages", ["page moved"], chain="moved")
    move_by_policy(r, "pages.worker", "moved")
    with r.parking("steps.fanfold-relay"):
        r.send("steps", "retry moved, fails")
        with r.crashing("steps.stamp"):
            r.send("steps", "record moved")
    move_by_policy(r, "steps.fanfold-relay", "retry moved")
    move_by_policy(r, "steps.fanfold-relay", "record moved")

    with refusing_queue(r, "spray.worker"):
        r.send("spray", ["refused by its queue"])
    with refusing_queue(r, "queue.worker"):
        r.publish("refused from a topic")
        r.put_event("shop", "refused from a rule")
    with r.undeliverable():
        r.stack.fire_schedules()
        for route in ("queue", "component"):
            r.put_event(route, f"routed to {route}", r.stack.outputs["router"])
    # An event that has come from another bus cannot be passed on to a third.
    event = {"version": "0", "id": "e1", "detail-type": "t", "source": "bus", "resources": []}
    event["detail"] = {"run": "routed to bus"}
    r.account.events._route(r.stack.outputs["router"], event, is_forwarded=True)

    with patch.object(r.account.faults, "strikes", lambda kind, *_, **__: "stream" in kind):
        r.send("spray", ["lost by the stream"])
    with r.crashing("loop.worker"), patch.object(Sandbox, "invoke", _unreachable(Sandbox.invoke)):
        r.send("loop", ["unreachable 0", "unreachable 1"])


def _unreachable(invoke):
    def refuse(sandbox, event, request_id):
        if "status" in event.get("_fanfold", {}).get("task", {}):
            raise PermissionError("the state machine may not invoke it")
        return invoke(sandbox, event, request_id)

    return refuse


def leave_runs(r):
    r.send("order", "order fails", chain="failed step")
    r.send("pages", ["page 0", "page 1 fails", "page 2 fails"], chain="failed items")
    r.send("tour", ["stop 0", "stop 1 fails"], chain="failed loop")
    r.send("order", "dropped", chain="dropped")
    r.send("order", "cancelled and fails", chain="cancelled letter")
    with r.parking("proof.worker", '"marker"'):
        r.send("pages", ["sheet 0", "sheet 1 fails"], chain="status on its way")
    with r.parking("pages.worker", "leaf 1"):
        r.send("pages", ["leaf 0", "leaf 1"], chain="cancelled items")
    with r.parking("runs.record"):
        r.send("order", "arriving", chain="arriving")
        r.stack.advance("62m")
    r.send("order", "waiting", f"waiting {LARGE}", chain=["waiting", "waiting, large"])
    r.send("order", "to cancel", "cancelled wait", chain=["to cancel", "cancelled wait"])
    with r.parking_events("order.last"):
        r.post("keyed and running")
    for chain in ("cancelled letter", "cancelled items", "cancelled wait"):
        assert r.stack.cancel("runs", chain)


def leave_callbacks(r):
    r.send("approval", "scheduled", "never answered, falls back", "by ref")
    r.stack.advance("20m")
    r.send("approval", "queued", f"large: {LARGE}", "answered", "error, falls back")
    r.send("approval", "given an id", id="approval-1")
    r.send("approval", "recovering, falls back")
    with r.parking("approval.settle"):
        r.resume("answered", LARGE)
        r.resume("error, falls back", error="no paper")
    with r.parking("approval.start", RECOVERY):
        r.resume("recovering, falls back", error="no ink")
    with r.parking("approval.start", RETRY):
        r.send("approval", "answered early, fails")
    r.resume("answered early, fails", "early")


def leave_open_groups(r):
    r.send("count", "open 1", chain="open", id="open-1")
    r.send("keyed", {"key": 7, "n": 1}, id="seen")
    r.send("keyed", *({"key": "full", "n": n} for n in (1, 2, 3)))
    r.send("partial", "partial 1", "partial 2", chain="partial")
    r.send("spray", ["finished"], id="finished-list")
    with r.parking("spray.worker", "half 2"):
        r.send("spray", ["half 0", "half 1", "half 2"])
    with r.parking("wide.worker", "wide 3"):
        r.send("wide", [*(f"wide {n} {WIDE}" for n in range(3)), "wide 3"])
    with r.parking("second.worker", "lossy 3", '"marker"'):
        r.send("lossy", ["lossy 0", "lossy 1 dropped", "lossy 2 hopeless", "lossy 3"])
    with r.parking_events("inner.load", "in b"):
        r.send("nested", [["in a 0", "in a 1"], ["in b 0"], []], id="open-list")
    packs = '"start":0', '"start":2,', '"start":98'
    with r.parking("long.worker-packs", *packs), r.parking("long.worker", RETRY):
        r.send("long", [*range(50), -1, *range(51, 100)])
    move_by_policy(r, "long.worker-packs", '"start":2,')
    with r.denying("long.load", "publish", "publish_batch"), r.parking("long.fanfold-relay"):
        r.send("long", [CHUNK, CHUNK + "x", CHUNK + "xx", 5])
    with r.parking_events("count.handler"):
        r.send("count", "invoked 1", "invoked 2", chain="invoked")
    with r.parking("reader.worker"):
        r.send("large", f"large 1 {LARGE}", "large 2", chain="large")


def leave_messages(r):
    with r.parking("queue.worker"):
        r.send("queue", "queued", f"queued {LARGE}", {"run": "queued object"})
        r.queue("queue.worker").send({"MessageBody": "queued by other code"})
        r.publish("queued from a topic")
        r.put_event("shop", "queued from a rule")
    for name, waiting in (("queue", "queue.worker"), ("steps", "steps.fanfold-relay")):
        with r.parking(waiting, RETRY):
            r.send(name, f"{name} retry fails, counted")
        with r.parking(waiting, RECOVERY):
            r.send(name, f"{name} fails and falls back")
        with r.parking(waiting, RESULT), refusing_queue(r, "out"):
            r.send(name, f"{name} result kept")
    with r.parking("steps.fanfold-relay"), r.crashing("steps.stamp"):
        r.send("steps", "crash record, counted")
    with r.parking_events("steps.stamp"):
        r.stack.send("steps", "route", steps=["stamp", "stamp", "last"])

    pause(r.stack, "paused")
    pause(r.stack, "paused-step")
    r.send("paused", "paused item")
    r.send("paused-step", "paused step, counted")
    with r.streams_stopped():
        r.send("count", "unread 1", "unread 2", chain="unread")
        r.send("spray", ["unread item"])


def leave_notes(r):
    """These stay in their queues, and what has become of them is noted in the bucket."""
    with r.crashing("fragile.worker"):
        r.stack.send("fragile", "suspect, counted")
        r.run_until(lambda: r.notes("fragile"))
    r.stop_reading("fragile.worker")

    for text in ("in order 1 fails, counted", "in order 2", "in order 3"):
        r.stack.send("fifo", {"group": "ordered", "run": text})
    r.stack.send("fifo", {"group": "kept", "run": "fifo result kept"})
    before = len(r.notes("fifo"))
    with r.denying("fifo.worker", "send_message", "send_message_batch", to="out"):
        r.run_until(lambda: len(r.notes("fifo")) == before + 2)
        r.stop_reading("fifo.worker")


def leave_what_is_under_way(r):
    r.send("window", "window 1", "window 2", chain="window")
    r.send("nap", "nap", f"nap {LARGE}")
    for name in ("rated", "rated-step"):
        for n in range(3):
            r.stack.send(name, f"{name} {n}")
    r.stack.send("loop", ["running 0", "running 1", "running 2"])
    r.stack.send("until", {"turns": []})
    r.stack.advance("30s", wait=False)


def main():
    with memory_stack(midwork, config=config("release")) as stack:
        r = Recorder(stack)
        for leave in (
            leave_what_takes_days,
            leave_our_dead_letters,
            leave_letters_of_aws,
            leave_notes,
            leave_runs,
            leave_open_groups,
            leave_callbacks,
            leave_messages,
        ):
            leave(r)
            stack.wait()
        letters = r.letters()
        leave_what_is_under_way(r)
        r.save(letters=letters)


if __name__ == "__main__":
    main()

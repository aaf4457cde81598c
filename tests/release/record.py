"""Stops runs of the release (0.1.0, df494ac) halfway, and writes what it stored to `recording/`.

    git worktree add ../release df494ac
    python -m venv ../release-venv && ../release-venv/bin/pip install '../release[local]'
    cd tests && ../../release-venv/bin/python -m release.record

It uses the release's internals, so it runs on no other version.
"""

import json
import time
from contextlib import contextmanager

from fanfold.message import Message
from fanfold.sender import Sender
from fanfold.wiring import Target

from fanfold_tools import local_stack
from release.program import config, upgraded
from release.stored import HOLD_DATA, save

LARGE = "x" * 300_000
# A chunk of a list ends once it is past 1 MB.
CHUNK = "x" * 1_100_000


class Recorder:
    def __init__(self, stack):
        self.stack = stack
        self.sqs, self.functions = stack.client("sqs"), stack.client("lambda")
        self.invocations = []

    def named(self, kind, name):
        [found] = [each for each in self.stack.run.of_type(kind) if each.name == name]
        return found

    def send(self, name, *payloads, chain=None):
        for payload in payloads:
            self.stack.send(name, payload, chain=chain)
        self.stack.wait(timeout=240)

    def put_event(self, source, run, bus="default"):
        entry = {"Source": source, "DetailType": "t", "Detail": json.dumps({"run": run})}
        self.stack.client("events").put_events(Entries=[entry | {"EventBusName": bus}])

    def publish(self, text):
        region = {"region": {"DataType": "String", "StringValue": "eu"}}
        self.stack.client("sns").publish(
            TopicArn=self.stack.outputs["news"], Message=text, MessageAttributes=region
        )

    @contextmanager
    def denied(self, role, action, resource="*"):
        names = {"RoleName": self.named("Role", role).outputs["name"], "PolicyName": "outage"}
        statement = {"Effect": "Deny", "Action": action, "Resource": resource}
        policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
        self.stack.client("iam").put_role_policy(**names, PolicyDocument=policy)
        yield
        self.stack.wait(timeout=240)
        self.stack.client("iam").delete_role_policy(**names)

    @contextmanager
    def closed_queue(self, name):
        url = self.queue(name, "worker")
        before = self.sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["Policy"])
        self.sqs.set_queue_attributes(QueueUrl=url, Attributes={"Policy": ""})
        yield
        self.stack.wait()
        self.sqs.set_queue_attributes(QueueUrl=url, Attributes=before["Attributes"])

    def queue(self, name, role, kind="queues"):
        return self.stack.component(name)[kind][role]["url"]

    def switch(self, service, enabled, queue=""):
        """Start or stop the reading of queues, or of tables' streams."""
        pages = self.functions.get_paginator("list_event_source_mappings").paginate()
        for mapping in pages.build_full_result()["EventSourceMappings"]:
            is_meant = f":{queue}" in mapping["EventSourceArn"]
            if is_meant and mapping["EventSourceArn"].split(":")[2] == service:
                self.functions.update_event_source_mapping(UUID=mapping["UUID"], Enabled=enabled)

    def receive(self, url, wait=0):
        asking = {"AttributeNames": ["All"], "MessageAttributeNames": ["All"]}
        answer = self.sqs.receive_message(QueueUrl=url, WaitTimeSeconds=wait, **asking)
        return answer.get("Messages", [None])[0]

    def delete(self, url, message):
        self.sqs.delete_message(QueueUrl=url, ReceiptHandle=message["ReceiptHandle"])

    def deliver_one(self, name, role):
        """Do a stopped mapping's work for one message."""
        url = self.queue(name, role)
        message = self.receive(url, wait=10)
        arn = self.sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["QueueArn"])
        record = {
            "messageId": message["MessageId"],
            "receiptHandle": message["ReceiptHandle"],
            "body": message["Body"],
            "attributes": message["Attributes"],
            "messageAttributes": {},
            "eventSource": "aws:sqs",
            "eventSourceARN": arn["Attributes"]["QueueArn"],
        }
        answer = self.functions.invoke(
            FunctionName=self.stack.component(name)["functions"][role]["name"],
            Payload=json.dumps({"Records": [record]}),
        )
        if not json.load(answer["Payload"])["batchItemFailures"]:
            self.delete(url, message)
        self.stack.wait()

    def intercept(self, name, role):
        """Lambda's own queue cannot be read, so take its events from their failure records."""
        url = self.queue(name, role, "dead_letter_queues")
        while message := self.receive(url):
            record = json.loads(message["Body"])
            function = record["requestContext"]["functionArn"].split(":")[6]
            self.invocations.append({"function": function, "event": record["requestPayload"]})
            self.delete(url, message)

    def redrive(self, name):
        assert self.stack.redrive(name) == 1

    def rows(self):
        scan = self.stack.client("dynamodb").get_paginator("scan")
        return {
            name: scan.paginate(TableName=name).build_full_result()["Items"]
            for name in (table.outputs["name"] for table in self.stack.run.of_type("Table"))
        }

    def objects(self):
        s3, found = self.stack.client("s3"), {}
        for bucket in (each.outputs["bucket"] for each in self.stack.run.of_type("Bucket")):
            for each in s3.list_objects_v2(Bucket=bucket, Prefix="data/").get("Contents", []):
                body = s3.get_object(Bucket=bucket, Key=each["Key"])["Body"]
                found.setdefault(bucket, {})[each["Key"]] = body.read().decode()
        return found

    def messages(self):
        found = {}
        for queue in self.stack.run.of_type("Queue"):
            url, name = queue.outputs["url"], queue.outputs["name"]
            while queue.name != "out" and (message := self.receive(url)):
                system = message["Attributes"]
                kept = {
                    "id": message["MessageId"],
                    "body": message["Body"],
                    "attributes": message.get("MessageAttributes"),
                    "group": system.get("MessageGroupId"),
                    "deduplication": system.get("MessageDeduplicationId"),
                }
                found.setdefault(name, []).append({k: v for k, v in kept.items() if v})
                self.delete(url, message)
        return found

    def schedules(self):
        scheduler = self.stack.client("scheduler")
        declared = {each.outputs["name"] for each in self.stack.run.of_type("Schedule")}
        jobs = [
            scheduler.get_schedule(Name=each["Name"], GroupName=each["GroupName"])
            for each in scheduler.list_schedules()["Schedules"]
            if each["Name"] not in declared
        ]
        return [
            {
                "at": job["ScheduleExpression"][3:-1],
                "queue": job["Target"]["Arn"].split(":")[5],
                "body": job["Target"]["Input"],
            }
            for job in jobs
        ]

    def executions(self):
        """An execution keeps the definition that it started with."""
        states, found = self.stack.client("stepfunctions"), []
        for machine in self.stack.run.of_type("StateMachine"):
            arn = machine.outputs["arn"]
            [run] = states.list_executions(stateMachineArn=arn, statusFilter="RUNNING")[
                "executions"
            ]
            events = states.get_execution_history(executionArn=run["executionArn"])["events"]
            entered = [e["stateEnteredEventDetails"] for e in events if "Entered" in e["type"]]
            definition, state = machine.inputs["definition"], entered[-1]["input"]
            found.append({"machine": arn, "definition": definition, "state": state})
        return found


def leave_invocations(r):
    with r.denied("long--load", "sns:Publish"):
        r.send("long", [CHUNK, CHUNK + "x", CHUNK + "xx", CHUNK + "xxx", 5])
    r.intercept("long", "load")
    r.stack.send("steps", "invoked step fails", steps=["stamp", "stamp", "last"])
    r.stack.wait()
    r.intercept("steps", "stamp")
    r.send("direct", ["invoked item", "invoked item fails"])
    r.intercept("direct", "worker")
    with r.denied("count--handler", "sqs:SendMessage", r.named("Queue", "out").outputs["arn"]):
        r.send("count", "invoked group 1", "invoked group 2", chain="invoked")
    r.intercept("count", "handler")


def leave_dead_letters(r):
    for name in ("steps", "relayed", "queue", "fifo"):
        r.send(name, f"{name} fails", f"{name} fails {LARGE}")
    r.sqs.send_message(QueueUrl=r.queue("queue", "worker"), MessageBody='{"_fanfold":{"v":99}}')
    r.stack.wait()
    for name in ("queue", "fifo"):
        r.switch("sqs", False, f"{name}--")
        r.stack.send(name, f"{name} moved by its policy")
        asking = {"QueueUrl": r.queue(name, "worker"), "VisibilityTimeout": 0, "WaitTimeSeconds": 0}
        while r.sqs.receive_message(**asking).get("Messages"):
            pass
        r.switch("sqs", True, f"{name}--")
    with r.closed_queue("queue"):
        r.publish("refused from a topic")
    with r.closed_queue("spray"):
        r.send("spray", ["refused by its queue"])
    r.send("spray", ["item", "item fails", "item dropped"])
    r.send("long", [*range(1001), -1])
    permission = r.named("Permission", "direct--worker")
    r.functions.remove_permission(
        FunctionName=permission.inputs["function"], StatementId=permission.outputs["statementId"]
    )
    r.send("direct", ["refused by its function"])

    [target] = [t for t in r.stack.run.of_type("EventTarget") if t.name.startswith("queue")]
    [role] = [
        x for x in r.stack.run.of_type("Role") if x.outputs["arn"] == target.inputs["roleArn"]
    ]
    with r.denied(role.name, "sqs:SendMessage"):
        r.put_event("shop", "refused from a rule")
    for route in ("queue", "component", "bus", "transformed"):
        with r.denied(f"router--fanfold-rule-{route}", "*"):
            r.put_event(route, f"routed to {route}", r.stack.outputs["router"])
    entry = r.stack.component("queue")["entry"]["arn"]
    with (
        r.denied("steps--fanfold-scheduler", "lambda:InvokeFunction"),
        r.denied("queue--fanfold-scheduler", "sqs:SendMessage", entry),
    ):
        r.stack.fire_schedules()

    r.send("loop", ["turn 0", "turn 1 fails", "turn 2"])
    with r.denied("loop--fanfold-machine", "lambda:InvokeFunction"):
        r.send("loop", ["unreachable 0", "unreachable 1"])

    with r.denied("all--join", "dynamodb:UpdateItem"):
        r.send("spray", ["lost by the stream"])
    with r.denied("count--join", "lambda:InvokeFunction"):
        r.send("count", "closing 1", "closing 2", chain="closing")
    r.send("count", "closed 1", "closed 2", "late", chain="closed")
    r.send("when", "when 1", "when 2 fails", chain="when")


def leave_open_groups(r):
    r.send("count", "open 1", chain="open")
    r.stack.send("keyed", {"key": 7, "n": 1}, id="seen")
    r.send("keyed", {"key": "full", "n": 1}, {"key": "full", "n": 2}, {"key": "full", "n": 3})
    r.send("partial", "partial 1", "partial 2", chain="partial")
    r.send("overdue", "overdue 1", chain="overdue")
    r.send("overdue", "extended 1", chain="extended")
    while len(r.stack.dead_letters("overdue")) < 2:
        time.sleep(1)


def leave_queued_messages(r):
    r.switch("sqs", False)
    assert r.stack.redrive("overdue", chain="extended") == 1
    assert r.stack.redrive("count", function="join") == 1
    r.send("window", "window 1", "window 2", chain="window")
    r.send("large", f"large 1 {LARGE}", "large 2", chain="large")

    r.send("queue", "queued", f"queued {LARGE}", {"run": "queued object"})
    r.sqs.send_message(QueueUrl=r.queue("queue", "worker"), MessageBody="queued by other code")
    r.publish("queued from a topic")
    r.put_event("shop", "queued from a rule")
    r.send("fifo", "hopeless", "in order 1", "in order 2", "in order 3")
    r.deliver_one("fifo", "worker")

    r.send("relayed", "waiting retry fails")
    r.deliver_one("relayed", "fanfold-relay")
    r.send("relayed", "failure record fails")

    r.send("spray", ["half 0", "half 1", "half 2"])
    r.deliver_one("spray", "worker")
    r.send("lossy", ["lossy 0", "lossy 1 dropped", "lossy 2 fails", "lossy 3"])
    for _ in range(3):
        r.deliver_one("lossy", "worker")
    # The tolerant group closes without it, and a redrive would race with that.
    r.sqs.purge_queue(QueueUrl=r.queue("lossy", "worker", "dead_letter_queues"))


def leave_unread_rows(r):
    r.switch("dynamodb", False)
    r.send("count", "unread 1", "unread 2", chain="unread")
    r.deliver_one("spray", "worker")


def leave_executions(r):
    r.stack.send("loop", ["running 0", "running 1 hangs", "running 2"])
    r.stack.send("until", {"turns": []})
    positions = None
    while positions != [1, 2]:
        time.sleep(5)
        states = [json.loads(each["state"]) for each in r.executions()]
        positions = sorted(state["_fanfold"]["task"]["position"] for state in states)


def leave_unread_retry(r):
    """What is left when `retries` is lowered, and the relay goes, while a retry is waiting."""
    steps = r.stack.component("steps")
    queue = Target("queue", "arn:aws:sqs:us-east-1::", r.queue("steps", "fanfold-relay"))
    task = {"retry": steps["functions"]["stamp"]["name"], "task": {}}
    waiting = Message("unread", "unread", "unread retry", route=("last",), attempt=1, task=task)
    Sender(r.stack.cloud, "record").post(queue._replace(bucket=steps["bucket"]), waiting)


def main():
    with local_stack(upgraded, config=config("release")) as stack:
        r = Recorder(stack)
        leave_invocations(r)
        leave_dead_letters(r)
        leave_open_groups(r)
        leave_queued_messages(r)
        noticed = r.rows()
        leave_unread_rows(r)
        unread = {t: [x for x in rows if x not in noticed[t]] for t, rows in r.rows().items()}
        leave_executions(r)
        rows = {t: [x for x in rows if x not in unread[t]] for t, rows in r.rows().items()}
        letters = [
            {"where": x.where, "error": x.error, "chain": x.chain, "payload": x.payload}
            for x in stack.dead_letters()
        ]
        holders = [each for each in stack.resources if each.type in HOLD_DATA]
        leave_unread_retry(r)
        save(
            stack.endpoint,
            release={"at": int(time.time()), "ref": stack.outputs["ref"]},
            resources={each.urn: each.outputs["arn"] for each in holders},
            manifests={m["bucket"]: json.dumps(m) for m in stack.components.values()},
            letters=letters,
            rows=rows,
            unread_rows={table: rows for table, rows in unread.items() if rows},
            objects=r.objects(),
            schedules=r.schedules(),
            executions=r.executions(),
            invocations=r.invocations,
            messages=r.messages(),
        )


if __name__ == "__main__":
    main()

"""The program that the release ran, and that today's code is deployed over.

Physical names follow from this function's name and the components' names, so keep them.
"""

from pathlib import Path

import pulumi
import pulumi_aws as aws

import pulumi_fanfold as ff

APP = Path(__file__).parent / "app"


def config(version):
    return {"version": version, "fanfold:defaults": {"retries": 0}}


def upgraded():
    out = aws.sqs.Queue("out", max_message_size=2**20)
    news = aws.sns.Topic("news")
    version = pulumi.Config().require("version")
    env = {"VERSION": version, "OUT": out.url}

    def work(function, **settings):
        return ff.Handler(f"{APP}/work.{function}", env=env, grants=[ff.write(out)], **settings)

    def daily(run):
        return ff.Schedule("rate(1 day)", payload={"run": run})

    stamp, listed = work("stamp"), work("listed")
    steps = {"stamp": stamp, "last": work("last")}
    ff.ComposablePipeline("steps", steps, triggers=[daily("scheduled step")], to=out)
    ff.ComposablePipeline("relayed", steps, retries=3, to=out)
    triggers = [ff.Topic(news), ff.Events({"source": ["shop"]}), daily("scheduled item")]
    queue = ff.BufferedWorker("queue", work("with_attributes"), triggers=triggers, to=out)
    ff.BufferedWorker("fifo", stamp, fifo=True, retries=2, to=out)

    patient = work("stamp", timeout="10m")
    ff.LoopingStateMachine("loop", worker=patient, finish=listed, on_error=work("on_error"), to=out)
    ff.LoopingStateMachine(
        "until", worker=work("turn", timeout="10m"), until={"done": True}, to=out
    )

    every = ff.Reducer("all", ff.All(), listed, to=out)
    ff.SprayFanout("spray", worker=stamp, to=every)
    ff.SprayFanout("direct", worker=stamp, buffer=False, to=every)
    ff.SprayFanout("long", worker=work("measure"), batch_size=200, to=every)
    tolerant = ff.Reducer("tolerant", ff.All(tolerate=1), work("report"), to=out)
    ff.SprayFanout("lossy", to=ff.BufferedWorker("second", stamp, to=tolerant), worker=stamp)
    reader = ff.BufferedWorker("reader", listed, to=out)
    ff.Reducer("large", ff.Count(2), to=reader)

    ff.Reducer("count", ff.Count(2), listed, to=out)
    ff.Reducer("keyed", ff.Count(2), listed, group_by="key", to=out)
    deadline = "1s" if version == "release" else "1h"
    ff.Reducer("overdue", ff.Count(2), listed, deadline=deadline, to=out)
    ff.Reducer("partial", ff.Count(9), listed, deadline="20m", on_deadline="partial", to=out)
    ff.Reducer("window", ff.Window(1), listed, to=out)
    ff.Reducer("when", ff.When(work("is_third")), listed, to=out)

    other = aws.cloudwatch.EventBus("other", name="other")
    ff.BufferedWorker("behind-bus", stamp, triggers=[ff.Events({"source": ["bus"]}, other)], to=out)
    routes = {
        "queue": ff.Route({"source": ["queue"]}, out),
        "component": ff.Route({"source": ["component"]}, queue),
        "bus": ff.Route({"source": ["bus"]}, other),
        "transformed": ff.Route({"source": ["transformed"]}, out, {"picked": "$.detail.run"}),
    }
    router = ff.EventRouter("router", routes)

    exports = {"out": out.url, "news": news.arn, "router": router.bus.name, "ref": every.ref}
    for name, value in exports.items():
        pulumi.export(name, value)

"""The program that the release ran, and that today's code is deployed over.

Physical names follow from this function's name and the components' names, so keep them.
"""

from pathlib import Path

import pulumi
import pulumi_aws as aws

import pulumi_fanfold as ff

JOBS = Path(__file__).parent / "app" / "jobs"
LARGE = "x" * 300_000
# A few results of this size go to S3 together, as a bundle.
WIDE = "x" * 5000


def midwork():
    out, started = (aws.sqs.Queue(name, max_message_size=2**20) for name in ("out", "started"))
    news = aws.sns.Topic("news")
    env = {"VERSION": pulumi.Config().require("version"), "JOBS": started.url}

    def work(function, **settings):
        return ff.Handler(f"{JOBS}.{function}", env=env, grants=[ff.write(started)], **settings)

    def on_demand(run):
        return ff.Schedule("cron(0 0 1 1 ? 2099)", payload={"run": run})

    stamp, listed, on_error = work("stamp"), work("listed"), work("on_error")
    steps, recovering = {"stamp": stamp, "last": work("last")}, {"on_error": on_error, "to": out}
    scheduled = [on_demand("scheduled step")]
    ff.ComposablePipeline("steps", steps, retries=1, triggers=scheduled, **recovering)
    triggers = [ff.Topic(news), ff.Events({"source": ["shop"]}), on_demand("scheduled item")]
    queue = ff.BufferedWorker("queue", stamp, retries=1, triggers=triggers, **recovering)
    ff.BufferedWorker("fifo", stamp, fifo=True, group_by="group", retries=2, **recovering)
    ff.BufferedWorker("fragile", stamp, retries=2, to=out)
    ff.BufferedWorker("rated", work("stamp", rate="1/m"), to=out)
    ff.ComposablePipeline("rated-step", {"stamp": work("stamp", rate="1/m")}, to=out)
    ff.BufferedWorker("paused", stamp, to=out)
    ff.ComposablePipeline("paused-step", {"stamp": work("stamp", concurrency=3)}, to=out)

    ff.LoopingStateMachine("loop", worker=stamp, finish=listed, wait="1m", **recovering)
    ff.LoopingStateMachine("until", worker=work("turn"), until={"done": True}, wait="1m", to=out)

    every = ff.Reducer("all", ff.All(), listed, to=out)
    ff.SprayFanout("spray", worker=stamp, to=every)
    ff.SprayFanout(
        "nested", to=ff.SprayFanout("inner", to=ff.Reducer("each", ff.All(), listed, to=every))
    )
    ff.SprayFanout("direct", worker=stamp, buffer=False, to=every)
    ff.SprayFanout("long", worker=work("measure"), retries=1, to=every)
    ff.SprayFanout("wide", worker=stamp, to=every)
    ff.Parallel("both", {"stamp": stamp, "last": work("last")}, to=every)
    tolerant = ff.Reducer("tolerant", ff.All(tolerate=1), work("report"), to=out)
    ff.SprayFanout("lossy", worker=stamp, to=ff.BufferedWorker("second", stamp, to=tolerant))

    ff.Reducer("count", ff.Count(2), listed, deadline="3d", to=out)
    ff.Reducer("keyed", ff.Count(2), listed, group_by="key", to=out)
    ff.Reducer("large", ff.Count(2), to=ff.BufferedWorker("reader", listed, to=out))
    ff.Reducer("partial", ff.Count(9), listed, deadline="2h", on_deadline="partial", to=out)
    ff.Reducer("window", ff.Window("10m"), listed, to=out)
    ff.Reducer("when", ff.When(work("is_third")), listed, to=out)

    ff.Delay("nap", "10m", to=out)
    approval = ff.Callback("approval", work("start_job"), deadline="1d", retries=1, **recovering)

    # Every run waits an hour before it ends, so a test can see it go on after a redrive.
    runs = ff.Runs("runs")
    hour = ff.Delay("hour", "1h", to=runs)
    order = ff.ComposablePipeline("order", steps, triggers=[ff.Http(auth="none")], to=hour)
    merge = ff.Reducer("merge", ff.All(), listed, to=hour)
    ff.SprayFanout("pages", worker=stamp, to=ff.BufferedWorker("proof", work("last"), to=merge))
    ff.LoopingStateMachine("tour", worker=stamp, finish=listed, to=hour)

    other = aws.cloudwatch.EventBus("other", name="other")
    ff.BufferedWorker("behind-bus", stamp, triggers=[ff.Events({"source": ["bus"]}, other)], to=out)
    routes = {
        "queue": ff.Route({"source": ["queue"]}, out),
        "component": ff.Route({"source": ["component"]}, queue),
        "bus": ff.Route({"source": ["bus"]}, other),
    }
    router = ff.EventRouter("router", routes)

    refs = {"all": every, "queue": queue, "approval": approval, "order": order, "runs": runs}
    pulumi.export("refs", {name: each.ref for name, each in refs.items()})
    pulumi.export("news", news.arn)
    pulumi.export("router", router.bus.name)

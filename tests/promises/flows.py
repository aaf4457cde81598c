"""The components whose promises are about messages alone."""

import pulumi

import pulumi_fanfold as ff


def declare(lab):
    out = lab.queue("out")

    def work(name, **settings):
        return lab.handler(f"flows.{name}", **settings)

    _identity(lab, work, out)
    _results(lab, work, out)
    _failures(lab, work, out)


def _identity(lab, work, out):
    same, listed, people = work("same"), work("listed"), work("people")
    targets = {
        "fanout": ff.SprayFanout("people-fanout", load=people, worker=same, to=out),
        "loop": ff.LoopingStateMachine("people-loop", same, load=people, finish=listed, to=out),
        "fifo": ff.BufferedWorker("people-fifo", people, fifo=True, to=out),
        "count": ff.Reducer("people-count", ff.Count(2), listed, to=out),
    }
    routes = {
        f"{kind}-{side}": ff.Route({"source": [kind]}, target, {"people": f"$.detail.{side}"})
        for kind, target in targets.items()
        for side in ("buyers", "sellers")
    }
    pulumi.export("deals", ff.EventRouter("deals", routes).bus.name)

    pair = ff.Reducer("pair", ff.Count(2), listed, to=out)
    send_order = lab.sender("flows.send_order", pair)
    # Their functions have one name, and the same code.
    ff.BufferedWorker("fork", same, to=[ff.BufferedWorker(n, send_order) for n in ("bill", "ship")])

    lists = {
        "fanout": ff.SprayFanout("fanout", to=ff.Reducer("all", ff.All(), listed, to=out)),
        "loop": ff.LoopingStateMachine("loop", same, finish=listed, to=out),
    }
    for kind, component in (lists | {"pair": pair}).items():
        ff.BufferedWorker(
            f"retry-to-{kind}", lab.sender("flows.send_then_fail_once", component), retries=1
        )
    ff.BufferedWorker("each-to-fanout", lab.sender("flows.send_each", lists["fanout"]))

    behind = ff.BufferedWorker("whoami", work("whoami"), to=out)
    ff.EventRouter("through", {"all": ff.Route({"source": ["fanfold"]}, behind)})


def _results(lab, work, out):
    listed = work("listed")
    gather = ff.Reducer("gather", ff.All(), listed, to=out)
    ff.SprayFanout("look-up", worker=work("look_up"), to=gather)
    ff.SprayFanout("only-look", worker=work("only_look"), to=gather)
    ff.SprayFanout("async-fanout", load=work("count_up"), worker=work("double"), to=gather)
    ff.ComposablePipeline("async-step", {"double": work("double")}, to=out)
    ff.Reducer("async-when", ff.When(work("is_third")), listed, to=out)
    ff.SprayFanout("drop-fanout", load=work("drop_midway"), to=gather)
    ff.LoopingStateMachine(
        "drop-loop", work("same"), load=work("drop_midway"), finish=listed, to=out
    )

    ff.Reducer("twos", ff.Count(2), listed, triggers=[ff.Topic(lab.topic("clicks"))], to=out)
    ff.Reducer("window", ff.Window(3), listed, triggers=[ff.Queue(lab.queue("views"))], to=out)
    ff.Reducer("by-key", ff.Count(2), listed, group_by="key", to=out)
    triggers = [ff.Queue(lab.queue("notices")), ff.Topic(lab.topic("news"))]
    ff.BufferedWorker("attributes", work("with_attributes"), triggers=triggers, to=out)
    ff.BufferedWorker("keys-worker", work("clashing_keys"), to=out)
    ff.ComposablePipeline("keys-step", {"keys": work("clashing_keys")}, to=out)


def _failures(lab, work, out):
    ff.ComposablePipeline("bank", {"charge": work("charge")}, retries=4)
    ff.ComposablePipeline("misrouted", {"misroute": work("misroute")}, retries=2)
    by_customer = ff.BufferedWorker("fifo", work("same"), fifo=True, group_by="customer", to=out)
    ff.ComposablePipeline("dataclass", {"make": work("make_order")}, to=by_customer)
    depths = ff.Reducer("depths", ff.All(), work("lengths"), to=out)
    ff.SprayFanout("nested", worker=work("nest"), to=depths)

    # A reader needs its reducer for the grant, so it cannot be the target of the router's route.
    topic, queue, routed = lab.topic("large-topic"), lab.queue("large-queue"), lab.queue("routed")
    router = ff.EventRouter("large-router", {"all": ff.Route({"source": ["fanfold"]}, routed)})
    ways = {
        "topic": (topic, ff.Topic(topic)),
        "queue": (queue, ff.Queue(queue)),
        "router": (router, ff.Queue(routed)),
    }
    for way, (target, trigger) in ways.items():
        reducer = ff.Reducer(f"large-by-{way}", ff.Count(2), to=target)
        reader = work("lengths", grants=[ff.read(reducer)])
        ff.BufferedWorker(f"behind-{way}", reader, triggers=[trigger], to=out)

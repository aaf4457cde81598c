"""One small flow of each kind, which starts at the component "it"."""

import pulumi_fanfold as ff
from features.places import HANDLER


def gathered(to):
    return ff.Reducer("all", ff.All(), to=to)


# Each gives one result for each message, so it can lead to a `Runs`.
FLOWS = {
    "worker": lambda to: ff.BufferedWorker("it", HANDLER, to=to),
    "fifo": lambda to: ff.BufferedWorker("it", HANDLER, fifo=True, to=to),
    "pipeline": lambda to: ff.ComposablePipeline("it", {"a": HANDLER}, to=to),
    "delay": lambda to: ff.Delay("it", "1h", to=to),
    "fan-out": lambda to: ff.SprayFanout("it", worker=HANDLER, to=gathered(to)),
    "parallel": lambda to: ff.Parallel("it", {"a": HANDLER}, to=gathered(to)),
    "loop": lambda to: ff.LoopingStateMachine("it", HANDLER, to=to),
}


def numbers_in(result):
    members = result["data"]["members"] if isinstance(result, dict) else result
    return members[0] if isinstance(members[0], list) else members

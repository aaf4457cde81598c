"""Different paths give different ids, and a retry the same, in programs wired at random.

Every message carries the same payload, so that only its path can tell it from another. Each
handler fails its first attempt, after it has sent, and the last one is behind a FIFO queue, which
drops whatever has the id of an earlier message.
"""

import os
import random
from collections import defaultdict

import pytest

import fanfold
import pulumi_fanfold as ff
from features.places import HANDLER, PASSING, deployed

PAYLOAD = {"same": True}
STARTS = 2


def handler(does, **options):
    return ff.Handler(HANDLER, env={"DOES": does, **options.pop("env", {})}, **options)


# Each of these builds a component, and says how many messages it gives `to` for each that it gets.


def worker(name, to):
    return ff.BufferedWorker(name, handler("pass"), to=to), 1


def fifo(name, to):
    return ff.BufferedWorker(name, handler("pass"), fifo=True, to=to), 1


def fan_out(name, to):
    return ff.SprayFanout(name, handler("list"), to=to), 2


def branches(name, to):
    return ff.Parallel(name, {"a": PASSING, "b": PASSING}, to=to), 2


def routes(name, to):
    every = ff.Route({"source": [{"prefix": ""}]}, to=to)
    return ff.EventRouter(name, {"a": every, "b": every}), 2


def _sender(does, to):
    env = {f"REF{number}": target.ref for number, target in enumerate(to)}
    return handler(does, env=env, grants=[ff.write(target) for target in to])


def sends(name, to):
    return ff.BufferedWorker(name, _sender("send twice", to)), 2


def repeated_step(name, to):
    return ff.ComposablePipeline(name, {"a": handler("repeat b"), "b": _sender("send", to)}), 2


def loop(name, to):
    return ff.LoopingStateMachine(name, _sender("send", to), handler("list")), 2


KINDS = [worker, fifo, fan_out, branches, routes, sends, repeated_step, loop]


class Wiring:
    """Layers of components, each of which leads to one or both of the next layer's."""

    def __init__(self, seed):
        self.seed, self.paths = seed, 0

    def __call__(self):
        chance = random.Random(self.seed)
        kinds = chance.sample(KINDS, 5)
        layer = [(ff.BufferedWorker("end", handler("end"), fifo=True), 1)]
        for names in (["c1", "c2"], ["b1", "b2"], ["start"]):
            following, layer = layer, []
            for name in names:
                is_fork = name == "start" or chance.random() < 0.7
                chosen = following if is_fork else [chance.choice(following)]
                component, copies = kinds.pop()(name, [target for target, _ in chosen])
                layer.append((component, copies * sum(paths for _, paths in chosen)))
        [(_, self.paths)] = layer


@pytest.mark.parametrize("seed", range(6))
def test_different_paths_give_different_ids_and_a_retry_the_same(seed):
    attempts = defaultdict(list)

    def act(event):
        does, current = os.environ["DOES"], fanfold.current()
        component = os.environ["AWS_LAMBDA_FUNCTION_NAME"].split("-")[0]
        attempts[component, current.id, does].append(current.attempt)
        refs = [ref for name, ref in os.environ.items() if name in ("REF0", "REF1")]
        for ref in refs * (2 if does == "send twice" else 1):
            fanfold.send(ref, PAYLOAD)
        if does == "repeat b":
            current.route.append("b")
        if current.attempt == 1:
            raise ConnectionError
        return [PAYLOAD] * 2 if does == "list" else PAYLOAD

    wiring = Wiring(seed)
    # Retries come at once, so that a repeat reaches the FIFO queue within its five minutes.
    config = {"fanfold:defaults": {"backoff": 0}}
    with deployed(wiring, act, config=config) as stack:
        for _ in range(STARTS):
            stack.send("start", PAYLOAD)
        stack.wait()
        assert stack.dead_letters() == []

    at_the_end = [tries for (*_, does), tries in attempts.items() if does == "end"]
    assert at_the_end == [[1, 2]] * (STARTS * wiring.paths)
    assert all(set(tries) == {1, 2} for tries in attempts.values())
    # The id is an idempotency key, so no two components may see the same one.
    users = defaultdict(set)
    for component, message_id, _ in attempts:
        users[message_id].add(component)
    assert {len(components) for components in users.values()} == {1}

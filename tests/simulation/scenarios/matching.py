"""Callbacks by key, whose answers race their waiters, their duplicates, reminders and deadlines."""

import json
from collections import Counter, defaultdict
from functools import partial
from unittest.mock import patch

import pulumi_aws as aws

import fanfold
import pulumi_fanfold as ff
from fanfold.contract.codec import loads
from fanfold.waiting.matching import KEPT, LOST, Matches, outcome_in
from fanfold.waiting.settling import Settling
from fanfold.waiting.tokens import Token
from fanfold_tools.testing.http import ROOT, Request, url_event
from simulation.checks import name_of
from simulation.guard import deployed, holds_work
from simulation.script import ONLY_FAILURES, playing, require
from simulation.story import START, Sabotage, Scenario, Story, handler, sink

DEADLINE, REMINDERS, EARLY = 60, (10, 30), "300d"
_KEYS = ("k", "é/" * 100, 7)
_VERDICTS = {200: "won", 202: "kept", 409: "lost"}


class Matching(Story):
    """Waiters and answers come in any order. An answer comes by the URL or by a topic."""

    def __init__(self, aws, is_kept):
        super().__init__(aws)
        self.is_kept = is_kept
        self.table = aws.stack.manifest(START).homes["settle"].tokens
        self.told = defaultdict(set)  # what the URL said of each answer
        self.answers = {}
        aws.expected_errors |= {"DeadlineExceeded"}
        aws.faults.scheduler_lateness *= self.random.choice((1, -1))
        keys = _KEYS[: self.random.randint(1, 3)]
        moments = [self.random.random() * 50 for _ in range(self.random.randint(1, 3))]
        for number in range(self.random.randint(1, 8)):
            at = self.random.choice(moments)
            until = self.world.now + at + DEADLINE
            waiter = self.script.answer(
                name=f"w{number}", key=self.random.choice(keys), until=until
            )
            self.script.final_failures.add((f"{START}.start", waiter["name"]))
            self.send(at, waiter["name"], waiter)
        for number in range(self.random.randint(1, 8)):
            answer = self.script.answer(name=f"a{number}", key=self.random.choice(keys))
            self.answers[answer["name"]] = answer
            at = self.random.choice(moments) + self.random.choice((0, 0, 0, *REMINDERS, DEADLINE))
            at += self.world.delay() * self.random.uniform(0, 12)
            # One that lost would be a dead letter that no redrive clears.
            if is_kept and self.random.random() < 0.3:
                self.world.later(at, self._publish, answer)
                continue
            for _ in range(self.random.choice((1, 2))):
                self.world.spawn(at, self._post, answer)

    def _publish(self, answer):
        [topic] = [each for each in self.aws.stack.resources if each.name == "answers"]
        self.aws.stack.client("sns").publish(
            TopicArn=topic.outputs["arn"], Message=json.dumps(answer)
        )

    def _post(self, answer):
        """From a process. The caller tries until it is told a verdict."""
        [url] = [each for each in self.aws.functions if each.wiring.entry == "callback_http"]
        headers, body = {"idempotency-key": answer["name"]}, json.dumps(answer).encode()
        caller = {"accountId": "1", "userArn": ROOT}
        event = url_event(Request("POST", "/", headers, body, ROOT), caller, self.world.now)
        while True:
            response, error = self.aws.lambda_.run(url, event)
            if not error and response["statusCode"] < 500:
                self.told[answer["name"]].add(_VERDICTS[response["statusCode"]])
                return
            self.world.sleep(self.random.choice((0, 1, 30)))

    def token(self, text):
        [row] = [row for row in self.aws.rows(self.table) if row.get("token") == text]
        return Token(row)

    def at_rest(self, letters):
        rows = self.aws.rows(self.table)
        tokens = [Token(row) for row in rows if "token" in row]
        for name, verdicts in self.told.items():
            require(len(verdicts) == 1, f"{name} has two verdicts: {verdicts}")
            require((LOST if self.is_kept else KEPT) not in verdicts, f"{name} was {verdicts}")
        waiters = defaultdict(set)  # the names of those that each answer went on with
        for each in self.aws.results():
            waiter, answer = each["input"], each["result"]
            require(waiter["key"] == answer["key"], f"{answer['name']} woke another key")
            require(self.told.get(answer["name"]) != {LOST}, f"{answer['name']} lost, and went on")
            waiters[answer["name"]].add(waiter["name"])
        # A redrive of a duplicate's dead letter makes a second wait.
        redriven = {name_of(letter) for letter in self.letters}
        woken = Counter(name for names in waiters.values() for name in names - redriven)
        require(max(woken.values(), default=1) == 1, f"a waiter has two outcomes: {woken}")
        for name, verdicts in self.told.items():
            require(verdicts != {KEPT} or len(waiters[name]) <= 1, f"{name} was kept for several")
        if not any(letter.function == "settle" for letter in letters):
            self._check_nothing_is_lost(letters, rows, tokens, waiters)

    def _check_nothing_is_lost(self, letters, rows, tokens, waiters):
        held = {name_of(letter) for letter in letters}
        kept = [row for row in rows if row["pk"].startswith("kept#")]
        if kept:
            table = deployed(self.aws, START).of_kind("Table")
            require(holds_work(self.aws, START, table), "an update would delete a kept answer")
        # `start` failed after these had come, and they wait for its redrive.
        stopped = [each for each in tokens if each.ended_in_start or not each.is_waiting]
        stopped += [
            e for e in tokens if e.is_waiting and e.envelope.chain in held and not e.settled_by
        ]
        aside = [each.row for each in stopped if held and each.has_result]
        safe = {self._answer_in(row)["name"] for row in [*kept, *aside]}
        for name, verdicts in self.told.items():
            require(verdicts == {LOST} or waiters[name] or name in safe, f"{name} is lost")
        for token in (each for each in tokens if each.is_waiting and not each.outcome):
            key = self.sent[token.envelope.chain]["key"]
            has_one = any(self._answer_in(row)["key"] == key for row in kept)
            require(not has_one, f"{token.envelope.chain} waits beside a kept answer")
        cohorts = {row["cohort"] for row in rows if row.get("verdict") == "won"}
        missed = [row for row in rows if row["pk"].removeprefix("cohort#") in cohorts]
        current = {row.get("cohort") for row in rows if row["pk"].startswith("key#")}
        in_line = {r["waiter"] for r in rows if r["pk"].removeprefix("cohort#") in current}
        for token in (self.token(row["waiter"]) for row in missed):
            is_stranded = token.is_waiting and not token.outcome and token.text not in in_line
            require(not is_stranded, "a waiter is out of every answer's reach")
        going_on = {name for names in waiters.values() for name in names}
        waiting = {each.envelope.chain for each in tokens if each.is_waiting and not each.outcome}
        for name in self.sent:
            require(name in going_on | waiting | held, f"{name} is lost")

    def _answer_in(self, row):
        [wiring] = [each.wiring for each in self.aws.functions if each.wiring.function == "settle"]
        [answer] = self.aws.members(wiring, [{"entries": json.dumps([loads(row["outcome"])])}])
        return answer

    def in_the_end(self, letters):
        self.at_rest(letters)


def ask(waiter):
    script, now = playing(), fanfold.current()
    if now.reminder:
        token = script.story.token(now.token)
        early = token.reminders[now.reminder - 1] - script.world.now
        require(early <= 0, f"{waiter['name']} was reminded {early:.1f} s early")
    script.meet(waiter["name"], ONLY_FAILURES)


def time_out(report):
    if report["error"] == "DeadlineExceeded":
        return fanfold.Fallback({"name": "the deadline", "key": report["input"]["key"]})


def matching(start=None, early=None, **options):
    def program():
        answers = [ff.Http(), ff.Topic(aws.sns.Topic("answers"))]
        ends = {"to": sink(), "on_error": handler(time_out)}
        ff.Callback(START, start, match_by="key", early=early, answers=answers, **ends, **options)

    return Scenario(program, partial(Matching, is_kept=bool(early)))


SCENARIOS = {
    "callback, by key": matching(deadline=DEADLINE),
    "callback, by key, early": matching(early=EARLY, deadline="1d"),
    "callback, by key, reminded": matching(handler(ask), EARLY, at="until", reminders=REMINDERS),
}


def _waiter_looks_for_nothing():
    return patch.object(Matches, "_take_kept", lambda self, key, token: token)


def _kept_answer_stays():
    return patch.object(
        Matches,
        "_give",
        lambda self, key, kept, token: self._tokens.decide(token.text, outcome_in(kept)),
    )


def _reminder_trusts_its_timer():
    remind = Settling._remind_if_due

    def trust(self, token):
        sooner = [int(each * 1000) - 25_000 for each in token.reminders]
        reminded = remind(self, Token({**token.row, "reminders": json.dumps(sooner)}))
        return Token({**token.row, "reminded": reminded.reminded})

    return patch.object(Settling, "_remind_if_due", trust)


SABOTAGE = {
    "kept-answer-is-work": Sabotage(
        partial(patch, "fanfold.keeper.census.KEPT_ANSWER_ROWS", "none#"),
        "callback, by key, early",
        "would delete a kept answer",
    ),
    "waiter-takes-kept-answer": Sabotage(
        _waiter_looks_for_nothing, "callback, by key, early", "waits beside a kept answer"
    ),
    "kept-answer-goes-once": Sabotage(_kept_answer_stays, "callback, by key, early", "for several"),
    "reminder-reads-clock": Sabotage(
        _reminder_trusts_its_timer, "callback, by key, reminded", "was reminded"
    ),
}

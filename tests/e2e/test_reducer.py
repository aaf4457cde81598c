import json

import pulumi
import pulumi_aws as aws
import pytest

import pulumi_fanfold as ff
from fanfold_tools import local_stack
from support import eventually, letters, log_lines, members, sink, take, work


def program():
    out, topic = sink("out"), aws.sns.Topic("documents")
    three = ff.Reducer("three", ff.Count(3), to=out, triggers=[ff.Topic(topic)])
    ff.ComposablePipeline("left", {"double": work("double")}, to=three)
    ff.BufferedWorker("right", work("increment"), to=three)
    ff.Reducer("pairs", ff.Count(2), group_by="key", to=out)
    ff.Reducer("quiet", ff.Count(1), late="dismiss", to=out)
    ff.Reducer("short", ff.Count(5), deadline=2, on_deadline="partial", to=out)
    ff.Reducer("window", ff.Window(3, jitter=1), group_by="key", to=out)
    ff.Reducer("ten", ff.When(work("reaches_ten")), retries=1, to=out)

    trust = {"Effect": "Allow", "Principal": {"Service": "lambda.amazonaws.com"}}
    policy = json.dumps({"Statement": [{**trust, "Action": "sts:AssumeRole"}]})
    code = "def judge(question, context):\n    return question['event'] in question['stored']\n"
    existing = aws.lambda_.Function(
        "judge",
        role=aws.iam.Role("judge", assume_role_policy=policy).arn,
        runtime="python3.13",
        handler="index.judge",
        code=pulumi.AssetArchive({"index.py": pulumi.StringAsset(code)}),
    )
    ff.Reducer("repeat", ff.When(existing), to=out)
    pulumi.export("topic", topic.arn)


@pytest.fixture(scope="module")
def stack():
    with local_stack(program) as stack:
        yield stack


def test_a_count_of_3_needs_3_distinct_messages_and_keeps_the_late_one(stack):
    def feed(*names):
        for name in names:
            stack.send("three", name, chain="é/" * 100, id=name)
        return [members(event) for event in take(stack, "out")]

    assert feed("a", "b", "b") == []
    assert feed("c") == [["a", "b", "c"]]
    assert feed("d", "a") == []
    [letter] = stack.dead_letters("three")
    assert (letter.function, letter.payload) == ("unmatched", "d")

    # It is still late, so it comes back, and does not vanish as a duplicate.
    letter.send_again(stack.sender)
    assert [letter.payload for letter in letters(stack, "three")] == ["d", "d"]


def test_several_sources_feed_one_group(stack):
    for name, number in [("left", 10), ("right", 10), ("three", 10)]:
        stack.send(name, number, chain="sources")
    [event] = take(stack, "out")
    assert sorted(members(event)) == [10, 11, 20]


def test_cloudevents_are_grouped_by_chain_and_told_apart_by_content(stack):
    def document(page):
        return {"specversion": "1.0", "id": "same", "data": {"chainId": "book", "page": page}}

    for page in (1, 2, 2, 3):
        stack.client("sns").publish(
            TopicArn=stack.outputs["topic"], Message=json.dumps(document(page))
        )
        stack.wait()
    [event] = take(stack, "out")
    assert members(event) == [document(page) for page in (1, 2, 3)]
    assert event["chainid"] == "book"


def test_with_group_by_a_full_group_reopens(stack):
    for n in range(5):
        stack.send("pairs", {"key": "é/" * 100, "n": n})
    stack.send("pairs", {"key": "other", "n": 9})
    stack.send("pairs", {"no key": 1})

    events = take(stack, "out")
    assert sorted([m["n"] for m in members(event)] for event in events) == [[0, 1], [2, 3]]
    assert len({event["id"] for event in events}) == 2
    [letter] = stack.dead_letters("pairs")
    assert (letter.function, letter.payload) == ("unmatched", {"no key": 1})


def test_a_dismissed_late_message_is_only_counted(stack):
    for name in "ab":
        stack.send("quiet", name, chain="one")
    assert [members(event) for event in take(stack, "out")] == [["a"]]
    assert stack.dead_letters("quiet") == []
    assert sum("LateMessages" in line for line in log_lines(stack, "quiet", "join")) == 1


def test_a_count_closes_short_at_a_partial_deadline(stack):
    stack.send("short", "a")
    [event] = eventually(lambda: take(stack, "out"))
    assert members(event) == ["a"]


def test_a_keys_second_window_gives_a_second_event(stack):
    for numbers in ([1, 2], [3]):
        for n in numbers:
            stack.send("window", {"key": "k", "n": n})
        [event] = eventually(lambda: take(stack, "out"))
        assert [member["n"] for member in members(event)] == numbers


def test_when_sees_the_earlier_payloads_and_one_bad_message_fails_alone(stack):
    for payload in (4, "bad", 3, 5, 1):
        stack.send("ten", payload, chain="sum")

    assert [members(event) for event in take(stack, "out")] == [[4, 3, 5]]
    assert [(x.function, x.payload, x.error[:9]) for x in stack.dead_letters("ten")] == [
        ("condition", "bad", "TypeError"),
        ("unmatched", 1, "Late: the"),
    ]


def test_when_takes_an_existing_function(stack):
    for payload in "aba":
        stack.send("repeat", payload, chain="letters")
    assert [members(event) for event in take(stack, "out")] == [["a", "b", "a"]]

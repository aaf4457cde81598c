"""What comes out is what the handlers made, or else there is a dead letter."""

import pytest

import fanfold


def test_none_from_a_handler_that_returns_values_is_null(lab):
    assert lab.run("look-up", [101, 102, 9999]) == [[5, 7, None]]


def test_a_handler_that_never_returns_a_value_passes_its_input_on(lab):
    assert lab.run("only-look", [0, 1]) == [[0, 1]]


def test_an_async_load_and_worker_are_awaited(lab):
    assert lab.run("async-fanout", 3) == [[0, 2, 4]]


def test_an_async_step_is_awaited(lab):
    assert lab.run("async-step", 21) == [42]


def test_an_async_condition_is_awaited(lab):
    assert lab.run("async-when", "a", "b", "c", chain="letters") == [["a", "b", "c"]]


@pytest.mark.parametrize("name", ["drop-fanout", "drop-loop"])
def test_drop_midway_in_a_load_ends_the_list_and_keeps_what_was_yielded(lab, name):
    assert lab.run(name, 3) == [[0, 1, 2]]


def test_a_count_gathers_a_triggers_messages_group_after_group(lab):
    lab.publish("clicks", 1, 2, 3, 4)

    first, second = lab.results()

    assert sorted(first + second) == [1, 2, 3, 4]
    assert lab.errors("twos") == []


def test_a_window_gathers_a_triggers_messages_group_after_group(lab):
    for views in ([1, 2, 3], [4, 5]):
        lab.enqueue("views", *views)
        lab.stack.wait()
        lab.stack.advance("1m")
        assert [sorted(group) for group in lab.results()] == [views]


def test_7_and_7_point_0_are_one_key(lab):
    assert lab.run("by-key", {"key": 7}, {"key": 7.0}) == [[{"key": 7}, {"key": 7}]]


@pytest.mark.parametrize(
    "kind", ["ObjectCreated:Put", "ObjectRemoved:Delete", "ObjectRestore:Post"]
)
def test_a_notice_from_s3_tells_its_kind_and_the_objects_version(lab, kind):
    described = {"key": "a+b.csv", "size": 3, "versionId": "v7", "eTag": "0cc175b9"}
    record = {"eventName": kind, "s3": {"bucket": {"name": "b"}, "object": described}}
    lab.enqueue("notices", {"Records": [{"eventSource": "aws:s3", **record}]})

    [[payload, attributes]] = lab.results()

    assert payload == {"bucket": "b", "key": "a b.csv", "size": 3}
    assert attributes == {"event": kind, "version": "v7", "etag": "0cc175b9"}


def test_a_notification_tells_its_subject(lab):
    lab.publish("news", "text", Subject="Late edition")
    assert lab.results() == [["text", {"subject": "Late edition"}]]


@pytest.mark.parametrize("name", ["keys-worker", "keys-step"])
def test_a_result_whose_keys_clash_in_json_is_dead_lettered(lab, name):
    assert lab.run(name, {}) == []
    [error] = lab.errors(name)
    assert "key" in error and "1" in error


def test_a_module_is_one_module_under_each_of_its_names(real):
    assert real.run("two-names", {}) == ["caught"]


def test_a_handler_that_edits_its_route_runs_in_a_plain_unit_test():
    def check(event, context):
        if event["total"] < 10:
            fanfold.current().route.remove("review")
        return {**event, "checked": True}

    assert check({"total": 5}, None) == {"total": 5, "checked": True}

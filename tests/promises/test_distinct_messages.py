"""Distinct messages are never taken for duplicates, and a retry is never taken for a new one."""

import json

import pytest


def in_order(results):
    return sorted(results, key=json.dumps)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [("fanout", ["ann", "bob"]), ("loop", [["ann"], ["bob"]]), ("fifo", [["ann"], ["bob"]])],
)
def test_two_routes_of_one_event_to_one_component_are_two_messages(lab, kind, expected):
    assert in_order(deal(lab, kind)) == expected


def test_two_routes_of_one_event_both_count(lab):
    [members] = deal(lab, "count")
    assert in_order(members) == [{"people": ["ann"]}, {"people": ["bob"]}]


def deal(lab, source):
    detail = json.dumps({"buyers": ["ann"], "sellers": ["bob"]})
    entry = {"Source": source, "DetailType": "deal", "Detail": detail}
    lab.stack.client("events").put_events(
        Entries=[entry | {"EventBusName": lab.stack.outputs["deals"]}]
    )
    return lab.results()


def test_each_side_of_a_fork_has_its_own_id_and_its_sends_both_count(lab):
    results = lab.run("fork", {})

    bill, ship = lab.notes("fork ids")
    assert bill != ship
    assert results == [[{"order": 7}, {"order": 7}]]


@pytest.mark.parametrize("kind", ["fanout", "loop"])
def test_another_list_under_a_used_id_is_dead_lettered_naming_the_id(lab, kind):
    results = lab.run(kind, [1, 2], [7, 8, 9], id="doc-1")

    [letter] = lab.stack.dead_letters(kind)
    assert letter.payload == [7, 8, 9] and "doc-1" in letter.error
    assert results == [[1, 2]]


@pytest.mark.parametrize("kind", ["fanout", "loop"])
def test_the_same_list_under_the_same_id_is_one_run(lab, kind):
    assert lab.run(kind, [3, 4], [3, 4], id="doc-2") == [[3, 4]]
    assert lab.errors(kind) == []


@pytest.mark.parametrize("kind", ["fanout", "loop"])
def test_a_retry_that_gives_its_id_is_one_run_though_its_payload_has_a_new_time(lab, kind):
    results = lab.run(f"retry-to-{kind}", {"id": f"retried {kind}"})

    assert len(lab.notes(f"retried {kind}")) == 2
    assert len(results) == 1
    assert lab.errors(kind) == []


def test_a_retry_that_gives_its_id_counts_once(lab):
    assert lab.run("retry-to-pair", {"id": "retried pair"}, chain="retried") == []
    [[_, second]] = lab.run("pair", "another", chain="retried")
    assert second == "another"


def test_without_an_id_each_send_is_a_message_of_its_own(lab):
    assert in_order(lab.run("each-to-fanout", [[1], [2], [2]])) == [[1], [2], [2]]


def test_the_longest_ids_stay_distinct_and_keep_their_chain_through_a_router(lab):
    chain = "c" * 1024
    [first] = lab.run("through", {}, chain=chain, id="i" * 1023 + "1")
    [second] = lab.run("through", {}, chain=chain, id="i" * 1023 + "2")

    assert first["chain"] == second["chain"] == chain
    assert first["id"] != second["id"]

"""`stack.update`, which deploys a change over work in flight."""

import pulumi
import pulumi_aws as aws
import pytest
from botocore.exceptions import ClientError

import pulumi_fanfold as ff
from fanfold_tools import memory_stack
from fanfold_tools.mock_engine.deployment import DeployError
from support import work

SAME = work("same")


def delayed(*steps, **settings):
    def program():
        route = dict.fromkeys(steps, SAME)
        last = ff.ComposablePipeline("steps", route, to=aws.sqs.Queue("out"), **settings)
        ff.Delay("wait", "1d", to=last)

    return program


def test_a_waiting_message_goes_on_through_a_step_that_was_added():
    with memory_stack(delayed("a")) as stack:
        stack.send("wait", 1)
        stack.advance("1h")
        stack.update(delayed("a", "b"))
        stack.advance("1d")
        assert (stack.handled("steps.b"), stack.received("out")) == ([1], [1])


def test_a_join_keeps_its_members_and_takes_its_new_target():
    def joined(to):
        def program():
            queues = {name: aws.sqs.Queue(name) for name in ("old", "new")}
            ff.Reducer("pairs", ff.Count(2), to=queues[to])

        return program

    with memory_stack(joined("old")) as stack:
        stack.send("pairs", "first")
        stack.wait()
        stack.update(joined("new"))
        stack.send("pairs", "second")
        stack.wait()
        [event] = stack.received("new")
        assert (event["data"]["members"], stack.received("old")) == (["first", "second"], [])


def test_a_warm_function_takes_its_new_config():
    with memory_stack(delayed("a")) as stack:
        stack.update(delayed("a"), config={"fanfold:defaults": {"memory": "1GB"}})
        assert {f.memory for f in stack.account.lambda_.functions.values() if f.source} == {1024}


def queue(name="q", **inputs):
    return lambda: pulumi.export("url", aws.sqs.Queue(name, **inputs).url)


def put(stack, **more):
    stack.client("sqs").send_message(QueueUrl=stack.outputs["url"], MessageBody="1", **more)


def held(stack):
    return len(stack.client("sqs").receive_message(QueueUrl=stack.outputs["url"]))


def test_a_queue_keeps_its_messages_under_a_new_setting_and_under_an_alias():
    renamed = queue("r", opts=pulumi.ResourceOptions(aliases=[pulumi.Alias(name="q")]))
    with memory_stack(queue()) as stack:
        put(stack)
        for program in (queue(visibility_timeout_seconds=5), renamed, queue("r")):
            stack.update(program)
        assert held(stack) == 1


@pytest.mark.parametrize("change", [queue("other"), queue(fifo_queue=True)])
def test_a_queue_that_is_replaced_loses_its_messages_and_a_rollback_makes_a_new_one(change):
    with memory_stack(queue()) as stack:
        put(stack)
        first = stack.outputs["url"]
        stack.update(change)
        stack.update(queue())
        assert held(stack) == 0
        with pytest.raises(ClientError, match="NonExistentQueue"):
            stack.client("sqs").send_message(QueueUrl=first, MessageBody="1")


def test_an_update_that_the_preview_refuses_changes_nothing():
    with memory_stack(delayed("a")) as stack:
        with pytest.raises(ValueError, match="retries"):
            stack.update(delayed("a", "b", retries=-1))
        assert list(stack.manifest("steps").steps) == ["a"]


def test_a_protected_resource_is_not_deleted():
    protected = queue(opts=pulumi.ResourceOptions(protect=True))
    with memory_stack(protected) as stack, pytest.raises(DeployError, match="protected"):
        stack.update(queue("other"))


def test_an_update_makes_each_resource_after_what_it_needs_and_deletes_last():
    with memory_stack(delayed("a", "b")) as stack:
        before = {each.urn for each in stack.resources}
        changed = list(stack.updating(delayed("a", "c")))
        after = {each.urn for each in stack.resources}
    made = [each for each in changed if each.urn in after]
    assert made == changed[: len(made)] and len(made) < len(changed)
    for resource in made:
        assert {*resource.dependencies} <= before
        before.add(resource.urn)


def test_an_update_that_stopped_can_be_rolled_back():
    with memory_stack(delayed("a")) as stack:
        before = {each.urn: each.id for each in stack.resources}
        next(each for each in stack.updating(delayed("a", "b")) if each.urn not in before)
        assert len(stack.resources) > len(before)
        stack.update(delayed("a"))
        assert {each.urn: each.id for each in stack.resources} == before

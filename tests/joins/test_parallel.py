"""The branches that an `All` gathers have all had the same payload."""

import pulumi_aws as aws
import pytest

import fanfold
import pulumi_fanfold as ff
from fanfold.contract.kinds import Payload
from fanfold.contract.message import Message
from fanfold.contract.names import SPLITTER
from fanfold_tools.memory.errors import AwsError
from fanfold_tools.operations import OperationError
from fanfold_tools.operations.joins import open_joins
from features.places import HANDLER, deployed
from joins.support import LARGE


def program():
    both = ff.Reducer("both", ff.All(), deadline="60d", to=aws.sqs.Queue("out"))
    ff.Parallel("it", {"a": HANDLER, "b": HANDLER}, to=both)


def same(payload):
    return payload


def send_with_one_id(stack, payload):
    """As the handler before does each time that it runs for one message."""
    stack.sender.send(stack.manifest("it").entry, Message("chain", "id", Payload(payload)))
    stack.wait()


def stop_after_the_first_branch(stack, monkeypatch):
    call, second = stack.account.call, stack.manifest("it").functions["b"].name

    def refusing(caller, service, operation, request):
        if operation == "invoke" and second in request["FunctionName"]:
            raise AwsError("ServiceException")
        return call(caller, service, operation, request)

    monkeypatch.setattr(stack.account, "call", refusing)


def lose_the_letter(stack):
    sqs, url = stack.client("sqs"), stack.manifest("it").dead_letter_queues[SPLITTER].url
    [letter] = sqs.receive_message(QueueUrl=url)["Messages"]
    sqs.delete_message(QueueUrl=url, ReceiptHandle=letter["ReceiptHandle"])


@pytest.mark.parametrize(
    "first", [{"quote": 1}, {"quote": LARGE}, None], ids=["small", "large", "null"]
)
def test_a_second_payload_for_one_message_is_not_mixed_with_the_first(first, monkeypatch):
    with deployed(program, lambda payload: [payload]) as stack:
        stop_after_the_first_branch(stack, monkeypatch)
        send_with_one_id(stack, first)
        monkeypatch.undo()
        assert stack.received("out") == []

        send_with_one_id(stack, {"quote": 2})

        assert stack.handled("it.b") == [first]
        [event] = stack.received("out")
        assert event["data"]["count"] == 2


def test_the_first_payload_is_kept_for_as_long_as_the_second_is_redriven(monkeypatch):
    with deployed(program, same) as stack:
        stop_after_the_first_branch(stack, monkeypatch)
        send_with_one_id(stack, {"quote": 1})
        lose_the_letter(stack)
        send_with_one_id(stack, {"quote": 2})
        for _ in range(10):
            stack.redrive("it")
            stack.advance("10d")
        monkeypatch.undo()

        stack.redrive("it")
        stack.wait()

        [event] = stack.received("out")
        assert fanfold.branches(event) == {"a": {"quote": 1}, "b": {"quote": 1}}
        assert fanfold.input_of(event) == {"quote": 1}


def test_a_message_with_an_id_keeps_its_group_for_as_long_as_it_is_redriven(monkeypatch):
    with deployed(program, same) as stack:
        stop_after_the_first_branch(stack, monkeypatch)
        stack.send("it", {"quote": 1}, id="order")
        for _ in range(10):
            stack.advance("10d")
            stack.redrive("it")
        monkeypatch.undo()

        stack.advance("70d")

        assert len(stack.received("out")) == 1
        assert list(open_joins(stack)) == []


def test_a_payload_that_a_branch_has_had_cannot_be_corrected_for_the_others(monkeypatch):
    with deployed(program, same) as stack:
        stop_after_the_first_branch(stack, monkeypatch)
        send_with_one_id(stack, {"quote": 1})

        [letter] = stack.dead_letters()
        with pytest.raises(OperationError, match="would have no effect"):
            letter.with_payload({"quote": 2})


def test_new_work_gets_its_own_payload_if_the_old_one_outlasts_its_id():
    """S3 removes each expired object in its own time."""
    with deployed(program, same) as stack:
        s3, bucket = stack.client("s3"), stack.manifest("it").bucket
        stack.send("it", {"quote": 1}, id="order")
        stack.advance("1d")
        [claim] = s3.list_objects_v2(Bucket=bucket, Prefix="data/claims/")["Contents"]
        s3.delete_object(Bucket=bucket, Key=claim["Key"])

        stack.send("it", {"quote": 2}, id="order")
        stack.wait()

        assert stack.handled("it.b") == [{"quote": 1}, {"quote": 2}]

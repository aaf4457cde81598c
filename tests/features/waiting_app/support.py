"""What the tests of `Delay` and `Callback` share."""

from pathlib import Path

import pulumi_aws as aws

import pulumi_fanfold as ff
from fanfold_tools.memory.errors import AwsError
from fanfold_tools.operations.dead_letter_queues import DeadLetterQueues, Selection


def job(name):
    return f"{Path(__file__).parent}/jobs.{name}"


def out(name="out"):
    return aws.sqs.Queue(name, max_message_size=2**20)


def join(strategy=None, name="join", to=None, **options):
    return ff.Reducer(name, strategy or ff.All(), job("members"), to=to or out(), **options)


def refuse(monkeypatch, service, operation, code, when=lambda request: True):
    """Make a service of the memory stack refuse the functions' calls."""
    real = getattr(service, operation)

    def call(caller, **request):
        if caller and when(request):
            raise AwsError(code)
        return real(caller, **request)

    monkeypatch.setattr(service, operation, call)


def drop_letters(stack):
    """As `fanfold dlq drop` does."""
    DeadLetterQueues(stack, Selection()).take(lambda letter: letter.report_dropped(stack.sender))
    stack.wait()

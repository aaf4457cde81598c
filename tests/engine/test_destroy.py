import pulumi_aws as aws

import pulumi_fanfold as ff

LISTINGS = {
    "cloudwatch.describe_alarms": "MetricAlarms",
    "dynamodb.list_tables": "TableNames",
    "iam.list_roles": "Roles",
    "lambda.list_event_source_mappings": "EventSourceMappings",
    "lambda.list_functions": "Functions",
    "logs.describe_log_groups": "logGroups",
    "s3.list_buckets": "Buckets",
    "scheduler.list_schedule_groups": "ScheduleGroups",
    "scheduler.list_schedules": "Schedules",
    "sns.list_subscriptions": "Subscriptions",
    "sns.list_topics": "Topics",
    "sqs.list_queues": "QueueUrls",
    "ssm.describe_parameters": "Parameters",
}


def program():
    """One component, since each round of deletions that has a queue takes over two minutes."""
    triggers = [ff.Topic(aws.sns.Topic("news"))]
    ff.Reducer("pairs", ff.Count(2), group_by="key", deadline="2h", triggers=triggers)


def counts(engine):
    def count(call, key):
        service, method = call.split(".")
        return len(getattr(engine.client(service), method)().get(key, []))

    return {call: count(call, key) for call, key in LISTINGS.items()}


def test_a_stack_that_holds_work_is_destroyed_whole(engine):
    before = counts(engine)
    stack = engine.stack(program)
    stack.up()
    # This leaves a stored payload, a dead letter, and an open group with its timer.
    stack.operations().send("pairs", {"key": "a", "text": "x" * 2_000_000})
    stack.operations().send("pairs", "without a key")
    engine.wait(timeout=240)
    assert len(stack.operations().dead_letters()) == 1
    assert [call for call, count in counts(engine).items() if count == before[call]] == []

    stack.destroy()

    assert stack.resources() == []
    assert counts(engine) == before

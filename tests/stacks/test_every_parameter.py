"""Tries each parameter that botocore knows, of each call that the memory stack answers."""

import botocore.session
import pulumi_aws as aws
import pytest
from botocore import xform_name
from botocore.exceptions import ClientError

from fanfold_tools import memory_stack
from fanfold_tools.memory.errors import NotModelled

READ = "ConsistentRead ProjectionExpression ExpressionAttributeNames"
PAGE = f"""{READ} TableName IndexName Limit ExclusiveStartKey Select FilterExpression
    ExpressionAttributeValues"""
CHECK = """TableName ConditionExpression ExpressionAttributeNames ExpressionAttributeValues
    ReturnValuesOnConditionCheckFailure"""
MESSAGE = "MessageGroupId MessageDeduplicationId MessageAttributes DataType StringValue BinaryValue"
OBJECT = "Bucket Key VersionId IfMatch Range"
# The parameters that each call acts on, at any depth. Whatever else it is given must be refused.
HEEDED = {
    "cloudwatch.get_metric_statistics": """Namespace MetricName Dimensions Name Value StartTime
        EndTime Period Statistics""",
    "cloudwatch.put_metric_data": "Namespace MetricData MetricName Dimensions Name Value",
    "dynamodb.batch_get_item": f"RequestItems Keys {READ}",
    "dynamodb.batch_write_item": "RequestItems PutRequest Item DeleteRequest Key",
    "dynamodb.delete_item": f"{CHECK} Key ReturnValues",
    "dynamodb.get_item": f"{READ} TableName Key",
    "dynamodb.put_item": f"{CHECK} Item ReturnValues",
    "dynamodb.query": f"{PAGE} KeyConditionExpression ScanIndexForward",
    "dynamodb.scan": f"{PAGE} Segment TotalSegments",
    "dynamodb.transact_write_items": f"""{CHECK} TransactItems ClientRequestToken ConditionCheck
        Put Delete Update Key Item UpdateExpression""",
    "dynamodb.update_item": f"{CHECK} Key UpdateExpression ReturnValues",
    "dynamodbstreams.describe_stream": "StreamArn ExclusiveStartShardId",
    "dynamodbstreams.get_records": "ShardIterator",
    "dynamodbstreams.get_shard_iterator": "StreamArn ShardId ShardIteratorType",
    "events.delete_event_bus": "Name",
    "events.describe_event_bus": "Name",
    "events.put_events": "Entries Time Source Resources DetailType Detail EventBusName",
    "lambda.delete_function_concurrency": "FunctionName",
    "lambda.get_event_source_mapping": "UUID",
    "lambda.get_function_concurrency": "FunctionName",
    "lambda.invoke": "FunctionName InvocationType Payload ClientContext",
    "lambda.list_event_source_mappings": "FunctionName EventSourceArn",
    "lambda.put_function_concurrency": "FunctionName ReservedConcurrentExecutions",
    "lambda.update_event_source_mapping": "UUID Enabled",
    "logs.filter_log_events": """logGroupName logStreamNames startTime endTime filterPattern
        nextToken limit""",
    "s3.delete_object": "Bucket Key",
    "s3.get_bucket_notification_configuration": "Bucket",
    "s3.get_object": OBJECT,
    "s3.head_object": OBJECT,
    "s3.list_objects_v2": "Bucket Prefix StartAfter ContinuationToken MaxKeys EncodingType",
    "s3.put_object": """Bucket Key Body IfMatch IfNoneMatch CacheControl ContentDisposition
        ContentEncoding ContentLanguage ContentType Metadata ServerSideEncryption SSEKMSKeyId""",
    "scheduler.create_schedule": """Name GroupName ScheduleExpression ScheduleExpressionTimezone
        ActionAfterCompletion ClientToken FlexibleTimeWindow Mode Target Arn Input
        DeadLetterConfig SqsParameters MessageGroupId""",
    "scheduler.delete_schedule": "Name GroupName",
    "scheduler.list_schedules": "GroupName",
    "sns.list_subscriptions_by_topic": "TopicArn",
    "sns.publish": f"{MESSAGE} TopicArn Message Subject",
    "sns.publish_batch": f"{MESSAGE} TopicArn PublishBatchRequestEntries Id Message Subject",
    "sns.subscribe": "TopicArn Protocol Endpoint Attributes",
    "sqs.change_message_visibility": "QueueUrl ReceiptHandle VisibilityTimeout",
    "sqs.change_message_visibility_batch": "QueueUrl Entries Id ReceiptHandle VisibilityTimeout",
    "sqs.delete_message": "QueueUrl ReceiptHandle",
    "sqs.delete_message_batch": "QueueUrl Entries Id ReceiptHandle",
    "sqs.get_queue_attributes": "QueueUrl AttributeNames",
    "sqs.receive_message": """QueueUrl MaxNumberOfMessages VisibilityTimeout WaitTimeSeconds
        AttributeNames MessageSystemAttributeNames MessageAttributeNames""",
    "sqs.send_message": f"{MESSAGE} QueueUrl MessageBody DelaySeconds",
    "sqs.send_message_batch": f"{MESSAGE} QueueUrl Entries Id MessageBody DelaySeconds",
    "ssm.get_parameter": "Name WithDecryption",
    "ssm.get_parameters_by_path": "Path Recursive WithDecryption",
    "stepfunctions.describe_execution": "executionArn",
    "stepfunctions.get_execution_history": "executionArn reverseOrder maxResults",
    "stepfunctions.list_executions": "stateMachineArn statusFilter",
    "stepfunctions.start_execution": "stateMachineArn name input",
    "stepfunctions.stop_execution": "executionArn error cause",
}
# These are accepted too. No call that the memory stack answers could show what they do.
UNSEEN = {
    "s3.get_object": "ChecksumMode",
    "s3.head_object": "ChecksumMode",
    "s3.put_object": "ACL Tagging ChecksumAlgorithm ContentLength",
    "scheduler.create_schedule": "Description RoleArn",
}
KEY = {"id": {"S": "x"}}
SAMPLES = {"Key": KEY, "Item": KEY, "Keys": [KEY], "DataType": "String"}
PLAIN = {"string": "x", "blob": b"x", "boolean": True}


def program():
    aws.dynamodb.Table("x", name="xxx", hash_key="id", attributes=[{"name": "id", "type": "S"}])


@pytest.fixture(scope="module")
def stack():
    with memory_stack(program) as stack:
        yield stack


def models(stack):
    for service, answering in stack.account.services.items():
        model = botocore.session.get_session().get_service_model(service)
        for name in model.operation_names:
            if hasattr(answering, xform_name(name)):
                yield f"{service}.{xform_name(name)}", model.operation_model(name).input_shape


def inner(shape):
    while shape.type_name in ("list", "map"):
        shape = shape.member if shape.type_name == "list" else shape.value
    return shape


def sample(shape, path=()):
    """The least that AWS's model requires, and the parameter at the end of `path`."""
    match shape.type_name:
        case "structure":
            # A structure of alternatives, such as a transaction's item, needs one of them.
            needed = [*shape.required_members, *({"TopicArn"} & shape.members.keys())]
            names = {*needed, *path[:1]} or list(shape.members)[:1]
            rest = dict.fromkeys(path[:1], path[1:])
            return {
                name: SAMPLES[name]
                if name in SAMPLES and (name != "Key" or shape.members[name].type_name == "map")
                else sample(shape.members[name], rest.get(name, ()))
                for name in names
            }
        case "list":
            return [sample(shape.member, path)]
        case "map":
            return {"xxx": sample(shape.value, path)}
    return "xxx" if shape.name.startswith("Table") else PLAIN.get(shape.type_name, 1)


def is_refused(stack, call, request, name):
    service, operation = call.split(".")
    try:
        getattr(stack.client(service), operation)(**request)
    except NotModelled as refusal:
        cause = str(refusal.__cause__)
        return name in cause and ("not know" in cause or "unexpected keyword" in cause)
    except ClientError:
        pass
    return False


def accepted(stack, call, whole, shape, path=()):
    for name, member in shape.members.items():
        if not is_refused(stack, call, sample(whole, (*path, name)), name):
            yield name
            nested = inner(member)
            if nested.type_name == "structure" and nested.name != "AttributeValue":
                yield from accepted(stack, call, whole, nested, (*path, name))


def test_each_parameter_is_heeded_or_refused(stack):
    found = {call: set(accepted(stack, call, shape, shape)) for call, shape in models(stack)}
    listed = {call: {*f"{HEEDED[call]} {UNSEEN.get(call, '')}".split()} for call in HEEDED}
    calls = found.keys() | listed.keys()
    differences = {call: found.get(call, set()) ^ listed.get(call, set()) for call in calls}
    assert {call: names for call, names in differences.items() if names} == {}

"""An ordinary stack runs, whatever else it declares beside its components."""

import json

import pulumi
import pulumi_aws as aws
import pytest

import pulumi_fanfold as ff
from fanfold_tools import local_stack
from fanfold_tools.local.recipes import RECIPES
from fanfold_tools.mock_engine import stand_ins
from fanfold_tools.mock_engine.deployment import DeployError
from fanfold_tools.mock_engine.emulated import ATTACHED_BY
from fanfold_tools.mock_engine.mocks import mock_program
from local_stack.lab import APP, call, probe, role

OUTPUTS = "fanfold-local:outputs"
ECHO = f"{APP}/probe.echo"
THEIR_QUEUE = "https://sqs.us-east-1.amazonaws.com/123456789012/theirs"
THEIR_LAYER = "arn:aws:lambda:us-east-1:111111111111:layer:tracing:7"


class RandomPassword(pulumi.CustomResource):
    """A type whose SDK is not known."""

    def __init__(self, name):
        props = {"length": 16, "result": None}
        super().__init__("random:index/randomPassword:RandomPassword", name, props)


def node_function(name):
    return aws.lambda_.Function(
        name, runtime="nodejs22.x", handler="index.main", role=role(name, "lambda")
    )


def ordinary():
    vpc = aws.ec2.get_vpc(default=True)
    subnets = aws.ec2.get_subnets(filters=[{"name": "vpc-id", "values": [vpc.id]}])
    zones = aws.get_availability_zones()
    group = aws.ec2.SecurityGroup("db", vpc_id=vpc.id)
    database = aws.rds.Instance("orders", instance_class="db.t4g.micro", engine="postgres")
    aws.ecs.Cluster("jobs")
    aws.ses.EmailIdentity("sender", email="shop@example.com")
    stream = aws.kinesis.Stream("clicks")
    function = probe("probe", layers=[THEIR_LAYER], publish=True)
    aws.lambda_.EventSourceMapping(
        "clicks", event_source_arn=stream.arn, function_name=function.arn
    )
    api = aws.apigatewayv2.Api("api", protocol_type="HTTP")
    aws.apigatewayv2.Integration(
        "api", api_id=api.id, integration_type="AWS_PROXY", integration_uri=function.invoke_arn
    )
    aws.lambda_.Permission(
        "api",
        action="lambda:InvokeFunction",
        function=function.name,
        principal="apigateway.amazonaws.com",
        source_arn=pulumi.Output.concat(api.execution_arn, "/*"),
    )
    resizer = node_function("resizer")
    aws.lambda_.FunctionUrl("resizer", function_name=resizer.name, authorization_type="NONE")
    aws.sqs.Queue.get("theirs", THEIR_QUEUE)
    aws.s3.Bucket.get("archive", "their-archive")
    RandomPassword("password")
    network = {"subnet_ids": subnets.ids[:2], "security_group_ids": [group.id]}
    ff.BufferedWorker("echo", ECHO, vpc=network, layers=[THEIR_LAYER])
    for name, value in {
        "address": database.address,
        "endpoint": database.endpoint,
        "secret": database.master_user_secrets[0].secret_arn,
        "zones": zones.names,
        "cidr": vpc.cidr_block,
        "parameter": aws.ssm.get_parameter(name="/shop/tier").value,
        "resizer": resizer.name,
    }.items():
        pulumi.export(name, value)


@pytest.fixture(scope="module")
def stack():
    with local_stack(ordinary) as stack:
        yield stack


def test_the_components_of_an_ordinary_stack_work(stack):
    stack.send("echo", {"n": 1})
    stack.wait()
    assert stack.handled("echo.worker") == [{"n": 1}]


def test_invented_outputs_have_the_form_of_real_ones(stack):
    assert stack.outputs["address"] == "orders.stand-in.invalid"
    assert stack.outputs["endpoint"] == "orders.stand-in.invalid:5432"
    assert stack.outputs["secret"].startswith("arn:aws:")
    assert stack.outputs["zones"] == ["us-east-1a", "us-east-1b", "us-east-1c"]
    assert stack.outputs["cidr"] == "10.0.0.0/16"


def test_one_notice_lists_every_stand_in_and_setting(stack, caplog):
    stand_ins.accept(stack.deployment)
    [record] = caplog.records
    assert [line.strip() for line in record.message.splitlines() if line.startswith(" ")] == [
        "apigatewayv2.Api api",
        "apigatewayv2.Integration api",
        "aws.get_availability_zones",
        "ec2.SecurityGroup db",
        "ec2.get_subnets",
        "ec2.get_vpc",
        "ecs.Cluster jobs",
        "kinesis.Stream clicks",
        "lambda.EventSourceMapping clicks "
        "(its event_source_arn is the stand-in kinesis.Stream clicks)",
        "lambda.Function resizer (only Python zips run here, not nodejs22.x)",
        "lambda.FunctionUrl resizer (its function_name is the stand-in lambda.Function resizer)",
        "random.RandomPassword password",
        "rds.Instance orders",
        "s3.Bucket archive (looked up)",
        "ses.EmailIdentity sender",
        "sqs.Queue theirs (looked up)",
        "ssm.get_parameter /shop/tier",
        f"lambda.Function echo--worker: the layer {THEIR_LAYER}",
        f"lambda.Function probe: the layer {THEIR_LAYER}, publish",
    ]


def test_a_program_with_no_stand_in_gets_no_notice(caplog):
    stand_ins.accept(mock_program(lambda: ff.BufferedWorker("echo", ECHO)))
    assert [each for each in caplog.records if each.name == "fanfold"] == []


@pytest.mark.parametrize(
    ("service", "operation", "parameters", "named"),
    [
        ("kinesis", "put_record", {"StreamName": "a", "Data": "1", "PartitionKey": "k"}, "kinesis"),
        ("ses", "list_identities", {}, "ses"),
        ("sesv2", "list_email_identities", {}, "ses"),
        ("ec2", "describe_vpcs", {}, "ec2"),
        ("route53", "list_hosted_zones", {}, "route53"),
        ("sqs", "send_message", {"QueueUrl": THEIR_QUEUE, "MessageBody": "1"}, "sqs.Queue theirs"),
        ("s3", "get_object", {"Bucket": "their-archive", "Key": "a"}, "s3.Bucket archive"),
        ("ssm", "get_parameter", {"Name": "/shop/tier"}, "ssm.get_parameter /shop/tier"),
    ],
)
def test_a_handlers_call_to_a_stand_in_says_so(stack, service, operation, parameters, named):
    error = call(stack, "probe", {"call": [service, operation, parameters]})["errorMessage"]
    assert "NotAvailableLocally" in error
    assert f"{named} is" in error
    assert "stand-in" in error


def test_a_stand_in_function_or_host_says_so_and_other_errors_stay_as_they_are(stack):
    invoking = ["lambda", "invoke", {"FunctionName": stack.outputs["resizer"]}]
    assert "resizer is only a stand-in" in call(stack, "probe", {"call": invoking})["errorMessage"]
    error = call(stack, "probe", {"resolve": stack.outputs["address"]})["errorMessage"]
    assert "orders.stand-in.invalid is only a stand-in" in error
    assert call(stack, "probe", {"resolve": "127.0.0.1"}) == "127.0.0.1"
    missing = ["ssm", "get_parameter", {"Name": "/shop/tiers"}]
    assert call(stack, "probe", {"call": missing})["errorType"] == "ParameterNotFound"


def test_a_look_up_finds_what_an_earlier_stack_made(stack):
    def owner():
        pulumi.export("url", aws.sqs.Queue("results").url)
        aws.ssm.Parameter("limit", name="/owner/limit", type="String", value="7")

    def user():
        results = aws.sqs.Queue.get("results", pulumi.StackReference("owner/dev").get_output("url"))
        ff.BufferedWorker("relay", ECHO, to=results)
        pulumi.export("limit", aws.ssm.get_parameter(name="/owner/limit").value)

    first, second = stack.deploy(owner), stack.deploy(user)
    assert (second.outputs["limit"], second.deployment.stand_ins) == ("7", [])
    second.send("relay", {"n": 2})
    stack.wait()
    assert first.received("results") == [{"n": 2}]


def test_a_real_resource_stays_real_when_a_stand_in_names_it_or_shares_its_name():
    def program():
        aws.route53.get_zone(name="shop.example")
        bucket = aws.s3.Bucket("site", bucket="shop.example")
        logged = aws.s3.BucketLogging("site", bucket=bucket.id, target_bucket="x", target_prefix="")
        aws.s3.BucketObject("index", bucket=logged.bucket, content="hello")

    labels = [each.label for each in mock_program(program).stand_ins]
    assert labels == ["route53.get_zone shop.example", "s3.BucketLogging site"]


def test_a_boundary_that_the_program_does_not_make_is_left_off_and_listed(stack):
    boundary = "arn:aws:iam::123456789012:policy/company"
    deployed = stack.deploy(
        lambda: ff.BufferedWorker("bounded", ECHO, permissions_boundary=boundary)
    )
    assert f"the boundary {boundary}" in stand_ins.notice(deployed.deployment)


def test_config_gives_outputs_answers_and_another_stacks_exports():
    def program():
        database = aws.rds.Instance("orders", instance_class="db.t4g.micro", db_name="shop")
        pulumi.export("database", [database.endpoint, database.db_name])
        tiers = [aws.ssm.get_parameter(name=name).value for name in ("/a", "/b")]
        pulumi.export("tiers", tiers)
        pulumi.export("vpc", pulumi.StackReference("org/network/prod").require_output("vpc_id"))

    given = {
        "orders": {"address": "127.0.0.1", "port": 6543, "db_name": "test"},
        "ssm.get_parameter /a": {"value": "gold"},
        "ssm.get_parameter": {"value": "plain"},
        "org/network/prod": {"vpc_id": "vpc-1"},
        "ordrs": {},
    }
    deployed = mock_program(program, {OUTPUTS: given})
    assert deployed.exports == {
        "database": ["127.0.0.1:6543", "test"],
        "tiers": ["gold", "plain"],
        "vpc": "vpc-1",
    }
    [unused] = [line for line in stand_ins.notice(deployed).splitlines() if "is not a" in line]
    assert "'ordrs', which is not a stand-in. Did you mean 'orders'?" in unused


@pytest.mark.parametrize(
    ("given", "error"),
    [
        ({"orders": {"adress": "x"}}, r"rds.Instance orders does not have. Did you mean 'address'"),
        ({"orders": "127.0.0.1"}, "must map each stand-in's name to its outputs"),
        ("orders", "must map each stand-in's name to its outputs"),
    ],
)
def test_config_that_makes_no_sense_is_refused(given, error):
    with pytest.raises(DeployError, match=error):
        mock_program(lambda: aws.rds.Instance("orders", instance_class="x"), {OUTPUTS: given})


def test_a_program_that_trips_on_an_invented_value_is_told_how_to_give_one():
    with pytest.raises(json.JSONDecodeError, match=rf"{OUTPUTS}.*ssm.get_parameter /limits"):
        mock_program(lambda: json.loads(aws.ssm.get_parameter(name="/limits").value))


def theirs():
    return aws.sqs.Queue.get("theirs", THEIR_QUEUE)


def pipe():
    queue = ff.BufferedWorker("echo", ECHO).queue
    aws.pipes.Pipe("tap", source=queue.arn, target="arn:aws:sqs:::x", role_arn="arn:aws:iam:::x")


def second_reader():
    queue, reader = ff.BufferedWorker("echo", ECHO).queue, node_function("node")
    aws.lambda_.EventSourceMapping("tap", event_source_arn=queue.arn, function_name=reader.arn)


@pytest.mark.parametrize(
    ("program", "named"),
    [
        (lambda: ff.BufferedWorker("echo", ECHO, to=theirs()), "sends to the stand-in sqs.Queue"),
        (lambda: ff.BufferedWorker("echo", ECHO, to=node_function("node")), "lambda.Function node"),
        (
            lambda: ff.BufferedWorker(
                "echo", ff.Handler(ECHO, role=aws.iam.Role.get("shared", "shared"))
            ),
            "its role is the stand-in iam.Role shared",
        ),
        (pipe, "pipes.Pipe tap is a stand-in, and acts on sqs.Queue echo"),
        (second_reader, "EventSourceMapping tap is a stand-in, and acts on sqs.Queue echo"),
    ],
)
def test_what_would_change_how_messages_travel_is_refused_by_name(program, named):
    described = mock_program(program)
    with pytest.raises(DeployError, match=named):
        stand_ins.accept(described)


def test_triggers_on_what_others_own_never_fire_and_the_component_still_runs(stack):
    def triggered():
        triggers = [
            ff.Queue(theirs()),
            ff.Bucket(aws.s3.Bucket.get("uploads", "their-uploads")),
            ff.Topic("arn:aws:sns:us-east-1:111111111111:orders"),
        ]
        ff.BufferedWorker("fed", ECHO, triggers=triggers)

    deployed = stack.deploy(triggered)
    deployed.send("fed", {"n": 3})
    deployed.wait()
    assert deployed.handled("fed.worker") == [{"n": 3}]
    assert "its topic is in another account" in stand_ins.notice(deployed.deployment)


def test_the_local_stack_refuses_it_too(stack):
    with pytest.raises(DeployError, match=r"pipes\.Pipe tap"):
        stack.deploy(pipe)


def test_every_emulated_type_has_a_recipe():
    assert RECIPES.keys() == ATTACHED_BY.keys()

import json
import sys
from pathlib import Path

import pulumi
import pulumi_aws as aws
import pytest

from fanfold_tools.mock_engine.deployment import DeployError
from fanfold_tools.mock_engine.engine import run_program
from fanfold_tools.mock_engine.mocks import mock_beside, mock_program


class Pair(pulumi.ComponentResource):
    def __init__(self, name, opts=None):
        super().__init__("test:index:Pair", name, None, opts)
        child = pulumi.ResourceOptions(parent=self)
        self.first = aws.sqs.Queue(f"{name}-first", fifo_queue=True, delay_seconds=5, opts=child)
        value = pulumi.Output.secret(self.first.arn)
        self.second = aws.ssm.Parameter(f"{name}-second", type="String", value=value, opts=child)
        self.register_outputs({"url": self.first.url})


def test_every_resource_is_recorded_with_its_place_in_the_graph():
    def program():
        china = aws.Provider("china", region="cn-north-1")
        pair = Pair("pair", pulumi.ResourceOptions(providers=[china], protect=True))
        pulumi.export("value", pair.second.value)
        pulumi.export("secret", pulumi.Output.from_input(pair.second.value.is_secret()))
        here = aws.get_partition(opts=pulumi.InvokeOptions(parent=pair))
        pulumi.export("partition", here.partition)

    run = mock_program(program)
    [provider], [pair], [first], [second] = map(run.of_type, ["aws", "Pair", "Queue", "Parameter"])
    assert first.urn == "urn:pulumi:dev::project::test:index:Pair$aws:sqs/queue:Queue::pair-first"
    assert (first.parent, first.provider, first.protect) == (pair.urn, provider.urn, True)
    assert json.dumps(first.inputs["delaySeconds"]) == "5"
    assert first.outputs["arn"].startswith("arn:aws-cn:sqs:cn-north-1:123456789012:pair-first-")
    assert first.outputs["name"].endswith(".fifo")
    assert (second.dependencies, second.secret_inputs) == ([first.urn], {"value"})
    assert pair.outputs == {"url": first.outputs["url"]}
    assert run.exports == {"value": first.outputs["arn"], "secret": True, "partition": "aws-cn"}


def test_a_preview_knows_only_inputs():
    applied = []

    def program():
        pair = Pair("pair")
        pair.first.arn.apply(applied.append)
        pair.first.delay_seconds.apply(applied.append)

    run = mock_program(program, preview=True)
    assert applied == [5]
    assert isinstance(run.of_type("Parameter")[0].inputs["value"], pulumi.output.Unknown)


def test_duplicate_names_are_refused():
    with pytest.raises(ValueError, match=r"Duplicate resource URN .*::twice"):
        mock_program(lambda: [aws.sqs.Queue("twice"), aws.sqs.Queue("twice")])


@pytest.mark.parametrize("name", ["with.dot", "x" * 80])
def test_a_name_that_aws_refuses_is_refused(name):
    with pytest.raises(ValueError, match="AWS would refuse"):
        mock_program(lambda: aws.sqs.Queue(name))


@pytest.mark.parametrize("where", ["program", "apply", "create"])
def test_an_error_surfaces_once_as_itself_and_spares_the_next_run(where, caplog, capfd, recwarn):
    error = KeyError(where)

    def fail(*_):
        raise error

    def program():
        pulumi.export("stale", 1)
        pairs = [Pair(f"pair{n}") for n in range(20)]
        if where == "apply":
            aws.sqs.Queue("dependant", policy=pairs[0].first.id.apply(fail))
        elif where == "program":
            fail()

    with pytest.raises(KeyError) as raised:
        run_program(program, create=fail if where == "create" else lambda _: {"id": "1"})
    assert raised.value is error
    assert mock_program(lambda: pulumi.export("fresh", 1)).exports == {"fresh": 1}
    assert (caplog.records, capfd.readouterr().err) == ([], "")
    assert [each for each in recwarn if each.category is not DeprecationWarning] == []


def test_references_and_policy_documents_are_answered():
    def program():
        pulumi.export("ref", pulumi.StackReference("org/other/dev").require_output("ref"))
        principals = [{"type": "Service", "identifiers": ["sns.amazonaws.com"]}]
        statement = {"actions": ["sqs:SendMessage"], "principals": principals}
        pulumi.export("policy", aws.iam.get_policy_document_output(statements=[statement]).json)

    exports = mock_program(program, references={"org/other/dev": {"ref": "r"}}).exports
    assert exports["ref"] == "r"
    assert json.loads(exports["policy"])["Statement"] == [
        {
            "Effect": "Allow",
            "Action": ["sqs:SendMessage"],
            "Principal": {"Service": ["sns.amazonaws.com"]},
        }
    ]


def test_look_ups_that_need_no_account_get_true_answers():
    def program():
        pulumi.export("principal", aws.get_service_principal(service_name="lambda").name)
        parsed = aws.get_arn(arn="arn:aws:lambda:eu-west-3:111111111111:function:f")
        pulumi.export("arn", [parsed.account, parsed.resource])

    run = mock_program(program)
    assert run.exports == {
        "principal": "lambda.amazonaws.com",
        "arn": ["111111111111", "function:f"],
    }
    assert run.stand_ins == []


def test_policy_documents_are_merged_by_sid():
    def program():
        def document(*statements, **more):
            rows = [{"sid": sid, "actions": [action]} for sid, action in statements]
            return aws.iam.get_policy_document(statements=rows, **more).json

        merged = document(
            ("b", "own:B"),
            source_policy_documents=[document(("a", "source:A"), ("b", "source:B"))],
            override_policy_documents=[document(("a", "override:A"))],
        )
        pulumi.export("actions", [each["Action"] for each in json.loads(merged)["Statement"]])

    assert mock_program(program).exports["actions"] == [["override:A"], ["own:B"]]


def test_secret_exports_are_known_however_they_became_secret():
    def first():
        token = pulumi.Config().require_secret("token")
        pulumi.export("plain", "shown")
        pulumi.export("token", token)
        pulumi.export("derived", pulumi.Output.concat("Bearer ", token))
        pulumi.export("nested", {"user": "ann", "keys": [token]})
        pulumi.export("found", aws.ssm.get_parameter_output(name="/key").value)
        pulumi.export("parameter", aws.ssm.Parameter("p", type="String", value="hunter2").value)
        pulumi.export(
            "database", aws.rds.Instance("db", instance_class="x", password="pw").password
        )

    def second():
        other = pulumi.StackReference("dev")
        pulumi.export("plain", other.require_output("plain"))
        pulumi.export("token", other.require_output("token"))

    deployed = mock_program(first, {"token": "hunter2"})
    hidden = dict.fromkeys(
        ["token", "derived", "nested", "found", "parameter", "database"], "[secret]"
    )
    assert deployed.shown_exports == {"plain": "shown", **hidden}
    assert deployed.exports["derived"] == "Bearer hunter2"
    beside = mock_beside([deployed], second, {}, "prod")
    assert beside.shown_exports == {"plain": "shown", "token": "[secret]"}
    assert beside.exports["token"] == "hunter2"


@pytest.fixture
def folder(tmp_path):
    files = {
        "Pulumi.yaml": """
name: shop
runtime: python
main: stacks/
stackConfigDir: stacks
config:
  size: {type: integer, default: 1}
  colour: grey
  other:shared: {value: {a: 1}}
""",
        "stacks/Pulumi.prod.yaml": "\ufeffconfig:\r\n  shop:size: 2\r\n  flag: true\r\n",
        "stacks/Pulumi.locked.yaml": "config: {shop:token: {secure: abc}}",
        "stacks/__main__.py": "import shop_parts",
        "stacks/shop_parts.py": "import os, pulumi; pulumi.export('cwd', os.getcwd())",
    }
    (tmp_path / "stacks").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_bytes(text.encode())
    return tmp_path


def test_a_folder_runs_as_pulumi_runs_it_and_leaves_no_trace(folder):
    before = Path.cwd(), sys.path[:]
    for _ in range(2):
        run = mock_program(folder, {"colour": "red"}, stack="prod")
        assert run.exports == {"cwd": str(folder / "stacks")}
    assert run.project == "shop"
    assert run.config == {
        "shop:size": "2",
        "shop:colour": "red",
        "shop:flag": "true",
        "other:shared": '{"a": 1}',
    }
    assert (Path.cwd(), sys.path) == before


def test_encrypted_config_must_be_given_in_the_clear(folder):
    with pytest.raises(DeployError, match="shop:token is encrypted"):
        mock_program(folder, stack="locked")
    assert mock_program(folder, {"token": "t"}, stack="locked").config["shop:token"] == "t"


def test_a_folder_with_no_project_is_refused(tmp_path):
    with pytest.raises(DeployError, match=r"no Pulumi\.yaml"):
        mock_program(tmp_path)

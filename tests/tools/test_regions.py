"""The commands find a stack in its own region, and cover all of its regions."""

import json

import pulumi
import pulumi_aws as aws
import pytest

import pulumi_fanfold as ff
from fanfold_tools import local_stack
from fanfold_tools.local import ACCOUNT
from fanfold_tools.local.connection import SECRET
from fanfold_tools.mock_engine import lookups
from fanfold_tools.mock_engine.engine import run_program
from fanfold_tools.mock_engine.naming import invent
from support import work
from tools.command import Shell

HOME, AWAY = "eu-west-1", "eu-north-1"


def shop():
    away = pulumi.ResourceOptions(provider=aws.Provider("away", region=AWAY))
    ff.BufferedWorker("near", work("same"))
    total = ff.Reducer("total", ff.All(), opts=away)
    ff.SprayFanout("far", worker=work("double_but_137"), to=total, retries=0, opts=away)
    ff.Callback("ask", work("same"), opts=away)
    ff.LoopingStateMachine("loop", work("same"), opts=away)


@pytest.fixture(scope="module")
def account():
    with local_stack(shop, stack="prod", config={"aws:region": HOME}) as stack:
        yield stack


@pytest.fixture
def fanfold(tmp_path, account):
    shell = Shell(tmp_path, account)
    shell.write("Pulumi.yaml", "{name: shop, stackConfigDir: stacks}")
    shell.write("stacks/Pulumi.dev.yaml", "config: {'aws:region': us-west-2}")
    shell.write("stacks/Pulumi.prod.yaml", f"config: {{'aws:region': {HOME}}}")
    return shell


def test_the_stacks_own_region_wins_over_the_shells_and_loses_to_the_option(fanfold):
    fanfold.env["AWS_REGION"] = "us-east-2"
    found = f"shop/prod, on AWS in {HOME} and {AWAY}"
    assert found in fanfold("dlq", "list").stderr
    del fanfold.env["AWS_REGION"], fanfold.env["AWS_DEFAULT_REGION"]
    assert found in fanfold("dlq", "list", "--stack", "prod").stderr
    assert "us-east-2 has no fanfold stack" in fanfold.error("status", "--region", "us-east-2")


def test_the_stacks_own_profile_is_used_where_the_shell_has_no_credentials(fanfold):
    keys = f"aws_access_key_id = {ACCOUNT}\naws_secret_access_key = {SECRET}"
    fanfold.write("credentials", f"[company]\n{keys}\n")
    fanfold.write(
        "stacks/Pulumi.prod.yaml", f"config: {{aws:region: {HOME}, aws:profile: company}}"
    )
    fanfold.env["AWS_SHARED_CREDENTIALS_FILE"] = str(fanfold.folder / "credentials")
    del fanfold.env["AWS_ACCESS_KEY_ID"], fanfold.env["AWS_SECRET_ACCESS_KEY"]

    assert "shop/prod, on AWS" in fanfold("dlq", "list", "--stack", "prod").stderr


def test_the_commands_see_and_mend_a_component_in_another_region(fanfold, account):
    fanfold("send", "far", "[1, 274]")
    fanfold("send", "ask", "1")
    account.wait()

    status = fanfold.json("status")
    assert [each["count"] for each in status["dead_letters"]] == [1]
    assert [each["component"] for each in status["open_joins"]] == ["total"]
    assert [each["component"] for each in status["waiting"]] == ["ask"]
    assert "in double_but_137" in fanfold("logs", "--component", "far").stdout

    fanfold("pause", "far")
    assert fanfold.json("status")["paused"] == ["far"]
    fanfold("unpause", "far")
    fanfold("dlq", "drop", "--yes")
    account.wait()
    status = fanfold.json("status")
    assert status["dead_letters"] == status["open_joins"] == []


def test_each_account_is_told_of_the_stacks_others():
    other = "210987654321"

    def create(resource):
        arn = invent(resource).get("arn", "")
        return invent(resource) | {"arn": arn.replace(ACCOUNT, other) if resource.provider else arn}

    def call(token, arguments, region):
        found = lookups.answer(token, arguments, region)
        return found | {"accountId": other} if region == AWAY and "accountId" in found else found

    run = run_program(shop, create=create, call=call)
    values = {(r.region, r.inputs["value"]) for r in run.of_type("Parameter") if not r.parent}

    assert {region: json.loads(value)["other_accounts"] for region, value in values} == {
        "us-east-1": [other],
        AWAY: [ACCOUNT],
    }

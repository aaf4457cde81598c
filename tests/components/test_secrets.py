"""No error shows a secret, or the value of an environment variable."""

import gc
import json
import traceback

import pulumi
import pytest

import pulumi_fanfold as ff
from deploy_check.programs import SAME, SECRET
from fanfold_tools.mock_engine.mocks import mock_program


def secret():
    return pulumi.Output.secret(SECRET)


def with_secret_config(key, value):
    pulumi.runtime.set_all_config({key: json.dumps(value)}, [key])
    ff.BufferedWorker("w", SAME)


def worker(env=None, **options):
    return ff.BufferedWorker("w", ff.Handler(SAME, env=env), **options)


ELSEWHERE = f"arn:aws:sns:eu-west-1:123456789012:{SECRET}"
MISTAKES = {
    "a line of a .env file as a name": lambda: worker({f"TOKEN={SECRET}": ""}),
    "a secret as a ref": lambda: worker(to=ff.Remote(secret())),
    "a secret as a topic": lambda: worker(triggers=[ff.Topic(secret())]),
    "secret defaults": lambda: with_secret_config("fanfold:defaults", {"memory": SECRET}),
    "a secret address": lambda: with_secret_config("fanfold:alarms", {"emails": [SECRET]}),
    "a secret alarm topic": lambda: with_secret_config("fanfold:alarms", {"topic": ELSEWHERE}),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_an_error_does_not_show_the_value(mistake):
    with pytest.raises(ValueError) as caught:
        mock_program(MISTAKES[mistake])
    assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_a_refused_program_leaves_no_warning_for_a_later_test(recwarn):
    gc.collect()
    recwarn.clear()
    for mistake in MISTAKES.values():
        with pytest.raises(ValueError):
            mock_program(mistake)
    gc.collect()
    assert [str(each.message) for each in recwarn if each.category is RuntimeWarning] == []


def test_a_pagers_address_is_not_shown_even_where_it_is_not_encrypted():
    alarms = {"subscriptions": [f"https://pager.example/{SECRET}"]}
    with pytest.raises(ValueError, match=r"subscriptions\.0") as caught:
        mock_program(worker, {"fanfold:alarms": alarms})
    assert SECRET not in str(caught.value)

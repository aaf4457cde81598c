"""What the preview accepts imports from the zip, and what would not is refused."""

import itertools

import pytest

from bundling.projects import package, preview, require, run, wheel, write
from pulumi_fanfold.bundling import BundleError

HANDLER = "\ndef run(event, context):\n    return 1\n"
SHOP = {
    "src/shop/__init__.py": "",
    "src/shop/errors.py": "class Bad(Exception): ...",
    "src/shop/handlers/helpers.py": "",
}


@pytest.mark.parametrize("order", [*itertools.permutations(["errors", ".errors", "app.errors"])])
def test_a_module_is_one_module_under_each_of_its_names(app, order):
    imports = "".join(f"from {name} import Bad as Bad{n}\n" for n, name in enumerate(order))
    handler = "def run(event, context):\n    return len({Bad0, Bad1, Bad2})"
    write(app, {"errors.py": "class Bad(Exception): ...", "job.py": imports + handler})
    assert run("app/job.run") == 1


@pytest.mark.parametrize(
    ("path", "folder"),
    [
        ("src/shop/handlers/orders.price", "handlers"),
        ("src/shop/handlers.orders.price", "shop"),
        ("src/shop.handlers.orders.price", "src"),
    ],
)
def test_a_handler_in_a_package_imports_that_package(app, tmp_path, path, folder):
    orders = """
import os, shop.errors
from shop.handlers import helpers
from . import helpers as relative
from ..errors import Bad

def price(event, context):
    return [Bad is shop.errors.Bad, helpers is relative, os.path.basename(os.getcwd())]
"""
    write(tmp_path, {**SHOP, "src/shop/handlers/orders.py": orders})
    assert run(path) == [True, True, folder]


def test_a_folder_within_a_package_keeps_its_short_names(app, tmp_path):
    imports = "import helpers, handlers.helpers, shop.handlers.helpers\n"
    check = "def run(e, c):\n    return helpers is handlers.helpers is shop.handlers.helpers"
    write(tmp_path, {**SHOP, "src/shop/handlers/job.py": imports + check})
    assert run("src/shop/handlers/job.run") is True


@pytest.mark.parametrize("failing", ["__init__.py", "job.py", "client.py"])
def test_an_import_that_failed_once_works_the_next_time(app, failing):
    files = {"__init__.py": "", "client.py": "import app.client\n", "job.py": "import client\n"}
    files[failing] += "import os\nif os.environ.pop('DOWN', ''):\n    raise OSError\n"
    files["client.py"] += "READY = True\n"
    files["job.py"] += "from .client import READY\ndef run(event):\n    return READY"
    write(app, files)
    script = """
import os
os.environ["DOWN"] = "yes"
try:
    load()
except OSError:
    print(json.dumps(load()({})))
"""
    assert run("app/job.run", script) is True


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("import os\nimport requests", r"job.py, line 2, imports requests.*requirements\.txt"),
        ("from .helpers import x", "helpers.py, line 3, imports yaml"),
        ("from . import helpers", "helpers.py, line 3, imports yaml"),
        ("class A:\n    import helpers", "helpers.py, line 3, imports yaml"),
        ("from . import gone", r"line 1, imports \.gone"),
        ("import app.gone", r"imports app\.gone"),
        ("from ..outside import x", r"imports \.\.outside.*Only .*app is bundled"),
        ("import outside", r'name the handler ".*/app\.job\.run"'),
        ("import cgi", r"imports cgi.*Python 3\.13"),
        ("import broken", "syntax error in .*broken.py, line 1"),
    ],
)
def test_an_import_that_must_fail_is_refused_with_its_line(app, tmp_path, code, message):
    write(app, {"job.py": code + HANDLER, "helpers.py": "\n\nimport yaml", "broken.py": "def ("})
    write(tmp_path, {"outside.py": ""})
    with pytest.raises(BundleError, match=message):
        preview("app/job.run", runtime="python3.11" if "broken" in code else "python3.13")


@pytest.mark.parametrize(
    "code",
    [
        "from __future__ import annotations\nimport os.path, boto3, fanfold, plain.made_up",
        "try:\n    import ujson\nexcept ImportError:\n    pass",
        "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    import mypy_boto3_s3",
        "import contextlib\nwith contextlib.suppress(ImportError):\n    import ujson",
        "import sys\nsys.path.append('/mnt/packages')\nimport torch",
        "from data import rules\nimport data.rules",
    ],
)
def test_an_import_that_may_work_is_accepted(app, warnings, code):
    require(app, "plain")
    write(app, {"job.py": code + HANDLER, "data/rules.py": "", "unused.py": "import yaml"})
    preview("app/job.run")
    assert warnings == []


def test_a_layer_may_hold_any_library_but_not_the_users_own_module(app):
    write(app, {"job.py": "import pandas" + HANDLER, "bad.py": "import app.gone" + HANDLER})
    preview("app/job.run", has_more=True)
    with pytest.raises(BundleError, match=r"app\.gone"):
        preview("app/bad.run", has_more=True)


def test_an_import_inside_a_function_is_a_warning(app, warnings):
    write(app, {"job.py": "def run(event):\n    import pandas"})
    preview("app/job.run")
    [warning] = warnings
    assert "job.py, line 2, imports pandas" in warning


def test_a_shared_package_is_checked_and_a_library_is_trusted(app, tmp_path):
    wheel(tmp_path / "wheels", "library", code="import whatever")
    package(tmp_path / "common", "common", "import library\nimport undeclared")
    require(app, "../common", "library")
    write(app, {"job.py": "import common" + HANDLER})
    with pytest.raises(BundleError, match=r"src/common/__init__\.py, line 2, imports undeclared"):
        preview("app/job.run")

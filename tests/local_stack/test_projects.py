"""A team's project, and the one that `fanfold init` writes, run as they are."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from uv import find_uv_bin

from fanfold_tools import local_stack
from fanfold_tools.mock_engine.mocks import mock_program
from fanfold_tools.operations import OperationError
from fanfold_tools.scaffold import write_project

ROOT = Path(__file__).parents[2]
SHOP = ROOT / "stacks" / "shop"


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_the_shop_runs_beside_its_database_and_network():
    output = run(sys.executable, "-P", "-m", "fanfold_tools.cli", "run", cwd=SHOP)
    assert "2 orders came to 60.00" in output
    assert output.count("These are stand-ins") == 1
    assert "rds.Instance sales-db" in output
    assert "ec2.get_vpc" in output


def test_the_shops_own_tests_pass():
    assert "2 passed" in run(sys.executable, "-m", "pytest", "-p", "no:cacheprovider", cwd=SHOP)


def test_config_leads_the_shops_handler_to_a_server_on_this_machine():
    def greeting(server):
        with server.accept()[0] as client:
            client.recv(8)
            client.sendall(b"N")  # to the request for TLS
            return client.recv(1024)

    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor() as threads:
        server.settimeout(120)
        place = {"address": "127.0.0.1", "port": server.getsockname()[1]}
        config = {
            "record_sales": True,
            "fanfold:defaults": {"retries": 0},
            "fanfold-local:outputs": {"sales-db": place},
        }
        with local_stack(SHOP, config=config) as stack:
            greeted = threads.submit(greeting, server)
            stack.send("orders", {"orders": [{"id": "1", "lines": []}]})
            assert b"user\0recorder\0database\0shop" in greeted.result()


def test_from_a_wheel_a_new_project_runs_and_its_test_passes(tmp_path):
    uv, copy, project = find_uv_bin(), tmp_path / "copy", tmp_path / "My Shop"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    run(uv, "build", "--wheel", "--python", sys.executable, "-o", tmp_path, cwd=copy)
    shutil.rmtree(copy)
    wanted = f"pulumi-fanfold[local] @ {next(tmp_path.glob('*.whl')).as_uri()}"
    run(uv, "venv", "--python", sys.executable, ".venv", cwd=tmp_path)
    install = ["pip", "install", "--python", ".venv", "--constraint", ROOT / "constraints.txt"]
    run(uv, *install, wanted, "pytest", cwd=tmp_path)
    commands = tmp_path / ".venv" / "bin"
    project.mkdir()

    run(commands / "fanfold", "init", cwd=project)

    settings = tomllib.loads((project / "pyproject.toml").read_text())["project"]
    assert (settings["name"], settings["dependencies"]) == ("my-shop", [wanted])
    assert "The orders come to 2100 cents" in run(commands / "fanfold", "run", cwd=project)
    assert "1 passed in" in run(commands / "pytest", cwd=project)


@pytest.mark.parametrize(
    ("folder", "project", "package"),
    [
        ("json", "json", "json_flows"),
        ("2025", "2025", "flows"),
        ("class", "class", "flows"),
        ("店", "flows", "flows"),
    ],
)
def test_any_folder_gives_a_project_with_dev_and_prod_config(tmp_path, folder, project, package):
    assert tmp_path / folder / "src" / package / "handlers.py" in write_project(tmp_path / folder)
    for stack, retries in (("dev", 1), ("prod", 4)):
        unbuilt = {"fanfold:advanced": {"build_for": "none"}}
        deployment = mock_program(tmp_path / folder, unbuilt, stack=stack)
        assert deployment.project == project
        assert json.loads(deployment.config["fanfold:defaults"])["retries"] == retries


def test_init_replaces_nothing(tmp_path):
    (tmp_path / ".gitignore").write_text("mine")
    (tmp_path / "pyproject.toml").write_text("mine")
    with pytest.raises(OperationError, match=r"Nothing was written.*pyproject\.toml"):
        write_project(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine", "mine"]

    (tmp_path / "pyproject.toml").unlink()
    write_project(tmp_path)
    assert (tmp_path / ".gitignore").read_text() == "mine"

import subprocess
import sys
import sysconfig

import pytest
from uv import find_uv_bin

from bundling.projects import (
    UV_BUILD,
    built,
    contents,
    index,
    installed,
    package,
    preview,
    project,
    require,
    run,
    sdist,
    wheel,
    write,
)
from pulumi_fanfold.bundling import BundleError

ON_DISK = '[tool.uv]\nno-index = true\nfind-links = ["wheels"]\n'


def lock(folder):
    subprocess.run(
        [find_uv_bin(), "lock", "-q", f"--python={sys.executable}"], cwd=folder, check=True
    )


@pytest.mark.parametrize("is_locked", [False, True])
def test_a_projects_dependencies_ship_and_its_tools_do_not(app, tmp_path, is_locked):
    wheel(tmp_path / "wheels", "linter")
    groups = '[dependency-groups]\ndev = ["linter"]\n'
    write(
        tmp_path,
        {
            "pyproject.toml": "\ufeff" * (not is_locked)
            + project("shop", ["plain"], ON_DISK + groups)
        },
    )
    if is_locked:
        lock(tmp_path)
    assert installed(app) == ["plain-1.0"]


def test_a_lock_decides_the_version_and_a_stale_one_is_refused(app, tmp_path):
    write(tmp_path, {"pyproject.toml": project("shop", ["plain"], ON_DISK)})
    lock(tmp_path)
    wheel(tmp_path / "wheels", "plain", version="2.0")
    assert installed(app) == ["plain-1.0"]
    write(tmp_path, {"pyproject.toml": project("shop", ["plain>=2"], ON_DISK)})
    with pytest.raises(BundleError, match="uv lock"):
        built(app)


@pytest.mark.parametrize("is_locked", [False, True])
def test_the_lambda_group_ships_in_place_of_the_programs_dependencies(app, tmp_path, is_locked):
    wheel(tmp_path / "wheels", "pulumi")
    group = '[dependency-groups]\nlambda = ["plain"]\n'
    write(tmp_path, {"pyproject.toml": project("shop", ["pulumi"], ON_DISK + group)})
    if is_locked:
        lock(tmp_path)
    assert installed(app) == ["plain-1.0"]


def test_a_lock_must_suit_lambdas_python(app, tmp_path):
    own = sys.version_info.minor
    pyproject = project("shop", ["plain"], ON_DISK).replace(">=3.11", f"==3.{own}.*")
    write(tmp_path, {"pyproject.toml": pyproject})
    lock(tmp_path)
    assert installed(app, runtime=f"python3.{own}") == ["plain-1.0"]
    with pytest.raises(BundleError, match=rf"uv\.lock is for Python ==3\.{own}.*`runtime`"):
        built(app, runtime=f"python3.{own + 1}")


def test_a_lock_is_read_with_the_programs_own_python_whatever_the_path_holds(
    app, tmp_path, monkeypatch
):
    write(tmp_path, {"pyproject.toml": project("shop", ["plain"], ON_DISK)})
    lock(tmp_path)
    # A version manager's shim fails like this for a Python that is installed but not chosen.
    write(tmp_path, {"shims/python3": "#!/bin/sh\nexit 127"})
    (tmp_path / "shims/python3").chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path / "shims"))
    monkeypatch.setenv("UV_PYTHON_INSTALL_DIR", str(tmp_path / "none"))

    assert installed(app) == ["plain-1.0"]


def test_an_empty_group_ships_nothing(app, tmp_path):
    write(
        tmp_path, {"pyproject.toml": project("shop", ["plain"], "[dependency-groups]\nlambda = []")}
    )
    assert installed(app) == []


def test_pulumi_never_ships_because_the_program_shares_the_project(app, tmp_path):
    write(tmp_path, {"pyproject.toml": project("shop", ["plain", "Pulumi_AWS>=7"], ON_DISK)})
    assert installed(app) == []
    write(app, {"job.py": "import plain\ndef run(event): ..."})
    with pytest.raises(BundleError, match=r"imports plain.*lambda = .*\[dependency-groups\]"):
        preview("app/job.run")

    wheel(tmp_path / "wheels", "pulumi")
    wheel(tmp_path / "wheels", "platform", needs="pulumi")
    write(tmp_path, {"pyproject.toml": project("shop", ["platform"], ON_DISK)})
    with pytest.raises(BundleError, match="bring Pulumi"):
        built(app)


def test_a_project_has_no_say_over_what_is_installed_in_its_environment(app, tmp_path):
    more = ON_DISK + '[tool.fanfold]\nexclude = ["*.py"]'
    folder = tmp_path / "venv/lib/site-packages/handlers"
    write(tmp_path, {"pyproject.toml": project("shop", ["plain"], more)})
    write(folder, {"job.py": ""})
    assert installed(folder) == []
    assert "handlers/handlers/job.py" in contents(built(folder))


def test_a_requirements_file_wins_over_the_project(app, tmp_path):
    write(
        tmp_path,
        {"pyproject.toml": project("shop", ["plain"], ON_DISK), "app/requirements.txt": ""},
    )
    assert installed(app) == []


@pytest.mark.parametrize("is_locked", [False, True])
def test_a_workspace_member_ships_with_its_siblings_as_they_are_now(app, tmp_path, is_locked):
    workspace = (
        '[tool.uv.workspace]\nmembers = ["libs/*"]\n[tool.uv.sources]\ncommon.workspace = true'
    )
    write(tmp_path, {"pyproject.toml": project("all", [], ON_DISK + workspace)})
    package(tmp_path / "libs/common", "common", "import plain\nRATE = 1", ["plain"])
    package(tmp_path / "libs/shop", "shop", "from common import RATE", ["common"])
    handler = "import shop\ndef price(event, context):\n    return shop.RATE"
    write(tmp_path, {"libs/shop/src/shop/handlers/orders.py": handler})
    if is_locked:
        lock(tmp_path)
    path = "libs/shop/src/shop/handlers/orders.price"
    assert run(path) == 1
    write(tmp_path, {"libs/common/src/common/__init__.py": "RATE = 2"})
    assert run(path) == 2
    assert tmp_path / "libs/common" in preview(path)[1].watched


def test_a_group_that_names_its_project_gets_that_and_not_a_namesake(app, tmp_path):
    wheel(tmp_path / "wheels", "shop", version="9.0")
    more = f'{UV_BUILD}{ON_DISK}[dependency-groups]\nlambda = ["shop"]'
    write(
        tmp_path, {"pyproject.toml": project("shop", ["plain"], more), "src/shop/__init__.py": ""}
    )
    assert installed(app) == ["plain-1.0", "shop-1.0"]
    assert "shop/__init__.py" not in contents(built(tmp_path / "src/shop"))


@pytest.mark.parametrize("line", ["../common", "-e ../common", "common @ ../common"])
def test_a_sibling_folder_is_built_and_an_edit_to_it_is_seen(app, tmp_path, line):
    require(app, line)
    package(tmp_path / "common", "common")
    for code in ("V = 1", "V = 2"):
        write(tmp_path, {"common/src/common/__init__.py": code})
        assert contents(built(app))["common/__init__.py"] == code


def test_a_git_branch_is_built_at_its_latest_commit(app, tmp_path, monkeypatch):
    monkeypatch.delenv("UV_OFFLINE")
    require(app, f"common @ git+{tmp_path.as_uri()}/common@main")
    for code in ("V = 1", "V = 2"):
        package(tmp_path / "common", "common", code)
        for words in ("init -q -b main", "add .", "commit -q -m edit"):
            who = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
            subprocess.run(["git", *who, *words.split()], cwd="common", check=True)
        assert contents(built(app))["common/__init__.py"] == code


def test_a_pure_sdist_is_built_and_nothing_is_taken_back_to_avoid_it(app, tmp_path):
    sdist(tmp_path / "wheels", "options")
    wheel(tmp_path / "wheels", "words", version="1.0")
    wheel(tmp_path / "wheels", "words", version="2.0", needs="options")
    require(app, "words")
    assert installed(app) == ["options-1.0", "words-2.0"]


@pytest.mark.parametrize("architecture", ["arm64", "x86_64"])
def test_code_compiled_on_this_machine_is_refused_with_the_way_out(app, tmp_path, architecture):
    here = sysconfig.get_platform().replace("-", "_").replace(".", "_")
    sdist(tmp_path / "wheels", "fast", tag=f"py3-none-{here}")
    require(app, "fast")
    with pytest.raises(BundleError, match=r"(?s)fast.*use a layer"):
        built(app, architecture=architecture)
    assert installed(app, for_host=True) == ["fast-1.0"]


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("winonly", "winonly"),
        ("fanfold", "fanfold/__init__.py"),
        ("botocore", "boto3 1.34 or later"),
    ],
)
def test_a_requirement_that_cannot_ship_fails_by_name(app, tmp_path, line, named):
    wheel(tmp_path / "wheels", "winonly", "cp313-cp313-win_amd64")
    wheel(tmp_path / "wheels", "fanfold")
    wheel(tmp_path / "wheels", "botocore", version="1.29.1")
    require(app, line)
    with pytest.raises(BundleError) as error:
        built(app)
    assert named in str(error.value).replace(str(tmp_path), "")


@pytest.mark.parametrize("line", ["-r ${SHARED}/base.txt", '-r "../my files/base.txt"'])
def test_an_edit_of_an_included_file_is_seen_however_it_is_named(app, tmp_path, monkeypatch, line):
    monkeypatch.setenv("SHARED", str(tmp_path / "my files"))
    wheel(tmp_path / "wheels", "plain", version="2.0")
    require(app, line)
    for version in ("1.0", "2.0"):
        write(tmp_path, {"my files/base.txt": f"plain=={version}"})
        assert installed(app) == [f"plain-{version}"]


@pytest.mark.parametrize("line", ["ours", "ours @ {}/my%20dist/ours-1.0-py3-none-any.whl"])
def test_a_rebuilt_local_wheel_is_seen(app, tmp_path, line):
    require(app, f"--find-links {tmp_path.as_uri()}/my%20dist", line.format(tmp_path.as_uri()))
    for code in ("V = 1", "V = 2"):
        wheel(tmp_path / "my dist", "ours", code=code)
        assert contents(built(app))["ours/__init__.py"] == code


def test_a_project_higher_up_gives_its_index_but_cannot_overrule_a_pin(app, tmp_path):
    for version in ("1.0", "2.0"):
        index(tmp_path / "private", "ours", version)
    settings = (
        '[tool.uv]\noverride-dependencies = ["ours==1.0"]\n'
        '[[tool.uv.index]]\nurl = "./private"\ndefault = true\n'
    )
    write(tmp_path, {"pyproject.toml": project("program", [], settings)})
    write(app, {"requirements.txt": "ours==2.0"})
    assert installed(app) == ["ours-2.0"]

    (app / "requirements.txt").unlink()
    write(app, {"pyproject.toml": project("app", ["ours==2.0"])})
    assert installed(app) == ["ours-2.0"]


@pytest.mark.parametrize("where", ["PIP_INDEX_URL", "pip.conf"])
def test_pips_index_is_used_unless_the_requirements_name_their_own(
    app, tmp_path, monkeypatch, where
):
    private = index(tmp_path / "private", "six", "1.17.0+ours")
    if where == "pip.conf":
        write(tmp_path, {"pip.conf": f"[global]\nindex-url = {private}\n"})
        monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    else:
        monkeypatch.setenv(where, private)
    write(app, {"requirements.txt": "six==1.17.0"})
    assert installed(app) == ["six-1.17.0+ours"]

    other = index(tmp_path / "other", "six", "1.17.0+other")
    write(app, {"requirements.txt": f"--index-url {other}\nsix==1.17.0"})
    assert installed(app) == ["six-1.17.0+other"]


@pytest.mark.parametrize("order", [("public", "private"), ("private", "public")])
def test_with_an_extra_index_the_choice_is_pips(app, tmp_path, monkeypatch, order):
    index(tmp_path / "public", "six", "1.0")
    index(tmp_path / "private", "six", "1.0+ours")
    for variable, name in zip(("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL"), order, strict=True):
        monkeypatch.setenv(variable, (tmp_path / name).as_uri())
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "missing"))
    write(tmp_path, {"pyproject.toml": project("shop", ["six==1.0"])})
    assert installed(app) == ["six-1.0+ours"]

import pytest

from bundling.projects import write
from pulumi_fanfold.bundling import BundleError, Source, check_condition, locate


def test_a_handler_is_found_in_a_module_or_a_package(app):
    write(app, {"pkg/__init__.py": "from .mod import fn", "pkg/mod.py": "def fn(e, c): ..."})
    assert locate("app/feeds.fetch") == Source(app, "feeds", "fetch")
    assert locate(f"{app}/pkg.fn") == Source(app, "pkg", "fn")
    assert locate("app/pkg.mod.fn") == Source(app, "pkg.mod", "fn")


@pytest.mark.parametrize(
    "code",
    [
        "raise SystemExit\ndef run(e, c): ...",
        "\ufeffrun = make()\r\n",
        "first, run = make()",
        "from elsewhere import go as run",
        "from elsewhere import *",
        "try:\n    import x\nexcept ImportError:\n    def run(e, c): ...",
    ],
)
def test_any_binding_counts_and_nothing_is_imported(app, code):
    write(app, {"job.py": code})
    assert locate("app/job.run").function == "run"


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("apps/feeds.fetch", 'no folder .*apps. Did you mean "app"'),
        ("app/feed.fetch", 'no feed.py or feed/__init__.py. Did you mean "feeds"'),
        ("app/Feeds.fetch", 'Did you mean "feeds"'),
        ("app/feeds.fetsh", 'defines no "fetsh". Did you mean "fetch"'),
        ("app/nested.run", 'defines no "run"'),
        ("app/broken.run", "syntax error in .*broken.py, line 2"),
        ("app/csv.created.run", "cannot import .*csv.created.py, because it reads a dot"),
        ("app/v1.2.job.run", "cannot import .*v1.2/job.py"),
        ("app/feeds", "folder/module.function"),
        ("feeds.fetch", "folder/module.function"),
    ],
)
def test_a_wrong_handler_fails_by_name(app, path, message):
    write(app, {"nested.py": "class A:\n    def run(s): ...", "broken.py": "\ndef run(:"})
    write(app, dict.fromkeys(["csv.created.py", "v1.2/job.py"], "def run(event): ..."))
    with pytest.raises(ValueError, match=message):
        locate(path)


@pytest.mark.parametrize(
    "code",
    [
        "def run(event): ...",
        "def run(event, context, /): ...",
        "async def run(event): ...",
        "def run(event):\n    yield event",
        "def run(event=None, context=None, extra=1, *, more=2): ...",
        "def run(*given): ...",
        "@inject\ndef run(event, context, database): ...",
        "def run(a, b, c): ...\nrun = partial(run, 1)",
    ],
)
def test_a_signature_that_may_be_callable_is_accepted(app, code):
    write(app, {"job.py": code})
    assert locate("app/job.run").function == "run"


@pytest.mark.parametrize("arguments", ["", "a, b, c", "event, *, context", "**given"])
@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_signature_that_cannot_be_called_is_refused_with_its_line(app, kind, arguments):
    write(app, {"job.py": f"import os\n{kind} run({arguments}): ..."})
    with pytest.raises(BundleError, match=r"job.py, line 2, cannot be called.*\(event\) or"):
        locate("app/job.run")


def test_a_condition_takes_the_event_and_what_is_stored(app):
    write(app, {"job.py": "def two(event, stored): ...\ndef one(event): ..."})
    check_condition(locate("app/job.two"))
    with pytest.raises(BundleError, match=r"line 2.*takes \(event, stored\)"):
        check_condition(locate("app/job.one"))


def test_the_package_round_a_folder_is_its_root_but_a_project_never_is(app, tmp_path):
    files = ["__init__.py", "pyproject.toml", "shop/__init__.py", "shop/handlers/__init__.py"]
    write(tmp_path, {**dict.fromkeys(files, ""), "shop/handlers/job.py": "def run(event): ..."})
    source = locate("shop/handlers/job.run")
    assert (source.root, source.wired) == (tmp_path / "shop", ["shop/handlers", "job", "run"])
    assert locate(source.path) == source


def test_a_handler_that_is_left_out_of_the_zip_is_refused(app, tmp_path):
    write(tmp_path, {"pyproject.toml": '[tool.fanfold]\nexclude = ["feeds.py"]'})
    with pytest.raises(BundleError, match=r"feeds\.py is left out"):
        locate("app/feeds.fetch")

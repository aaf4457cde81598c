import base64
import hashlib
import os
import shutil
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from pulumi_fanfold.bundling import bundle
from pulumi_fanfold.bundling.bundle import BundleError, Source, build, locate


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8", newline="")


def wheel(folder, name, tag="py3-none-any", version="1.0", code=""):
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}/__init__.py": code or f"TAG = {tag!r}\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{file},,\n" for file in [*files, f"{info}/RECORD"])
    folder.mkdir(exist_ok=True)
    with zipfile.ZipFile(folder / f"{name}-{version}-{tag}.whl", "w") as archive:
        for file, text in files.items():
            archive.writestr(file, text)


def require(app, *lines):
    write(app, {"requirements.txt": "\n".join(["--no-index", "--find-links ../wheels", *lines])})


def built(folder, runtime="python3.13", architecture="arm64", for_host=False):
    return build(folder, runtime=runtime, architecture=architecture, for_host=for_host)


def contents(result):
    with zipfile.ZipFile(result.path) as archive:
        return {name: archive.read(name).decode() for name in archive.namelist()}


def own_files(folder):
    names = contents(built(folder))
    return {name.removeprefix("handlers/app/") for name in names if name.startswith("handlers/")}


@pytest.fixture
def app(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.chdir(tmp_path)
    write(tmp_path, {"app/feeds.py": "def fetch(event, context):\n    return event\n"})
    wheel(tmp_path / "wheels", "plain")
    return tmp_path / "app"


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
        ("app/feeds", "folder/module.function"),
        ("feeds.fetch", "folder/module.function"),
    ],
)
def test_a_wrong_handler_fails_by_name(app, path, message):
    write(app, {"nested.py": "class A:\n    def run(s): ...", "broken.py": "\ndef run(:"})
    with pytest.raises(ValueError, match=message):
        locate(path)


def test_the_zip_imports_on_its_own(app, tmp_path):
    require(app, "plain")
    result = built(app, for_host=True)
    shutil.unpack_archive(result.path, tmp_path / "task")
    code = "import plain, handlers.app.feeds as f; print(f.fetch(plain.TAG, None))"
    printed = subprocess.check_output([sys.executable, "-S", "-c", code], cwd=tmp_path / "task")
    assert printed.strip() == b"py3-none-any"
    assert "fanfold/__init__.py" in contents(result)
    data = result.path.read_bytes()
    assert base64.b64decode(result.sha256) == hashlib.sha256(data).digest()
    assert (result.size, result.needs_s3) == (len(data), False)


def test_no_folder_gives_the_runtime_alone(app):
    assert {name.split("/")[0] for name in contents(built(None))} == {"fanfold"}


def test_the_same_source_elsewhere_gives_the_same_bytes(app, tmp_path, monkeypatch):
    require(app, "../wheels/plain-1.0-py3-none-any.whl")
    here = built(app)

    other = tmp_path / "another machine"
    for name in ("app", "wheels"):
        shutil.copytree(tmp_path / name, other / name)
    os.utime(other / "app/feeds.py", (1e9, 1e9))
    (other / "app/feeds.py").chmod(0o600)
    monkeypatch.setenv("XDG_CACHE_HOME", str(other / "cache"))
    monkeypatch.setenv("UV_COMPILE_BYTECODE", "1")
    there = built(other / "app")

    assert there.path != here.path
    assert there.sha256 == here.sha256
    files = contents(there)
    assert not [name for name, text in files.items() if sys.prefix in text or str(other) in text]
    assert "bin/" not in files["plain-1.0.dist-info/RECORD"]
    with zipfile.ZipFile(there.path) as archive:
        assert {entry.compress_type for entry in archive.infolist()} == {zipfile.ZIP_STORED}


@pytest.mark.parametrize(
    ("runtime", "architecture", "tag"),
    [
        ("python3.13", "arm64", "cp313-cp313-manylinux_2_34_aarch64"),
        ("python3.13", "x86_64", "cp313-cp313-manylinux_2_34_x86_64"),
        ("python3.11", "arm64", "cp311-cp311-manylinux_2_17_aarch64"),
    ],
)
def test_wheels_match_lambdas_python_cpu_and_glibc(app, tmp_path, runtime, architecture, tag):
    for python in ("cp311", "cp313"):
        for cpu in ("aarch64", "x86_64"):
            for glibc in ("2_17", "2_34", "2_39"):
                wheel(tmp_path / "wheels", "fast", f"{python}-{python}-manylinux_{glibc}_{cpu}")
    require(app, "fast")
    assert tag in contents(built(app, runtime, architecture))["fast/__init__.py"]


def test_a_build_for_the_host_takes_the_hosts_wheels(app, tmp_path):
    host = f"py3{sys.version_info.minor}-none-any"
    wheel(tmp_path / "wheels", "fast", host)
    wheel(tmp_path / "wheels", "fast", "cp310-cp310-manylinux_2_17_aarch64")
    require(app, "fast")
    assert "cp310" in contents(built(app, "python3.10"))["fast/__init__.py"]
    assert host in contents(built(app, "python3.10", for_host=True))["fast/__init__.py"]


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("winonly", "winonly"),
        ("sourceonly", "sourceonly"),
        ("../project", "project"),
        ("-e ../project", "-e ../project"),
        ("fanfold", "fanfold/__init__.py"),
    ],
)
def test_a_requirement_that_cannot_ship_fails_by_name(app, tmp_path, line, named):
    wheel(tmp_path / "wheels", "winonly", "cp313-cp313-win_amd64")
    wheel(tmp_path / "wheels", "fanfold")
    backend = '[build-system]\nrequires = ["uv_build"]\nbuild-backend = "uv_build"\n'
    project = f'[project]\nname = "project"\nversion = "1"\n{backend}'
    write(tmp_path, {"project/pyproject.toml": project, "project/src/project/__init__.py": ""})
    write(tmp_path, {"wheels/sourceonly-1.0.tar.gz": ""})
    require(app, line)
    with pytest.raises(BundleError) as error:
        built(app)
    assert named in str(error.value).replace(str(tmp_path), "")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_requirements_saved_on_windows_are_read(app, encoding):
    text = "--no-index\r\n\r\n# café\r\n../wheels/plain-1.0-py3-none-any.whl\r\n"
    (app / "requirements.txt").write_bytes(text.encode(encoding))
    with zipfile.ZipFile(built(app).path) as archive:
        assert "plain/__init__.py" in archive.namelist()


def test_an_edit_is_seen_without_reinstalling(app, monkeypatch):
    require(app, "plain")
    before = built(app)
    monkeypatch.setattr(bundle, "find_uv_bin", lambda: pytest.fail("installed again"))
    inode = before.path.stat().st_ino
    assert built(app).path.stat().st_ino == inode

    stamp = (app / "feeds.py").stat()
    write(app, {"feeds.py": (app / "feeds.py").read_text().replace("fetch", "carry")})
    os.utime(app / "feeds.py", ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    after = contents(built(app))
    assert "carry" in after["handlers/app/feeds.py"]
    assert "plain/__init__.py" in after


def test_an_edit_of_an_included_requirements_file_is_seen(app, tmp_path):
    wheel(tmp_path / "wheels", "plain", version="2.0")
    require(app, "-r ../common.txt")
    for version in ("1.0", "2.0"):
        write(tmp_path, {"common.txt": f"plain=={version}"})
        assert f"plain-{version}.dist-info/METADATA" in contents(built(app))


def test_concurrent_builds_agree(app):
    require(app, "plain")
    with ThreadPoolExecutor(6) as pool:
        [result] = set(pool.map(built, [app] * 6))
    assert "plain/__init__.py" in contents(result)


def test_zips_long_unused_leave_the_cache(app):
    old, recent = built(app), built(None)
    os.utime(old.path, (1e9, 1e9))
    write(app, {"more.py": ""})
    built(app)
    assert (old.path.exists(), recent.path.exists()) == (False, True)


def test_secrets_environments_and_caches_stay_out(app, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(app / "cache"))
    unwanted = [
        *(".env", ".env.prod", "sub/.envrc", "prod.env", ".git/config", ".aws/credentials"),
        *("odd-name/pyvenv.cfg", "odd-name/lib/x.py", "conda/conda-meta/history"),
        *("__pycache__/feeds.pyc", ".mypy_cache/x", "Pulumi.yaml", "Pulumi.prod.yaml"),
    ]
    write(app, dict.fromkeys([*unwanted, "env/settings.py", "data/wörter.txt"], ""))
    built(app)
    assert own_files(app) == {"feeds.py", "env/settings.py", "data/wörter.txt"}


def test_links_within_the_folder_are_followed(app, tmp_path):
    write(tmp_path, {"app/v2/rules.py": "", "elsewhere/pyvenv.cfg": ""})
    (app / "latest").symlink_to("v2")
    (app / "venv").symlink_to(tmp_path / "elsewhere")
    assert own_files(app) == {"feeds.py", "v2/rules.py", "latest/rules.py"}


@pytest.mark.parametrize(
    ("target", "fault"),
    [
        ("../private.txt", "outside the folder"),
        ("..", "outside the folder"),
        (".env", "never bundled"),
        (".git/config", "never bundled"),
        (".", "back to a folder"),
        ("link", "nowhere"),
        ("gone", "nowhere"),
    ],
)
def test_a_link_that_would_leak_or_loop_is_refused(app, tmp_path, target, fault):
    write(tmp_path, {"private.txt": "", "app/.env": "", "app/.git/config": ""})
    (app / "link").symlink_to(target)
    with pytest.raises(BundleError, match=f"app/link .*{fault}"):
        built(app)


def test_a_large_bundle_needs_s3_and_a_larger_one_is_refused(app):
    weights = app / "weights.bin"
    weights.touch()
    os.truncate(weights, 51_000_000)
    large = built(app)
    large.path.unlink()
    assert large.needs_s3
    os.truncate(weights, 251 * 2**20)
    with pytest.raises(BundleError, match=r"allows 250 MB.*weights.bin \(251.0 MB\)"):
        built(app)


def test_an_unknown_platform_or_folder_is_refused(app):
    with pytest.raises(BundleError, match=r"nodejs22\.x"):
        built(app, runtime="nodejs22.x")
    with pytest.raises(BundleError, match="amd64"):
        built(app, architecture="amd64")
    with pytest.raises(BundleError, match="no folder gone"):
        built(Path("gone"))

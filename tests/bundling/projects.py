"""Makes the projects, packages and indexes that the tests bundle, all on disk."""

import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

from pulumi_fanfold.bundling import build, check_imports, locate

UV_BUILD = '[build-system]\nrequires = ["uv_build"]\nbuild-backend = "uv_build"\n'
# A build backend that needs nothing installed: it hands over the wheel that lies beside it.
BACKEND = """
import glob, shutil

def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    [name] = glob.glob("*.whl")
    shutil.copy(name, wheel_directory)
    return name
"""


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8", newline="")


def wheel(folder, name, tag="py3-none-any", version="1.0", code="", needs=""):
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}/__init__.py": code or f"TAG = {tag!r}\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        + (f"Requires-Dist: {needs}\n" if needs else ""),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{file},,\n" for file in [*files, f"{info}/RECORD"])
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(folder / f"{name}-{version}-{tag}.whl", "w") as archive:
        for file, text in files.items():
            archive.writestr(file, text)


def require(app, *lines):
    write(app, {"requirements.txt": "\n".join(["--no-index", "--find-links ../wheels", *lines])})


def built(folder, runtime="python3.13", architecture="arm64", for_host=False, bytecode=False):
    return build(
        folder, runtime=runtime, architecture=architecture, for_host=for_host, bytecode=bytecode
    )


def contents(result):
    with zipfile.ZipFile(result.path) as archive:
        return {name: archive.read(name).decode("latin-1") for name in archive.namelist()}


def own_files(folder):
    names = contents(built(folder))
    return {name.removeprefix("handlers/app/") for name in names if name.startswith("handlers/")}


def sdist(folder, name, version="1.0", tag="py3-none-any"):
    with tempfile.TemporaryDirectory() as scratch:
        wheel(Path(scratch), name, tag, version)
        backend = '[build-system]\nrequires = []\nbuild-backend = "made"\nbackend-path = ["."]\n'
        write(
            Path(scratch),
            {"made.py": BACKEND, "pyproject.toml": project(name, [], backend, version)},
        )
        with tarfile.open(folder / f"{name}-{version}.tar.gz", "w:gz") as archive:
            archive.add(scratch, f"{name}-{version}")


def index(folder, name, version):
    """Add a package to an index on disk, and return the index's URL."""
    wheel(folder / name, name, version=version)
    links = (f'<a href="{file.name}">{file.name}</a>' for file in (folder / name).glob("*.whl"))
    write(folder, {f"{name}/index.html": "".join(links)})
    return folder.as_uri()


def project(name, dependencies=(), more="", version="1.0"):
    return (
        f'[project]\nname = "{name}"\nversion = "{version}"\nrequires-python = ">=3.11"\n'
        f"dependencies = {json.dumps(list(dependencies))}\n{more}"
    )


def package(folder, name, code="", dependencies=()):
    pyproject = project(name, dependencies, UV_BUILD)
    write(folder, {"pyproject.toml": pyproject, f"src/{name}/__init__.py": code})


def installed(folder, **options):
    names = contents(built(folder, **options))
    return sorted({name.partition(".dist-info")[0] for name in names if ".dist-info/" in name})


def preview(path, has_more=False, **options):
    """Do for one handler what a preview does."""
    source = locate(path)
    bundle = built(source.folder, **options)
    check_imports(source, bundle, has_more=has_more)
    return source, bundle


def run(path, script="print(json.dumps(load()({}, None)))", options=(), **building):
    """Run a script beside a handler's unpacked zip, with nothing else to import."""
    source, bundle = preview(path, for_host=True, **building)
    start = (
        "import json, sys; from fanfold.execution import importer; "
        f"load = lambda: importer.load({source.wired})\n"
    )
    with tempfile.TemporaryDirectory() as task:
        shutil.unpack_archive(bundle.path, task)
        command = [sys.executable, "-S", "-E", "-P", "-B", *options, "-c"]
        code = f"import sys; sys.path.insert(0, {task!r})\n{start}{script}"
        return json.loads(subprocess.check_output([*command, code], cwd=task))

import pytest

import pulumi_fanfold as ff
from fanfold_tools import local_stack
from fanfold_tools.local.reloading import handler_folders
from pulumi_fanfold.bundling import BundleError
from support import sink

HANDLER = "from rates import VAT\n\n\ndef add(event, context):\n    return event + VAT\n"
FILES = {
    "pyproject.toml": """
[project]
name = "till"
version = "1"
dependencies = ["rates"]
[tool.uv.sources]
rates = { path = "rates" }
""",
    "rates/pyproject.toml": """
[project]
name = "rates"
version = "1"
[build-system]
requires = ["uv_build"]
build-backend = "uv_build"
""",
    "rates/src/rates/__init__.py": "VAT = 20\n",
    "src/till/__init__.py": "",
    "src/till/tax.py": HANDLER,
}


def test_a_shared_package_is_reloaded_and_a_missing_import_is_not(tmp_path):
    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    def save(name, text):
        write(name, text)
        assert [folder.is_saved(), folder.is_saved()] == [False, True]
        return folder.reload()

    def result():
        stack.send("tax", 100)
        stack.wait()
        return stack.received("totals")[-1]

    def program():
        ff.BufferedWorker("tax", f"{tmp_path}/src/till/tax.add", to=sink("totals"))

    for name, text in FILES.items():
        write(name, text)
    with local_stack(program) as stack:
        [folder] = handler_folders(stack)
        assert (result(), folder.is_saved()) == (120, False)
        assert save("rates/src/rates/__init__.py", "VAT = 5\n")
        assert result() == 105
        with pytest.raises(BundleError, match="absent"):
            save("src/till/tax.py", f"import absent\n{HANDLER}")
        assert result() == 105

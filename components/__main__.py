"""Serves the components to Pulumi programs in other languages."""

import sys
import tomllib
from pathlib import Path

from pulumi.provider.experimental import component_provider_host

# Pulumi fetches the whole repository, and runs this folder in place.
ROOT = Path(__file__).resolve().parents[1]

if __name__ == "__main__":
    sys.path.insert(1, str(ROOT / "functions"))
    from pulumi_fanfold.multilang import COMPONENTS
    from pulumi_fanfold.program import Program

    Program.is_hosted = True
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    component_provider_host(COMPONENTS, "fanfold", version=project["version"])

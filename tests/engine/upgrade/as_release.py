"""Run with the release's packages first on the path, in the stack's folder.

It deploys the program. Then, for each number that it reads, it sends that one to every flow.
"""

import os
import runpy
import sys
from pathlib import Path

from pulumi import automation

import fanfold
import pulumi_fanfold

release, parallel = sys.argv[1:]
assert all(Path(each.__file__).is_relative_to(release) for each in (fanfold, pulumi_fanfold))

stack = automation.Stack.select("dev", automation.LocalWorkspace(work_dir=os.getcwd()))
os.chdir(Path(__file__).parent)
deployed = stack.up(program=lambda: runpy.run_path("__main__.py"), parallel=int(parallel))

for line in sys.stdin:
    for flow, ref in deployed.outputs["refs"].value.items():
        fanfold.send(ref, {"flow": flow, "n": int(line)})
    print("sent", flush=True)

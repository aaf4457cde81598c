"""A stack's triggers outlast an upgrade from the release, and the way back to it."""

import subprocess
import sys

from engine.harness import PARALLEL
from engine.safe_edits import triggered
from engine.test_upgrade import unpack_release


def test_triggers_are_kept_from_the_release_and_back(engine, tmp_path):
    stack, code = engine.stack(triggered.program), tmp_path / "release"
    environment = unpack_release(engine, code)

    def deploy_with_the_release():
        command = [sys.executable, triggered.__file__, code, str(PARALLEL)]
        subprocess.run(command, cwd=stack.auto.workspace.work_dir, env=environment, check=True)

    def ids():
        types = ":Queue", ":TopicSubscription", ":FunctionUrl"
        return {each["id"] for each in stack.resources() if each["type"].endswith(types)}

    deploy_with_the_release()
    made, outputs = ids(), stack.outputs
    for n, deploy in enumerate([stack.up, deploy_with_the_release]):
        deploy()
        assert made <= ids()
        engine.client("sns").publish(TopicArn=outputs["news"], Message=str(n))
        engine.wait(timeout=120)
        assert engine.take(outputs["out"]) == [n]

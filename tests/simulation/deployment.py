"""What a real Pulumi program deploys, read from its resources under the mock engine."""

import json
from collections import defaultdict
from dataclasses import dataclass

from fanfold.contract.storage import MANIFEST_KEY
from fanfold.contract.wiring import VARIABLE, Wiring, read_wiring
from fanfold_tools.mock_engine.mocks import kind, mock_program


@dataclass(eq=False)
class Function:
    arn: str
    wiring: Wiring
    timeout: int
    is_limited: bool
    retries: int = 0
    on_failure: str = ""

    def __str__(self):
        return f"{self.wiring.component}.{self.wiring.function}"


class Deployment:
    def __init__(self, program, config=None):
        self.resources = defaultdict(list)
        for resource in sorted(mock_program(program, config).resources, key=lambda r: r.urn):
            self.resources[kind(resource)].append(resource.outputs)
        self.functions = {each["arn"]: _function(each) for each in self["lambda:Function"]}
        by_name = {arn.rpartition(":")[2]: function for arn, function in self.functions.items()}
        for each in self["lambda:FunctionEventInvokeConfig"]:
            function = by_name[each["functionName"]]
            function.retries = int(each["maximumRetryAttempts"])
            function.on_failure = each["destinationConfig"]["onFailure"]["destination"]
        self.objects = {
            (each["bucket"], each["key"]): each["content"].encode()
            for each in self["s3:BucketObject"] + self["s3:BucketObjectv2"]
        }
        manifests = [json.loads(t) for (_, key), t in self.objects.items() if key == MANIFEST_KEY]
        self.manifests = {manifest["name"]: manifest for manifest in manifests}

    def __getitem__(self, resource_kind):
        return self.resources[resource_kind]


def _function(outputs):
    wiring = read_wiring(outputs["environment"]["variables"][VARIABLE])
    is_limited = "reservedConcurrentExecutions" in outputs
    return Function(outputs["arn"], wiring, int(outputs["timeout"]), is_limited)

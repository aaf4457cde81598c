"""Lambda's entry point for every function that fanfold makes."""

import os

from fanfold.aws.cloud import Cloud
from fanfold.contract.wiring import VARIABLE, read_wiring
from fanfold.entries import start
from fanfold.execution.runtime import Runtime
from fanfold.transport.services import TRANSPORTS

runtime = Runtime(read_wiring(os.environ[VARIABLE]), Cloud())
# Start-up has a whole core, so the client that every message needs is made now.
if _first := next(iter([*runtime.wiring.to, *runtime.peers.values()]), None):
    runtime.cloud.client("dynamodb" if _first.table else TRANSPORTS[_first.kind].service)
handle = start(runtime)

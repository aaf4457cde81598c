"""Lambda's entry point for every function that fanfold makes."""

import os

from fanfold.aws.cloud import Cloud
from fanfold.contract.wiring import VARIABLE, read_wiring
from fanfold.entries import start
from fanfold.execution.runtime import Runtime

runtime = Runtime(read_wiring(os.environ[VARIABLE]), Cloud())
handle = start(runtime)

import pytest

from fanfold_tools import local_stack, memory_stack
from promises import flows, processes
from promises.fakes import Service
from promises.lab import CONFIG, Lab


@pytest.fixture(scope="package")
def service():
    with Service() as service:
        yield service


@pytest.fixture(scope="package")
def process_lab(tmp_path_factory, service):
    lab = Lab(tmp_path_factory.mktemp("notes"))
    with local_stack(lambda: processes.declare(lab, service.url), config=CONFIG) as lab.stack:
        yield lab


@pytest.fixture(scope="package")
def flow_program(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("notes"))
    return lab, lambda: flows.declare(lab)


@pytest.fixture
def lab(flow_program):
    """The components of flows.py, in a new memory stack."""
    lab, program = flow_program
    with memory_stack(program, config=CONFIG) as lab.stack:
        yield lab


@pytest.fixture
def real(process_lab):
    """The components of processes.py, which need real processes, clocks or connections."""
    process_lab.results()
    return process_lab

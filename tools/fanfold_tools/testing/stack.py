"""What `local_stack` and `memory_stack` both offer, so that one test can run on either."""

import json
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, Self

from fanfold.contract.suggest import suggest
from fanfold.contract.wiring import VARIABLE, read_wiring
from fanfold_tools.mock_engine.deployment import Deployment, Resource, kind
from fanfold_tools.mock_engine.project import Program
from fanfold_tools.operations import Lag, Operations
from fanfold_tools.testing.http import ROOT, Request, Response

_DESTINATIONS = ("sqs:Queue", "sns:Topic", "cloudwatch:EventBus")


class Stack(Operations, ABC):
    """One program, deployed for a test. `wait` and `calls` also cover the programs beside it."""

    lag = Lag.NONE
    deployment: Deployment

    @property
    def outputs(self) -> dict[str, Any]:
        """What the program exported."""
        return self.deployment.exports

    @property
    def resources(self) -> list[Resource]:
        return self.deployment.resources

    @abstractmethod
    def deploy(
        self, program: Program, *, config: Mapping[str, Any] | None = None, stack: str = "dev"
    ) -> Self:
        """Deploy another program beside this one. Its StackReferences see the earlier ones."""

    @abstractmethod
    def wait(self, timeout: float = 60) -> None:
        """Return once no work is queued or running. Timers and schedules are not waited for."""

    @abstractmethod
    def calls(self) -> Counter[str]:
        """The requests made since deployment, by "service:Operation", in billed units."""

    @abstractmethod
    def fire_schedules(self) -> int:
        """Deliver each of the program's enabled schedules once, now, and return how many."""

    def handled(self, name: str) -> list[Any]:
        """The payloads that the handler of "component.function" has completed, in that order."""
        functions = {place: each for each in self.resources if (place := place_of(each))}
        offered = (place for place, each in functions.items() if _has_handler(each))
        return self._handled(_pick("function", name, functions, offered))

    def received(self, name: str) -> list[Any]:
        """What has reached a queue, topic or bus of the program's own, by its Pulumi name.

        Each is a message's body, read as JSON if it is JSON, or an event's `detail`. Nothing is
        taken from the queue, and what others have taken is still listed.
        """
        destinations = {each.name: each for each in self.resources if is_destination(each)}
        return self._received(_pick("queue, topic or bus", name, destinations))

    def request(
        self,
        name: str,
        method: str = "POST",
        path: str = "/",
        *,
        body: Any = None,
        headers: Mapping[str, str] | None = None,
        caller: str | None = ROOT,
    ) -> Response:
        """Call the URL of a component that has an `ff.Http` trigger.

        :param body: Bytes are sent as they are, and any other value but None as JSON.
        :param caller: The ARN of a role to sign as. With None, the request is not signed.
        """
        places = {each.outputs["name"]: p for each in self.resources if (p := place_of(each))}
        urls = {
            places[each.inputs["functionName"]].rpartition(".")[0]: each
            for each in self.resources
            if kind(each) == "lambda:FunctionUrl" and each.is_fanfolds
        }
        url = _pick("component with a URL", name, urls)
        given = {key.lower(): value for key, value in (headers or {}).items()}
        if not (body is None or isinstance(body, bytes)):
            body, given = json.dumps(body).encode(), {"content-type": "application/json"} | given
        path = "/" + path.removeprefix("/")
        return self._request(url, Request(method.upper(), path, given, body or b"", caller))

    @abstractmethod
    def _request(self, url: Resource, request: Request) -> Response: ...

    @abstractmethod
    def _handled(self, function: Resource) -> list[Any]: ...

    @abstractmethod
    def _received(self, destination: Resource) -> list[Any]: ...


def place_of(resource: Resource) -> str | None:
    """The "component.function" of a function that fanfold made; None for any other resource."""
    if kind(resource) != "lambda:Function":
        return None
    text = resource.inputs.get("environment", {}).get("variables", {}).get(VARIABLE)
    if text is None:
        return None
    wiring = read_wiring(text)
    return f"{wiring.component}.{wiring.function}"


def is_destination(resource: Resource) -> bool:
    """Whether this is a queue, topic or bus that is no part of a component."""
    return kind(resource) in _DESTINATIONS and not (resource.is_fanfolds or resource.is_stand_in)


def _has_handler(function: Resource) -> bool:
    return bool(read_wiring(function.inputs["environment"]["variables"][VARIABLE]).handler)


def _pick(
    what: str, name: str, known: Mapping[str, Resource], offered: Iterable[str] | None = None
) -> Resource:
    """:param offered: The names to suggest in an error, if not all that are known."""
    if name not in known:
        hint = suggest(name, list(offered or known))
        raise LookupError(f"The program has no {what} named {name!r}. {hint}")
    return known[name]

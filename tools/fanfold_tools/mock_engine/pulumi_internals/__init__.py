"""The only part of the tools that uses Pulumi's private API: it takes the engine's place."""

import asyncio
import contextvars
import functools
import gc
import json
import logging
import re
import sys
import typing
import warnings
from collections.abc import Callable
from importlib.metadata import version
from inspect import isawaitable
from pkgutil import resolve_name
from typing import Any

from google.protobuf.empty_pb2 import Empty  # type: ignore[import-untyped]
from google.protobuf.struct_pb2 import Struct

from fanfold.aws.cloud import collector_paused
from fanfold_tools.mock_engine.deployment import DEFAULT_REGION, Deployment, Resource
from fanfold_tools.mock_engine.project import Project
from pulumi_fanfold.program import Program
from pulumi_fanfold.pulumi_internals import READ_STATE
from pulumi_fanfold.resources.guard.update import watch_program
from pulumi_fanfold.wiring.mistakes import Mistake

NEEDED = {
    "pulumi._types": "_py_properties",
    "pulumi.runtime._depends_on": "_resolve_depends_on",
    "pulumi.runtime.mocks": "MockEngine MockMonitor.ResourceRegistration MockMonitor.make_urn",
    "pulumi.runtime.proto.engine_pb2": "ERROR INFO WARNING",
    "pulumi.runtime.proto.provider_pb2": "InvokeResponse",
    "pulumi.runtime.proto.resource_pb2": "ReadResourceResponse RegisterResourceResponse",
    "pulumi.runtime.proto.source_pb2": "StackTrace",
    "pulumi.runtime.resource_cycle_breaker": "_DEPENDENCIES_PROPERTY",
    "pulumi.runtime.rpc": """deserialize_properties is_rpc_secret serialize_properties
        unwrap_rpc_secret wrap_rpc_secret""",
    "pulumi.runtime.settings": "SETTINGS.outputs SETTINGS.rpc_manager.rpcs reset_options",
    "pulumi.runtime.stack": "run_in_stack",
}


def check_installed_pulumi() -> None:
    for module, names in NEEDED.items():
        for name in names.split():
            try:
                resolve_name(f"{module}:{name}")
            except (ImportError, AttributeError):
                raise ImportError(
                    f"fanfold runs programs on your machine through {module}.{name}, which "
                    f"pulumi {version('pulumi')} does not have. Upgrade pulumi-fanfold, or "
                    "install pulumi 3.272. Deploying with the Pulumi CLI is not affected."
                ) from None


check_installed_pulumi()

from pulumi import _types  # noqa: E402
from pulumi.runtime import rpc, set_all_config, settings  # noqa: E402
from pulumi.runtime.mocks import MockEngine, MockMonitor  # noqa: E402
from pulumi.runtime.proto import engine_pb2, provider_pb2, resource_pb2  # noqa: E402
from pulumi.runtime.stack import run_in_stack  # noqa: E402

from fanfold_tools.mock_engine.pulumi_internals import shortcuts  # noqa: E402

STACK = "pulumi:pulumi:Stack"
INVOKE_FUNCTION = "aws:lambda/getInvocation:getInvocation"

_Create = Callable[[Resource], dict[str, Any]]
_Call = Callable[[str, dict[str, Any], str], dict[str, Any]]


def secret(value: Any) -> Any:
    """Mark an output as secret."""
    return rpc.wrap_rpc_secret(value)


def sdk_class(token: str) -> type | None:
    """The class of a resource or of a look-up's result, among the modules already imported."""

    def letters(text: str) -> str:
        return re.sub(r"[\W_]", "", text).lower()

    package, *path, name = token.split(":")
    folder = "".join(path).partition("/")[0].removeprefix("index")
    wanted = letters(f"pulumi{package}{folder}{name}")
    class_name = f"{name[0].upper()}{name[1:]}Result" if name[0].islower() else name
    for module in list(sys.modules):
        if module.startswith("pulumi_") and letters(module) == wanted:
            return getattr(sys.modules[module], class_name, None)
    return None


@functools.cache
def declared_outputs(cls: type) -> dict[str, Any]:
    """The type of each output of an SDK's class, by its camelCase name."""
    return {
        name: typing.get_type_hints(getter.fget).get("return")
        for _, name, getter in _types._py_properties(cls)
    }


def run(
    project: Project,
    deployment: Deployment,
    create: _Create,
    call: _Call,
    preview: bool,
    deployed: Deployment | None,
) -> None:
    """Run the project's program to its end, and fill in the deployment."""
    with (
        project.entered() as main,
        warnings.catch_warnings(),
        # The collector would walk pulumi_aws's many classes again and again.
        collector_paused(),
        shortcuts.taken(),
    ):
        # A failed run abandons many coroutines; its one error says it all.
        warnings.filterwarnings("ignore", "coroutine .* was never awaited")
        # Importing a service warns of each deprecated class in it, whether it is used or not.
        warnings.filterwarnings("ignore", category=DeprecationWarning, module=r"pulumi_aws\.")
        try:
            with asyncio.Runner(loop_factory=_Loop) as runner:
                loop = runner.get_loop()
                loop.set_exception_handler(lambda *_: None)
                monitor = _Monitor(deployment, create, call, deployed)
                # Pulumi keeps its state in context variables: an empty context is a clean start.
                runner.run(_run(main, project, monitor, preview), context=contextvars.Context())
        finally:
            Program.forget()
        if monitor.errors:
            # Abandoned coroutines end here, while their warnings are off. With the collector
            # paused, all that the program made is still in the youngest generation.
            gc.collect(0)
            error = monitor.errors[0]
            # Only Pulumi's own output is better off without a check's type and traceback.
            if isinstance(error, Mistake):
                # Only the mistake's traceback has the program's own line.
                raise error.original.with_traceback(error.__traceback__)
            raise error
        _spare_the_imports()


class _Loop(asyncio.SelectorEventLoop):
    """Answers Pulumi's calls to its engine at once, where Pulumi would start a thread.

    That is quicker, and the memory stack's functions are greenlets, which belong to one thread.
    """

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> Any:  # type: ignore[override]
        if not getattr(func, "__module__", "").startswith("pulumi.runtime"):
            return super().run_in_executor(executor, func, *args)
        answer = self.create_future()
        try:
            answer.set_result(func(*args))
        except Exception as error:
            answer.set_exception(error)
        return answer


@functools.cache
def _spare_the_imports() -> None:
    """Move all to the oldest generation, or the next collection would search pulumi_aws's classes.

    Only the first run does, since its garbage moves too, and stays until a full collection.
    """
    if not gc.get_freeze_count():
        gc.freeze()
        gc.unfreeze()


async def _run(main: Callable[[], Any], project: Project, monitor: "_Monitor", dry: bool) -> None:
    settings.reset_options(
        project.name,
        monitor.deployment.stack,
        str(project.root),
        preview=dry,
        organization="organization",
    )
    state: Any = settings.SETTINGS
    state.monitor, state.engine = monitor, _Engine(monitor)
    set_all_config(project.config, [])

    async def program() -> None:
        try:
            if isawaitable(result := main()):
                await result
            watch_program()
            # Pulumi's own wait goes through every pending output each time that one resolves.
            if pending := [*state.outputs, *state.rpc_manager.rpcs]:
                waiting = asyncio.wait(pending, return_when=asyncio.FIRST_EXCEPTION)
                if monitor.has_state:
                    # An update waits for the program's end.
                    state.rpc_manager.rpcs.append(asyncio.ensure_future(waiting))
                else:
                    await waiting
        except (Exception, SystemExit) as error:
            monitor.fail(error)

    async def to_the_end() -> None:
        try:
            await run_in_stack(program)
        except Exception as error:
            monitor.fail(error)
        monitor.over.set()

    # After an error some outputs never resolve, so Pulumi's own wait cannot be trusted to end.
    task = asyncio.create_task(to_the_end())
    await monitor.over.wait()
    task.cancel()


class _Monitor(MockMonitor):
    def __init__(
        self,
        deployment: Deployment,
        create: _Create,
        call: _Call,
        deployed: Deployment | None,
    ):
        super().__init__(None)  # type: ignore[arg-type]
        self.deployment, self.create, self.call = deployment, create, call
        self.deployed, self.has_state = deployed, deployed is not None
        self.errors: list[BaseException] = []
        self.over = asyncio.Event()
        self.by_urn: dict[str, Resource] = {}

    def fail(self, error: BaseException) -> None:
        self.errors.append(error)
        self.over.set()

    def make_urn(self, parent: str, type_: str, name: str) -> str:
        if parent and (ancestry := parent.split("::")[2]) != STACK:
            type_ = f"{ancestry}${type_}"
        return f"urn:pulumi:{self.deployment.stack}::{self.deployment.project}::{type_}::{name}"

    def RegisterResource(self, request: Any) -> Any:
        if request.type == STACK:
            return resource_pb2.RegisterResourceResponse(urn=self.make_urn("", STACK, request.name))
        options = {key: getattr(request, key) for key in ("custom", "remote", "protect")}
        options["retain_on_delete"] = request.retainOnDelete
        options["replace_on_changes"] = tuple(request.replaceOnChanges)
        options["former_names"] = self._former_names(request)
        resource, state = self._register(request, request.object, **options)
        return resource_pb2.RegisterResourceResponse(urn=resource.urn, id=resource.id, object=state)

    def _former_names(self, request: Any) -> tuple[str, ...]:
        """A child whose name starts with its parent's follows the parent's aliases."""
        own = [alias.spec.name for alias in request.aliases]
        if not (parent := self.by_urn.get(request.parent)):
            return tuple(own)
        named_after = [each for each in (request.name, *own) if each.startswith(parent.name)]
        endings = [each.removeprefix(parent.name) for each in named_after]
        return (*own, *(was + end for was in parent.former_names if was for end in endings))

    def ReadResource(self, request: Any) -> Any:
        resource, state = self._register(request, request.properties, id=request.id, read=True)
        return resource_pb2.ReadResourceResponse(urn=resource.urn, properties=state)

    def RegisterResourceOutputs(self, request: Any) -> Any:
        raw = rpc.deserialize_properties(request.outputs)
        if request.urn in self.by_urn:
            self.by_urn[request.urn].outputs = _plain(raw)
        else:
            self.deployment.exports = _plain(raw)
            self.deployment.secret_exports = _secret_keys(raw)
        return Empty()

    def Invoke(self, request: Any) -> Any:
        if request.tok == "pulumi:pulumi:getResource":
            return super().Invoke(request)  # type: ignore[no-untyped-call]
        args = _plain(rpc.deserialize_properties(request.args))
        call = functools.partial(self.call, request.tok, args, self._region(args, request.provider))
        answer: dict[str, Any] = {}
        if request.tok == READ_STATE and self.deployed:
            answer["return"] = {"outputs": self.deployed.state()}
        elif request.tok == INVOKE_FUNCTION and self.deployed:
            try:
                answer["return"] = _serialized(call())
            except Exception as error:
                answer["failures"] = [{"property": "functionName", "reason": str(error)}]
        else:
            answer["return"] = _serialized(call())
        # Newer SDKs have a type of their own for this reply.
        reply = getattr(resource_pb2, "ResourceInvokeResponse", provider_pb2.InvokeResponse)
        return reply(**answer)

    def RegisterStackTransform(self, request: Any) -> Any:
        raise NotImplementedError("Transforms need the Pulumi CLI. Transformations run here.")

    def _register(self, request: Any, properties: Any, **options: Any) -> tuple[Resource, Any]:
        if self.errors:
            raise RuntimeError("The program has already failed.")
        try:
            if getattr(request, "transforms", None):
                self.RegisterStackTransform(request)
            resource = self._describe(request, properties, options)
            if self.by_urn.setdefault(resource.urn, resource) is not resource:
                raise ValueError(f"Duplicate resource URN {resource.urn}: rename one of them.")
            if resource.custom or resource.remote:
                resource.outputs = self.create(resource)
                resource.id = resource.outputs.get("id", "")
            resource.secret_outputs = resource.secret_inputs.union(request.additionalSecretOutputs)
            state = {
                key: rpc.wrap_rpc_secret(value) if key in resource.secret_outputs else value
                for key, value in resource.outputs.items()
            }
            self.resources[resource.urn] = self.ResourceRegistration(
                resource.urn, resource.id, state
            )
            self.deployment.resources.append(resource)
            return resource, _serialized(state)
        except Exception as error:
            self.fail(error)
            raise

    def _describe(self, request: Any, properties: Any, options: dict[str, Any]) -> Resource:
        raw = rpc.deserialize_properties(properties)
        inputs = _plain(raw)
        tags = self._provider_setting(request.provider, "defaultTags") or {}
        return Resource(
            urn=self.make_urn(request.parent, request.type, request.name),
            type=request.type,
            name=request.name,
            inputs=inputs,
            parent=request.parent if request.parent in self.by_urn else None,
            dependencies=sorted(request.dependencies),
            provider=request.provider.rpartition("::")[0] or None,
            secret_inputs=_secret_keys(raw),
            region=self._region(inputs, request.provider),
            default_tags=(json.loads(tags) if isinstance(tags, str) else tags).get("tags", {}),
            **options,
        )

    def _provider_setting(self, reference: str, key: str) -> Any:
        if provider := self.by_urn.get(reference.rpartition("::")[0]):
            return provider.inputs.get(key)
        return self.deployment.config.get(f"aws:{key}")

    def _region(self, inputs: dict[str, Any], provider: str) -> str:
        choices = inputs.get("region"), self._provider_setting(provider, "region")
        return next((region for region in choices if isinstance(region, str)), DEFAULT_REGION)


class _Engine(MockEngine):
    def __init__(self, monitor: _Monitor) -> None:
        super().__init__(logging.getLogger("pulumi"))
        self.monitor = monitor

    def Log(self, request: Any) -> None:
        if request.severity == engine_pb2.ERROR:
            self.monitor.fail(RuntimeError(request.message))
        elif request.severity == engine_pb2.WARNING:
            self.monitor.deployment.warnings.append(request.message)
            self.logger.warning(request.message)
        elif request.severity == engine_pb2.INFO:
            self.logger.info(request.message)


def _serialized(values: dict[str, Any]) -> Any:
    if shortcuts.is_plain(values):
        struct = Struct()
        struct.update({key: value for key, value in values.items() if value is not None})
        return struct
    # The values are all known, so the coroutine ends without waiting for anything.
    try:
        rpc.serialize_properties(values, {}).send(None)
    except StopIteration as end:
        return end.value
    raise TypeError("A resource's outputs cannot hold an Output.")


def _secret_keys(raw: dict[str, Any]) -> frozenset[str]:
    # Pulumi marks a list or dict as secret if anything in it is.
    return frozenset(key for key in raw if rpc.is_rpc_secret(raw[key]))


def _plain(value: Any) -> Any:
    """Undo the wire format, which wraps secrets and makes every number a float."""
    value = rpc.unwrap_rpc_secret(value)
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value

"""Runs a Pulumi program with no CLI. The only module that touches Pulumi's internals."""

import asyncio
import contextvars
import gc
import json
import logging
import threading
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from inspect import isawaitable
from typing import Any

from google.protobuf.empty_pb2 import Empty  # type: ignore[import-untyped]
from pulumi.runtime import rpc, set_all_config, settings
from pulumi.runtime.mocks import MockEngine, MockMonitor
from pulumi.runtime.proto import engine_pb2, resource_pb2
from pulumi.runtime.stack import run_in_stack

from fanfold.aws.cloud import collector_paused
from fanfold_tools.mock_engine.project import Program, Project, load_project

STACK = "pulumi:pulumi:Stack"
DEFAULT_REGION = "us-east-1"


class DeployError(Exception):
    """The local stack could not create a resource."""


@dataclass(kw_only=True)
class Resource:
    """One registered resource. Keys are camelCase, and secrets are in the clear."""

    urn: str
    type: str
    name: str
    inputs: dict[str, Any]
    outputs: dict[str, Any] = field(default_factory=dict)
    id: str = ""
    custom: bool = True
    parent: str | None = None
    dependencies: list[str] = field(default_factory=list)
    provider: str | None = None
    protect: bool = False
    secret_inputs: frozenset[str] = frozenset()
    region: str = DEFAULT_REGION
    default_tags: dict[str, str] = field(default_factory=dict)
    read: bool = False
    """Looked up by `id`, not created."""


@dataclass
class Run:
    project: str
    stack: str
    config: dict[str, str]
    exports: dict[str, Any] = field(default_factory=dict)
    resources: list[Resource] = field(default_factory=list)
    """In order of completion, so each comes after what it depends on."""
    warnings: list[str] = field(default_factory=list)
    is_named: bool = False
    """Whether a Pulumi.yaml names the project."""

    def of_type(self, suffix: str) -> list[Resource]:
        """The resources of a type, given whole or by its last part, such as "Queue"."""
        return [r for r in self.resources if suffix in (r.type, r.type.rpartition(":")[2])]


Create = Callable[[Resource], dict[str, Any]]
"""Gives a custom resource's outputs, `id` among them. Called from several threads."""
Call = Callable[[str, dict[str, Any], str], dict[str, Any]]
"""Answers an invoke, given its token, its arguments and the provider's region."""


def run_program(
    program: Program,
    *,
    create: Create,
    call: Call,
    project: str = "project",
    stack: str = "dev",
    config: Mapping[str, Any] | None = None,
    config_defaults: Mapping[str, Mapping[str, Any]] | None = None,
    preview: bool = False,
) -> Run:
    """Run a function, or a project folder or file (which names its own project), to its end."""
    loaded = load_project(program, project, stack, config or {}, config_defaults or {})
    run = Run(loaded.name, stack, loaded.config, is_named=loaded.is_named)
    loops: list[asyncio.AbstractEventLoop] = []

    def give_thread_a_loop() -> None:
        loops.append(loop := asyncio.new_event_loop())
        asyncio.set_event_loop(loop)

    # The collector would walk pulumi_aws's many classes again and again.
    with loaded.entered() as main, warnings.catch_warnings(), collector_paused():
        # A failed run abandons many coroutines; its one error says it all.
        warnings.filterwarnings("ignore", "coroutine .* was never awaited")
        try:
            with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
                loop = runner.get_loop()
                loop.set_exception_handler(lambda *_: None)
                loop.set_default_executor(ThreadPoolExecutor(8, initializer=give_thread_a_loop))
                monitor = _Monitor(run, create, call, loop)
                # Pulumi keeps its state in context variables: an empty context is a clean start.
                runner.run(_run(main, loaded, monitor, preview), context=contextvars.Context())
        finally:
            for each in loops:
                each.close()
        if monitor.errors:
            gc.collect()
            raise monitor.errors[0]
    return run


async def _run(main: Callable[[], Any], project: Project, monitor: "_Monitor", dry: bool) -> None:
    settings.reset_options(
        project.name, monitor.run.stack, str(project.root), preview=dry, organization="organization"
    )
    state: Any = settings.SETTINGS
    state.monitor, state.engine = monitor, _Engine(monitor)
    set_all_config(project.config, [])

    async def program() -> None:
        try:
            if isawaitable(result := main()):
                await result
            # Pulumi's own wait goes through every pending output each time that one resolves.
            if pending := [*state.outputs, *state.rpc_manager.rpcs]:
                await asyncio.wait(pending, return_when=asyncio.FIRST_EXCEPTION)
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
    def __init__(self, run: Run, create: Create, call: Call, loop: asyncio.AbstractEventLoop):
        super().__init__(None)  # type: ignore[arg-type]
        self.run, self.create, self.call, self.loop = run, create, call, loop
        self.errors: list[BaseException] = []
        self.over = asyncio.Event()
        self.by_urn: dict[str, Resource] = {}
        self.lock = threading.Lock()

    def fail(self, error: BaseException) -> None:
        self.errors.append(error)
        self.loop.call_soon_threadsafe(self.over.set)

    def make_urn(self, parent: str, type_: str, name: str) -> str:
        if parent and (ancestry := parent.split("::")[2]) != STACK:
            type_ = f"{ancestry}${type_}"
        return f"urn:pulumi:{self.run.stack}::{self.run.project}::{type_}::{name}"

    def RegisterResource(self, request: Any) -> Any:
        if request.type == STACK:
            return resource_pb2.RegisterResourceResponse(urn=self.make_urn("", STACK, request.name))
        resource, state = self._register(
            request, request.object, custom=request.custom, protect=request.protect
        )
        return resource_pb2.RegisterResourceResponse(urn=resource.urn, id=resource.id, object=state)

    def ReadResource(self, request: Any) -> Any:
        resource, state = self._register(request, request.properties, id=request.id, read=True)
        return resource_pb2.ReadResourceResponse(urn=resource.urn, properties=state)

    def RegisterResourceOutputs(self, request: Any) -> Any:
        outputs = _plain(rpc.deserialize_properties(request.outputs))
        if request.urn in self.by_urn:
            self.by_urn[request.urn].outputs = outputs
        else:
            self.run.exports = outputs
        return Empty()

    def Invoke(self, request: Any) -> Any:
        if request.tok == "pulumi:pulumi:getResource":
            return super().Invoke(request)  # type: ignore[no-untyped-call]
        args = _plain(rpc.deserialize_properties(request.args))
        result = self.call(request.tok, args, self._region(args, request.provider))
        answer: dict[str, Any] = {"return": _serialized(result)}
        return resource_pb2.ResourceInvokeResponse(**answer)

    def RegisterStackTransform(self, request: Any) -> Any:
        raise NotImplementedError("Transforms need the Pulumi CLI. Transformations run here.")

    def _register(self, request: Any, properties: Any, **options: Any) -> tuple[Resource, Any]:
        if self.errors:
            raise RuntimeError("The program has already failed.")
        try:
            if getattr(request, "transforms", None):
                self.RegisterStackTransform(request)
            resource = self._describe(request, properties, options)
            with self.lock:
                if self.by_urn.setdefault(resource.urn, resource) is not resource:
                    raise ValueError(f"Duplicate resource URN {resource.urn}: rename one of them.")
            if resource.custom:
                resource.outputs = self.create(resource)
                resource.id = resource.outputs.get("id", "")
            secrets = resource.secret_inputs.union(request.additionalSecretOutputs)
            state = {
                key: rpc.wrap_rpc_secret(value) if key in secrets else value
                for key, value in resource.outputs.items()
            }
            self.resources[resource.urn] = self.ResourceRegistration(
                resource.urn, resource.id, state
            )
            self.run.resources.append(resource)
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
            secret_inputs=frozenset(key for key in raw if rpc.is_rpc_secret(raw[key])),
            region=self._region(inputs, request.provider),
            default_tags=(json.loads(tags) if isinstance(tags, str) else tags).get("tags", {}),
            **options,
        )

    def _provider_setting(self, reference: str, key: str) -> Any:
        if provider := self.by_urn.get(reference.rpartition("::")[0]):
            return provider.inputs.get(key)
        return self.run.config.get(f"aws:{key}")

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
            self.monitor.run.warnings.append(request.message)
            self.logger.warning(request.message)
        elif request.severity == engine_pb2.INFO:
            self.logger.info(request.message)


def _serialized(values: dict[str, Any]) -> Any:
    return asyncio.get_event_loop().run_until_complete(rpc.serialize_properties(values, {}))


def _plain(value: Any) -> Any:
    """Undo the wire format, which wraps secrets and makes every number a float."""
    value = rpc.unwrap_rpc_secret(value)
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value

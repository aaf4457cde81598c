"""The calls that the engine makes. Each is translated to the bridge's names and passed on."""

import json
from collections.abc import Callable
from functools import wraps
from importlib.metadata import version
from typing import Any

import grpc
from google.protobuf.empty_pb2 import Empty  # type: ignore[import-untyped]
from google.protobuf.json_format import MessageToDict
from pulumi.runtime.proto import plugin_pb2
from pulumi.runtime.proto import provider_pb2 as rpc
from pulumi.runtime.proto.provider_pb2_grpc import ResourceProviderServicer

from aws_adapter import Refused, catalogue, loopback
from aws_adapter.bridge import Bridge
from aws_adapter.resource import DEFAULTS, Resource, struct

VERSION = version("pulumi-aws")


def _call(method: Callable[[Any, Any], Any]) -> Any:
    @wraps(method)
    def answer(self: Any, request: Any, context: Any) -> Any:
        try:
            return method(self, request)
        except Refused as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        except grpc.RpcError as error:
            # The metadata holds the state of a resource that was only partly made.
            context.set_trailing_metadata(error.trailing_metadata())
            context.abort(error.code(), error.details())

    return answer


class Provider(ResourceProviderServicer):
    def __init__(self, bridge: Bridge) -> None:
        self._bridge = bridge
        self._region = ""

    @_call
    def GetPluginInfo(self, _: Empty) -> plugin_pb2.PluginInfo:
        return plugin_pb2.PluginInfo(version=VERSION)

    @_call
    def GetSchema(self, _: rpc.GetSchemaRequest) -> rpc.GetSchemaResponse:
        """Only the names, to which the schema of fanfold's plugin refers."""
        schema = {
            "name": "aws",
            "version": VERSION,
            "meta": {"moduleFormat": "(.*)(?:/[^/]*)"},
            "resources": {token: {} for token in catalogue.RESOURCES},
        }
        return rpc.GetSchemaResponse(schema=json.dumps(schema))

    @_call
    def CheckConfig(self, request: rpc.CheckRequest) -> rpc.CheckResponse:
        loopback.provider_config(MessageToDict(request.news))
        return rpc.CheckResponse(inputs=request.news)

    @_call
    def Configure(self, request: rpc.ConfigureRequest) -> Any:
        config = loopback.provider_config(MessageToDict(request.args))
        for key in config.keys() & {"defaultTags", "ignoreTags"}:
            block = config[key]
            config[key] = [json.loads(block) if isinstance(block, str) else block]
        # The provider refuses a resource's region outside the partition of the emulator's account.
        region = config.get("region", "")
        self._region = "" if region.startswith("cn-") else region
        request.args.CopyFrom(struct(config))
        request.ClearField("variables")
        self._bridge.start()
        return self._bridge.stub.Configure(request)

    @_call
    def Invoke(self, request: rpc.InvokeRequest) -> Any:
        token, shape = self._bridge.find(request.tok)
        shape.check(MessageToDict(request.args), request.tok)
        request.tok = token
        return self._bridge.stub.Invoke(request)

    @_call
    def Check(self, request: rpc.CheckRequest) -> rpc.CheckResponse:
        resource = Resource(self._bridge, request)
        news, olds = MessageToDict(request.news), MessageToDict(request.olds)
        # As in pulumi-aws, where this is what moves a resource when its provider's region changes.
        if self._region and "region" in resource.shape.fields:
            news.setdefault("region", self._region)
        inputs = resource.checked(news, olds, request.randomSeed)
        resource.request.news.CopyFrom(resource.to_bridge(inputs))
        failures = self._bridge.stub.Check(resource.request).failures
        return rpc.CheckResponse(inputs=struct(inputs), failures=failures)

    @_call
    def Diff(self, request: rpc.DiffRequest) -> Any:
        resource = Resource(self._bridge, request)
        diff = self._bridge.stub.Diff(resource.request)
        for keys in (diff.replaces, diff.stables, diff.diffs):
            keys[:] = [resource.shape.sdk_key(key) for key in keys]
        # The engine works out the details from the keys that differ.
        diff.ClearField("detailedDiff")
        diff.hasDetailedDiff = False
        # As in pulumi-aws, since the old and the new could not both have that name.
        if diff.replaces and resource.is_named_by_user(MessageToDict(request.news)):
            diff.deleteBeforeReplace = True
        return diff

    @_call
    def Create(self, request: rpc.CreateRequest) -> Any:
        resource = Resource(self._bridge, request)
        if not request.preview:
            resource.write_files(request.properties)
        return _for_the_sdk(resource, self._bridge.stub.Create(resource.request))

    @_call
    def Update(self, request: rpc.UpdateRequest) -> Any:
        resource = Resource(self._bridge, request)
        if not request.preview:
            resource.write_files(request.news)
        return _for_the_sdk(resource, self._bridge.stub.Update(resource.request))

    @_call
    def Read(self, request: rpc.ReadRequest) -> Any:
        resource = Resource(self._bridge, request)
        answer = self._bridge.stub.Read(resource.request)
        if answer.id:
            inputs = resource.to_sdk(answer.inputs)
            if defaults := MessageToDict(request.inputs).get(DEFAULTS):
                inputs[DEFAULTS] = defaults
            answer.inputs.CopyFrom(struct(inputs))
            _for_the_sdk(resource, answer)
        return answer

    @_call
    def Delete(self, request: rpc.DeleteRequest) -> Any:
        return self._bridge.stub.Delete(Resource(self._bridge, request).request)

    @_call
    def Cancel(self, _: Empty) -> Empty:
        return Empty()


def _for_the_sdk(resource: Resource, answer: Any) -> Any:
    answer.properties.CopyFrom(struct(resource.to_sdk(answer.properties)))
    return answer

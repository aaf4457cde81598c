"""Sends a `Request` over real HTTP, to a URL that an emulator serves."""

from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from fanfold_tools.local.connection import SECRET
from fanfold_tools.mock_engine import ACCOUNT
from fanfold_tools.operations import Clients
from fanfold_tools.testing.http import ROOT, Request, Response


def send(url: str, request: Request, client: Clients) -> Response:
    address = url.rstrip("/") + request.path
    outgoing = AWSRequest(request.method, address, dict(request.headers), request.body)
    if request.caller is not None:
        sts, keys = client("sts"), [ACCOUNT, SECRET]
        if request.caller != ROOT:
            role = sts.assume_role(RoleArn=request.caller, RoleSessionName="test")["Credentials"]
            keys = [role["AccessKeyId"], role["SecretAccessKey"], role["SessionToken"]]
        SigV4Auth(Credentials(*keys), "lambda", sts.meta.region_name).add_auth(outgoing)
    with closing(HTTPConnection(urlsplit(url).netloc)) as connection:
        connection.request(request.method, request.path, request.body, dict(outgoing.headers))
        answer = connection.getresponse()
        headers = {name.lower(): value for name, value in answer.getheaders()}
        return Response(answer.status, headers, answer.read())

"""Small servers on loopback that misbehave, or speak, as AWS does and the emulator does not."""

import json
import queue
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl


class _Server:
    def __enter__(self):
        answer = self.answer

        class Request(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                if reply := answer(self.path, body.decode()):
                    status, headers, text = reply
                    self.send_response(status)
                    for name, value in {**headers, "Content-Length": len(text.encode())}.items():
                        self.send_header(name, value)
                    self.end_headers()
                    self.wfile.write(text.encode())

            do_GET = do_POST

            def log_message(self, *_):
                pass

        self.closed = threading.Event()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), Request)
        self.address = f"127.0.0.1:{self._http.server_port}"
        self.url = f"http://{self.address}"
        threading.Thread(target=self._http.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closed.set()
        self._http.shutdown()
        self._http.server_close()


class Service(_Server):
    """SNS and EventBridge. A message that says "throttled" or "stalled" is, at first."""

    THROTTLES = 6  # more calls than botocore makes by itself

    def __init__(self):
        self.tries = Counter()
        self.published = []
        self.events = []

    def answer(self, path, body):
        if body.startswith("{"):
            entries = json.loads(body).get("Entries", [])  # DescribeEventBus has none
            self.events += entries
            return 200, {}, json.dumps({"Entries": [{"EventId": "1"} for _ in entries]})
        fields = dict(parse_qsl(body))
        [message] = [json.loads(text) for name, text in fields.items() if name.endswith("Message")]
        self.tries[message] += 1
        if "stalled" in message and self.tries[message] == 1:
            self.closed.wait()
            return None
        if "throttled" in message and self.tries[message] <= self.THROTTLES:
            error = "<Error><Code>Throttling</Code><Message>Rate exceeded</Message></Error>"
            return 400, {}, f"<ErrorResponse>{error}</ErrorResponse>"
        self.published.append(message)
        action = fields["Action"]
        return 200, {}, f"<{action}Response><{action}Result/></{action}Response>"


class RuntimeApi(_Server):
    """The two calls that Lambda's runtime client makes for each invocation."""

    def __init__(self):
        self._waiting, self._answers = queue.Queue(), queue.Queue()

    def invoke(self, request_id, event):
        """The path that the client answered at, and its answer."""
        headers = {
            "Aws-Request-Id": request_id,
            "Deadline-Ms": int(time.time() + 300) * 1000,
            "Invoked-Function-Arn": "arn:aws:lambda:us-east-1:123456789012:function:worker",
            "Trace-Id": f"Root={request_id}",
            "Aws-Tenant-Id": f"tenant of {request_id}",
            "Client-Context": json.dumps({"custom": {"for": request_id}}),
            "Cognito-Identity": json.dumps({"cognitoIdentityId": f"caller of {request_id}"}),
        }
        headers = {f"Lambda-Runtime-{name}": value for name, value in headers.items()}
        self._waiting.put((200, headers | {"Content-Type": "application/json"}, json.dumps(event)))
        return self._answers.get(timeout=120)

    def answer(self, path, body):
        if path.endswith("/next"):
            return self._waiting.get()
        self._answers.put((path.rpartition("/")[2], json.loads(body)))
        return 202, {}, "{}"

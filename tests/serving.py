"""The real server, in a thread of the test's own process, on a free port of the loopback address."""

import http.client
import json
import threading
from contextlib import closing, contextmanager

from charlm.cli.server.app import Server
from charlm.cli.server.listener import Listener


class Client:
    def __init__(self, socket):
        self.address = socket.getsockname()
        self.url = "http://{}:{}".format(*self.address)

    def connect(self):
        return closing(http.client.HTTPConnection(*self.address, timeout=120))

    def send(self, method, route, body=None, headers=None):
        """The reply's status and bytes."""
        with self.connect() as connection:
            connection.request(method, route, json.dumps(body) if isinstance(body, dict) else body, headers or {})
            reply = connection.getresponse()
            return reply.status, reply.read()

    def get(self, route):
        status, reply = self.send("GET", route)
        assert status == 200, reply
        return json.loads(reply)

    def rows(self, route, **body):
        status, reply = self.send("POST", route, body)
        assert status == 200, reply
        return json.loads(reply)["results"]

    def refusal(self, route, body, status=400, headers=None, method="POST"):
        given, reply = self.send(method, route, body, headers)
        assert given == status, reply
        return json.loads(reply)["error"]["message"]


@contextmanager
def served(model, name="model", aliases=()):
    with Listener("127.0.0.1", 0, aliases) as listener:
        server, client = Server(model, name, listener), Client(listener.socket)
        thread = threading.Thread(target=server.run, args=([listener.socket],), daemon=True)
        thread.start()
        try:
            client.get("/info")
            yield client
        finally:
            server.should_exit = True
            thread.join()

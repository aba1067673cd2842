"""Running the real server in tests, on a free port of the loopback address."""

import http.client
import json
import os
import re
import subprocess
import sys
from contextlib import closing, contextmanager


class Client:
    def __init__(self, port, process=None):
        self.port, self.process = port, process

    def send(self, path, body=None, headers=None):
        """The status and the reply. Anything but bytes is sent as JSON."""
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            content = body if body is None or isinstance(body, bytes) else json.dumps(body)
            connection.request("GET" if body is None else "POST", path, content, headers or {})
            reply = connection.getresponse()
            text = reply.read().decode()
            return reply.status, json.loads(text) if text.startswith("{") else text

    def predict(self, rows):
        status, reply = self.send("/predict", {"rows": rows})
        assert status == 200, reply
        return reply["rows"]

    def label(self, pairs):
        status, reply = self.send("/labels", {"labels": [{"id": id, "label": label} for id, label in pairs]})
        assert status == 200, reply
        return reply


@contextmanager
def serving(*arguments, stdout=None, **environment):
    seeded = "import random; from diffident.cli import main; random.seed(0); main()"  # for the same spot checks
    command = [sys.executable, "-c", seeded, "serve", *map(str, arguments), "--port", "0"]
    with subprocess.Popen(
        command, stdout=stdout, stderr=subprocess.PIPE, text=True, env=os.environ | environment
    ) as process:
        try:
            said = ""
            while not (found := re.search(r"at http://127\.0\.0\.1:(\d+)", said)):
                line = process.stderr.readline()
                assert line, said
                said += line
            yield Client(int(found[1]), process)
        finally:
            process.terminate()
            process.communicate()


def records(frame):
    return json.loads(frame.to_json(orient="records", double_precision=15))

"""The `s3` fixture: a real server on loopback, behind a proxy that fails on request."""

import http.client
import itertools
import shutil
import socket
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

_numbers = itertools.count()


class _Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        fault = self.server.fault(self.command, self.path)
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length // 2 if fault == "cut" else length)
        if fault == "cut":
            return self.cut()
        if isinstance(fault, tuple):
            # Like AWS, it quotes the request, with the key and the token in it.
            text = f"<Error><Code>{fault[1]}</Code><Request>{self.headers}</Request></Error>"
            return self.answer(fault[0], {"Content-Length": len(text)}.items(), text.encode())
        upstream = http.client.HTTPConnection(self.server.upstream)
        upstream.request(self.command, self.path, body, dict(self.headers))
        reply = upstream.getresponse()
        data, headers = reply.read(), {k.lower(): v for k, v in reply.getheaders()}
        upstream.close()
        if fault == "unanswered":
            return self.cut()
        for name in ("connection", "transfer-encoding"):
            headers.pop(name, None)
        return self.answer(reply.status, ({"content-length": len(data)} | headers).items(), data)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def answer(self, status, headers, data):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else data)

    def cut(self):
        self.close_connection = True
        self.connection.shutdown(socket.SHUT_RDWR)

    def handle(self):
        self.connection.settimeout(30)  # or each idle connection would keep its thread for good
        with suppress(ConnectionError):
            super().handle()


class Proxy(ThreadingHTTPServer):
    """`fault(method, path)` gives None, "cut", "unanswered", or a status and an error code."""

    request_queue_size = 128

    def __init__(self, client, folder):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.client, self.folder = client, folder
        self.upstream = urlsplit(client.meta.endpoint_url).netloc
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.fault = lambda method, path: None
        self.renew()

    def renew(self):
        self.key = f"test {next(_numbers)}/run.ome.zarr"
        self.url = f"s3://lab/{self.key}"

    def objects(self):
        pages = self.client.get_paginator("list_objects_v2").paginate(
            Bucket="lab", Prefix=f"{self.key}/"
        )
        return [each["Key"] for page in pages for each in page.get("Contents", ())]

    def download(self):
        """The store as a folder, fetched by a client that is not ours."""
        shutil.rmtree(self.folder, ignore_errors=True)
        for key in self.objects():
            file = self.folder / key.removeprefix(f"{self.key}/")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(self.client.get_object(Bucket="lab", Key=key)["Body"].read())
        return self.folder

    def uploads(self, key):
        listed = self.client.list_multipart_uploads(Bucket="lab", Prefix=f"{self.key}/{key}")
        return listed.get("Uploads", [])


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture(scope="session")
def s3_client():
    pytest.importorskip("obstore")
    pytest.importorskip("moto")
    from s3_server import serving

    with serving() as client:
        yield client


@pytest.fixture
def s3(s3_client, tmp_path, monkeypatch):
    from s3_server import use

    with Proxy(s3_client, tmp_path / "downloaded.ome.zarr") as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        use(proxy.endpoint, monkeypatch.setenv, monkeypatch.delenv)
        yield proxy
        proxy.shutdown()

"""An S3 server on loopback: moto, or the MinIO program that the variable MINIO names."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress

from botocore.config import Config
from botocore.exceptions import ClientError
from botocore.session import Session

BUCKET = "lab"
KEY, SECRET = "dummy-key-id", "dummy-secret-key"


def use(endpoint, set_variable=os.environ.__setitem__, unset=os.environ.pop):
    """Leave this process no way to another server, or to real credentials."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        unset(name)
    for name, value in {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "BOTO_CONFIG": os.devnull,
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }.items():
        set_variable(name, value)


@contextmanager
def serving():
    """Yields a botocore client of a server that has one empty bucket."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    endpoint, variables = f"http://127.0.0.1:{port}", dict(os.environ)
    use(endpoint, variables.__setitem__, variables.pop)
    variables |= dict.fromkeys(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"], "off")
    variables |= {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
        if minio := os.environ.get("MINIO"):
            command = [minio, "server", folder, "--address", f"127.0.0.1:{port}"]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, env=variables, **quiet) as server:
            try:
                yield _with_a_bucket(server, endpoint, port)
            finally:
                server.kill()


def _with_a_bucket(server, endpoint, port):
    client = Session().create_client(
        "s3",
        "us-east-1",
        endpoint_url=endpoint,
        aws_access_key_id=KEY,
        aws_secret_access_key=SECRET,
        config=Config(proxies={}, defaults_mode="legacy"),
    )
    deadline = time.monotonic() + 120
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(ConnectionError, ClientError):
            socket.create_connection(("127.0.0.1", port)).close()
            client.create_bucket(Bucket=BUCKET)
            return client
        time.sleep(0.05)
    raise RuntimeError("The S3 server did not start.")

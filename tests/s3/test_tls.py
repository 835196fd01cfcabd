"""A server whose certificate comes from a private authority."""

import shutil
import ssl
import subprocess
import threading

import numpy as np
import pytest
from buckets import Proxy
from oracles import camera, read

from napari_chucky import S3Path, Writer, info, verify
from napari_chucky._writer.sinks import s3_client

pytestmark = pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    directory = tmp_path_factory.mktemp("certificates")
    (directory / "extensions").write_text("subjectAltName=IP:127.0.0.1\n")
    new_key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    for command in (
        f"req -x509 {new_key} -keyout ca.key -out ca.pem -subj /CN=authority",
        f"req {new_key} -keyout server.key -out server.csr -subj /CN=127.0.0.1",
        "x509 -req -in server.csr -CA ca.pem -CAkey ca.key -set_serial 1 -extfile extensions "
        "-out server.pem",
    ):
        subprocess.run(["openssl", *command.split()], cwd=directory, check=True)
    return directory


@pytest.fixture
def tls_endpoint(s3, certificates):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificates / "server.pem", certificates / "server.key")
    with Proxy(s3.client, s3.folder) as proxy:
        proxy.socket = context.wrap_socket(proxy.socket, server_side=True)
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        yield f"https://127.0.0.1:{proxy.server_port}"
        proxy.shutdown()


@pytest.mark.parametrize("source", ["environment", "profile"])
def test_the_ca_bundle_is_trusted(s3, tls_endpoint, certificates, tmp_path, monkeypatch, source):
    if source == "environment":
        monkeypatch.setenv("AWS_CA_BUNDLE", str(certificates / "ca.pem"))
    else:
        (tmp_path / "config").write_text(f"[default]\nca_bundle = {certificates / 'ca.pem'}\n")
        monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    frames, path = camera((1, 64, 64)), S3Path(s3.url, tls_endpoint)
    with Writer(path) as writer:
        writer.append(frames[0])
    assert verify(path).ok
    np.testing.assert_array_equal(read(s3.download()), frames)


def test_an_untrusted_certificate_is_refused_with_the_remedy(s3, tls_endpoint, monkeypatch):
    monkeypatch.setattr(s3_client, "READ_RETRY_SECONDS", 0.1)
    with pytest.raises(OSError, match=r"certificate is not trusted.*AWS_CA_BUNDLE"):
        info(S3Path(s3.url, tls_endpoint))


@pytest.mark.parametrize(("name", "cause"), [("absent", "No such file"), ("extensions", "PEM")])
def test_an_unusable_ca_bundle_is_named(s3, tls_endpoint, certificates, monkeypatch, name, cause):
    monkeypatch.setenv("AWS_CA_BUNDLE", str(certificates / name))
    with pytest.raises(OSError, match=rf"{name} cannot be loaded \(.*{cause}.*AWS_CA_BUNDLE"):
        info(S3Path(s3.url, tls_endpoint))

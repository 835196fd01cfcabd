"""Requests to one bucket. Its errors are in our own words, since a server's quote credentials."""

from __future__ import annotations

import errno
import os
import re
import ssl
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from napari_chucky._extras import library
from napari_chucky._paths import expanded
from napari_chucky._suppression import suppress_debug_logs

if TYPE_CHECKING:
    from obstore.store import ClientConfig, S3Credential, S3Store

READ_RETRY_SECONDS = 5.0
WRITE_RETRY_SECONDS = 120.0
# obstore asks again 5 minutes before this, and botocore renews what has under 10 minutes left.
CREDENTIAL_LIFE = timedelta(minutes=9)

_CREDENTIALS = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
_CAUSES = {
    "NoSuchBucket": ("the bucket does not exist", "Check its name, or create it."),
    "InvalidAccessKeyId|SignatureDoesNotMatch|InvalidToken|status code: 401": (
        "the credentials were refused",
        _CREDENTIALS,
    ),
    "invalid peer certificate|InvalidCertificate|CERTIFICATE_VERIFY_FAILED": (
        "the server's TLS certificate is not trusted",
        "Check the endpoint's host name, and set AWS_CA_BUNDLE to the PEM file of its authority.",
    ),
    "ExpiredToken": ("the credentials have expired", "Renew them."),
    "RequestTimeTooSkewed": ("this computer's clock is wrong", "Set it."),
    "PermanentRedirect|AuthorizationHeaderMalformed|redirect without": (
        "the bucket is in another region",
        "Set AWS_REGION to the bucket's.",
    ),
    "AccessDenied|status code: 403": (
        "access was denied",
        "Check the credentials, and what the bucket allows them.",
    ),
}


class S3Error(OSError):
    """The server refused, or did not answer. That says nothing about what it holds."""

    def __init__(self, where: str, reason: str, remedy: str) -> None:
        super().__init__(f"{where} cannot be used: {reason}. {remedy}")
        self.reason, self.remedy = reason, remedy


class ChangedError(OSError):
    """An object is not the version that a request named."""


def checked_endpoint(endpoint: str) -> str:
    """No message repeats it, since it may hold a password."""
    parts = urlsplit(endpoint := endpoint.strip())
    if "@" in endpoint or parts.query:
        raise ValueError(f"The S3 endpoint must not hold credentials. {_CREDENTIALS}")
    if parts.scheme not in ("http", "https") or not parts.hostname or re.search(r"\s", endpoint):
        raise ValueError("The S3 endpoint must be a URL, like https://s3.example.org:9000.")
    return endpoint.rstrip("/")


def _hide_botocore_secrets() -> AbstractContextManager[None]:
    """botocore's debug messages hold the session token."""
    return suppress_debug_logs("botocore")


class Bucket:
    """obstore moves the data. botocore finds the credentials, and aborts uploads."""

    def __init__(self, name: str, endpoint: str | None) -> None:
        self.name, self._given_endpoint = name, endpoint

    @cached_property
    def _session(self) -> Any:
        library("obstore", "s3", "An s3:// path")
        sessions = library("botocore.session", "s3", "An s3:// path")
        return sessions.Session()

    @cached_property
    def _config(self) -> dict[str, Any]:
        session = self._session
        from botocore.configprovider import ConfiguredEndpointProvider
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            usual = ConfiguredEndpointProvider(
                session.full_config, session.get_scoped_config(), "s3"
            )
            endpoint = self._given_endpoint or usual.provide() or os.environ.get("AWS_ENDPOINT")
            region = os.environ.get("AWS_REGION") or session.get_config_variable("region")
            anonymous = os.environ.get("AWS_SKIP_SIGNATURE", "").lower() in ("true", "1")
            with _hide_botocore_secrets():
                found = anonymous or (session.get_credentials() and self._credential())
        except (BotoCoreError, ClientError) as error:
            reason = f"the AWS configuration does not work ({type(error).__name__})"
            raise S3Error(f"s3://{self.name}", reason, _CREDENTIALS) from None
        if not found:
            raise S3Error(f"s3://{self.name}", "no AWS credentials were found", _CREDENTIALS)
        config = {"region": region or "us-east-1", "skip_signature": anonymous}
        if endpoint:  # under both names, or the environment's would win
            config |= dict.fromkeys(["endpoint", "aws_endpoint_url_s3"], checked_endpoint(endpoint))
        return config

    def _credential(self) -> S3Credential:
        session = self._session
        with _hide_botocore_secrets():
            found = session.get_credentials().get_frozen_credentials()
        return {
            "access_key_id": found.access_key,
            "secret_access_key": found.secret_key,
            "token": found.token,
            "expires_at": datetime.now(UTC) + CREDENTIAL_LIFE,
        }

    @cached_property
    def _tls_options(self) -> ClientConfig:
        """obstore reads neither `AWS_CA_BUNDLE` nor a profile's `ca_bundle` by itself."""
        bundle_path = self._session.get_config_variable("ca_bundle")
        if not bundle_path or self._config.get("endpoint", "").startswith("http:"):
            return {}
        try:
            path = expanded(bundle_path)
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
            return {"root_certificate": path.read_bytes()}
        except OSError as error:
            cause = "it is not a PEM file" if isinstance(error, ssl.SSLError) else error.strerror
            raise S3Error(
                f"s3://{self.name}",
                f"the CA bundle {bundle_path} cannot be loaded ({cause})",
                "Set AWS_CA_BUNDLE, or the profile's ca_bundle, to a PEM file of certificates.",
            ) from None

    def _store(self, retry_seconds: float) -> S3Store:
        config = self._config
        from obstore.store import S3Store

        return S3Store(
            self.name,
            credential_provider=None if config["skip_signature"] else self._credential,
            client_options={
                "allow_http": config.get("endpoint", "").startswith("http:"),
                "timeout": timedelta(seconds=max(30, retry_seconds)),
                **self._tls_options,
            },
            retry_config={
                "max_retries": 1000,
                "retry_timeout": timedelta(seconds=retry_seconds),
                "backoff": {
                    "init_backoff": timedelta(milliseconds=20),
                    "max_backoff": timedelta(seconds=max(0.05, retry_seconds / 20)),
                    "base": 2,
                },
            },
            **config,
        )

    @cached_property
    def brisk(self) -> S3Store:
        """For requests that someone is waiting for."""
        return self._store(READ_RETRY_SECONDS)

    @cached_property
    def patient(self) -> S3Store:
        """For those of a recording, which should outlast an outage."""
        return self._store(WRITE_RETRY_SECONDS)

    @contextmanager
    def asking(self, key: str) -> Iterator[None]:
        """Raises `FileNotFoundError`, `ChangedError` or `S3Error` in place of the libraries'."""
        server = self._config.get("endpoint", "AWS")
        from botocore.exceptions import BotoCoreError, ClientError
        from obstore.exceptions import AlreadyExistsError, BaseError, PreconditionError

        where = f"s3://{self.name}/{key}"
        try:
            yield
        except (AlreadyExistsError, PreconditionError):
            raise ChangedError(errno.EAGAIN, "It has just been replaced", where) from None
        except S3Error:
            raise
        except (BaseError, OSError, BotoCoreError, ClientError) as error:
            raise _in_our_words(error, where, server) from None

    def abort_uploads(self, prefixes: Iterable[str]) -> None:
        """The parts of an unfinished upload are invisible, but are charged for."""
        from botocore.config import Config

        with self.asking(""), _hide_botocore_secrets():
            client = self._session.create_client(
                "s3",
                self._config["region"],
                endpoint_url=self._config.get("endpoint"),
                config=Config(connect_timeout=5, read_timeout=15, retries={"max_attempts": 2}),
            )
            try:
                pages = client.get_paginator("list_multipart_uploads")
                for prefix in prefixes:
                    for page in pages.paginate(Bucket=self.name, Prefix=prefix):
                        for upload in page.get("Uploads", ()):
                            client.abort_multipart_upload(
                                Bucket=self.name, Key=upload["Key"], UploadId=upload["UploadId"]
                            )
            finally:
                client.close()


def _in_our_words(error: Exception, where: str, server: str) -> OSError:
    text = str(error)
    for pattern, (reason, remedy) in _CAUSES.items():
        if re.search(pattern, text):
            return S3Error(where, reason, remedy)
    if isinstance(error, FileNotFoundError):
        return FileNotFoundError(errno.ENOENT, "No such object", where)
    if status := re.search(r"status code: (\d{3})", text):
        code = re.search(r"<Code>([A-Za-z]{1,40})</Code>", text)
        answer = status[1] + (f" ({code[1]})" if code else "")
        return S3Error(where, f"{server} answered {answer}", "Check the server.")
    return S3Error(where, f"no answer came from {server}", "Check the network and the endpoint.")

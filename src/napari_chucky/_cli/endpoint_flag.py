"""The flag that every command with an `s3://` path shares."""

from __future__ import annotations

from typing import Annotated

import typer

EndpointFlag = Annotated[
    str | None,
    typer.Option(
        "--endpoint-url",
        metavar="URL",
        help="The server of an s3:// path. Default: AWS_ENDPOINT_URL, the AWS profile's, or AWS.",
    ),
]

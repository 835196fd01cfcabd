"""The two kinds of `zarr.json`."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

Document = dict[str, Any]

OME_VERSION = "0.5"


def group_document(attributes: Mapping[str, object]) -> Document:
    return {"zarr_format": 3, "node_type": "group", "attributes": attributes}


def array_document(
    shape: Sequence[int],
    dtype: np.dtype[Any],
    file_shape: Sequence[int],
    codecs: Sequence[Document],
    names: Sequence[str],
) -> Document:
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": list(shape),
        "data_type": dtype.name,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": list(file_shape)}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": dtype.type(0).item(),
        "codecs": list(codecs),
        "attributes": {},
        "dimension_names": list(names),
    }


def document_key(node: str) -> str:
    return f"{node}/zarr.json".lstrip("/")


def encode_document(document: object) -> bytes:
    return json.dumps(document, indent=1, allow_nan=False).encode()

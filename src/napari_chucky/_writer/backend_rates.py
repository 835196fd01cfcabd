"""The measured speed of both backends, stored for each machine and codec."""

from __future__ import annotations

import json
import platform
from contextlib import suppress
from dataclasses import asdict, dataclass
from hashlib import sha256
from math import inf
from pathlib import Path

from napari_chucky._paths import get_config_directory
from napari_chucky._unwritable_home import is_writable_directory
from napari_chucky._writer.budget import usable_cores
from napari_chucky._writer.cuda import get_device_name
from napari_chucky._writer.settings import Settings
from napari_chucky._writer.sizes import format_bytes

ENCODER_VERSION = 1  # Raise it when the speed of a backend changes, to discard stored rates.


@dataclass(frozen=True)
class BackendRates:
    """Input bytes per second."""

    cpu: float
    gpu: float

    def describe(self, settings: Settings) -> str:
        return (
            f"{settings.codec} measured {format_bytes(self.gpu)}/s on the GPU and "
            f"{format_bytes(self.cpu)}/s on the CPU"
        )


def uses_rates(settings: Settings) -> bool:
    """Rates are for level 1. A higher level slows only the CPU, so `auto` then takes the GPU."""
    return settings.backend == "auto" and (settings.level == 1 or settings.codec == "none")


def get_measured_settings(settings: Settings) -> Settings:
    """Keep the fields that select the encoder. Settings that agree in them share a measurement."""
    return Settings(codec=settings.codec, shuffle=settings.shuffle if settings.blosc else "byte")


def get_rates_path(settings: Settings) -> Path:
    """The name identifies the machine, because the nodes of a cluster share a home directory."""
    machine = platform.node(), get_device_name(), usable_cores(), ENCODER_VERSION
    digest, key = sha256(repr(machine).encode()).hexdigest()[:16], get_measured_settings(settings)
    return get_config_directory() / "backend-rates" / f"{digest}-{key.codec}-{key.shuffle}.json"


def load_rates(settings: Settings) -> BackendRates | None:
    """Return None if no valid measurement on this machine applies to `settings`."""
    if not uses_rates(settings):
        return None
    try:
        fields = json.loads(get_rates_path(settings).read_bytes())
        rates = BackendRates(float(fields["cpu"]), float(fields["gpu"]))
    except (OSError, ValueError, TypeError, KeyError):
        return None
    return rates if 0 < rates.cpu < inf and 0 < rates.gpu < inf else None


def can_save_rates(settings: Settings) -> bool:
    return is_writable_directory(get_rates_path(settings).parent)


def save_rates(settings: Settings, rates: BackendRates) -> None:
    """A reader takes a partly written file for a missing one, so the write need not be atomic."""
    path = get_rates_path(settings)
    with suppress(OSError):  # A read-only or full disk only causes another measurement.
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(asdict(rates)))

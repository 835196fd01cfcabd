"""`napari-chucky cd-values`: the parameter of HDF5's SPERR filter, for h5repack and nccopy."""

from __future__ import annotations

from typing import Annotated

import typer

from napari_chucky._cli.output import JsonFlag, say, say_json

cd_values = typer.Typer(
    name="cd-values", help="The parameter of HDF5 filter 32028 (SPERR).", no_args_is_help=True
)


@cd_values.command(context_settings={"ignore_unknown_options": True})  # -1 is a bad quality
def encode(
    mode: Annotated[str, typer.Argument(metavar="MODE", help="1 or bpp, 2 or psnr, 3 or pwe.")],
    quality: Annotated[float, typer.Argument(metavar="QUALITY", help="Bits, decibels or error.")],
    swap: Annotated[bool, typer.Option("--swap", help="Swap the rank order.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Print the number for a mode and a quality."""
    from napari_chucky._convert.sperr import FILTER, encode_cd_value

    value = encode_cd_value(mode, quality, swap)
    if as_json:
        say_json({"filter": FILTER, "cd_value": value})
    else:
        say(str(value))


@cd_values.command()
def decode(
    value: Annotated[str, typer.Argument(metavar="N", help="A number that `encode` printed.")],
    as_json: JsonFlag = False,
) -> None:
    """Print the mode, the quality and the swap that a number stands for."""
    from napari_chucky._convert.sperr import MODES, decode_cd_value

    digits = value.strip().lower().removesuffix("u")  # as nccopy takes it
    if not digits.isdecimal():
        raise ValueError(f"{value!r} is not a filter parameter. Give a number like 268651725.")
    name, quality, swap = decode_cd_value(int(digits))
    mode = MODES.index(name) + 1
    if as_json:
        say_json({"mode": mode, "name": name, "quality": quality, "swap": swap})
    else:
        say(f"mode {mode} ({name}), quality {quality:.5g}, {'swap' if swap else 'no swap'}")

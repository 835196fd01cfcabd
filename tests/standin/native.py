"""Build the stand-in's native parts with g++."""

import ctypes
import subprocess
from ctypes import c_bool, c_size_t, c_uint, c_void_p
from hashlib import sha256
from pathlib import Path

HERE = Path(__file__).parent
CHECKED = [
    "-fsanitize=kernel-address,alignment,shift-exponent,bounds,integer-divide-by-zero",
    *("--param=asan-instrumentation-with-call-threshold=0", "--param=asan-globals=0"),
    "--param=asan-stack=0",
]
SHARED_MEMORY_BOUNDS = """
extern "C" {
extern char __start_shared_memory[], __stop_shared_memory[];
char* shared_memory_bounds[] = {__start_shared_memory, __stop_shared_memory};
}
"""


def _compile(output, *arguments):
    command = ["g++", "-std=c++17", "-O2", "-fPIC", "-c", "-o", output, *arguments]
    subprocess.run(command, check=True)
    return output


def _link(output, *arguments):
    subprocess.run(["g++", "-shared", "-o", output, *arguments], check=True)
    return ctypes.CDLL(str(output))


class Native:
    def __init__(self, folder, nvcomp_headers):
        self._folder = folder
        strict = ["-Werror=missing-declarations", "-isystem", nvcomp_headers]
        self.library = library = _link(
            folder / "standin.so",
            _compile(folder / "runtime.o", HERE / "runtime.cpp", "-U_FORTIFY_SOURCE"),
            _compile(folder / "nvcomp.o", HERE / "nvcomp.cpp", *strict),
            *("-llz4", "-lzstd"),
        )
        library.add_memory.argtypes = library.is_device_memory.argtypes = [c_void_p, c_size_t]
        library.remove_memory.argtypes = library.run_job.argtypes = [c_void_p]
        library.is_device_memory.restype = library.run_job.restype = c_bool
        library.run_kernel.argtypes = [c_void_p, c_void_p, c_uint, c_uint, c_uint, c_void_p]

    def kernels(self, code):
        file = self._folder / f"{sha256(code.encode()).hexdigest()}.cpp"
        if file.with_suffix(".so").exists():
            return ctypes.CDLL(str(file.with_suffix(".so")))
        file.write_text(code + SHARED_MEMORY_BOUNDS)
        flags = ["-include", HERE / "shim.h", "-ffp-contract=off", "-fno-strict-aliasing"]
        compiled = _compile(file.with_suffix(".o"), file, *flags, *CHECKED)
        return _link(file.with_suffix(".so"), compiled, self._folder / "standin.so")

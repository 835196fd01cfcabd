"""The CPU back end: numba kernels and codec libraries on threads that release the GIL."""

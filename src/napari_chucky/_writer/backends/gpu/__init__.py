"""The GPU back end: CUDA kernels through CuPy, and nvCOMP. `docs/gpu.md` explains it."""

"""A stand-in for a GPU, which proves logic and says nothing of speed.

`native.py` builds the kernels' real source, and a model of nvCOMP, for the CPU. `hostile.py`
offers them under CuPy's names, on streams that run as late and as out of order as CUDA allows.
"""

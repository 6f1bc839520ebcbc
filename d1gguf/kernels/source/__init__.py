"""The kernels' source. Only `compiler.py` imports it, in a process of its own for each target."""

"""Matrix products and attention for x86, on addresses and sizes. It knows nothing of requests.

`source/` is compiled by Numba into an object file, once. Running that needs only `loader.py`.
"""

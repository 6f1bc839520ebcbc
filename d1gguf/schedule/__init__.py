"""Requests to steps, at the least cost in passes and tokens. Pure: it touches no model.

llama.cpp takes equally many tokens from each sequence in a pass. `Padding` works within that rule,
and `Packing` puts several branches in one sequence, which needs the graph in host memory.
"""

from .packing import Packing
from .padding import Padding

Scheduler = Packing | Padding

__all__ = ["Packing", "Padding", "Scheduler"]

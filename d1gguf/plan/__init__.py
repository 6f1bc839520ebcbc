"""Requests to steps, at the least cost in passes and tokens. Pure: it touches no model.

llama.cpp takes equally many tokens from each sequence in a pass. `GpuPlanner` works within that
rule, and `CpuPlanner` puts several branches in one sequence, which needs the graph in host memory.
"""

from .cpu import CpuPlanner
from .gpu import GpuPlanner

Planner = CpuPlanner | GpuPlanner

__all__ = ["CpuPlanner", "GpuPlanner", "Planner"]

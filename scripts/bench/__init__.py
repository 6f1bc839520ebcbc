"""Benchmarks. Run each on an idle machine."""

"""Carries out plans: the worker, the executor, the cache and the readout."""

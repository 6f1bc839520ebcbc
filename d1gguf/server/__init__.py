"""The HTTP front: /v1/systemone on the same engine."""

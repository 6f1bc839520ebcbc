"""The HTTP front: /v1/systemone and /v1/decisions on the same engine."""

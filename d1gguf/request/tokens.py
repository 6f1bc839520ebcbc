"""Token ids, as every later stage sees them."""

CLOSING_TOKENS = 5  # d1 ends every prompt with these, so no two branches share them

Tokens = tuple[int, ...]


def shared_length(first: Tokens, second: Tokens) -> int:
    differences = (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))

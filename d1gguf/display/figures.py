"""Numbers as every report writes them: fixed places, no exponents, and no negative zero."""


def decimal(value: float | None, places: int = 4, signed: bool = False) -> str:
    if value is None:
        return "-"
    if 0 < value < 0.5 * 10**-places and not signed:
        return f"<{10**-places:.{places}f}"
    value = round(value, places) + 0.0
    return f"{value:{'+' if signed and value else ''}.{places}f}"


def percent(share: float | None) -> str:
    """Only all and none are shown as 100% and 0%."""
    if share is None:
        return "-"
    return f"{min(max(share, 0.001), 0.999) if 0 < share < 1 else share:.1%}"

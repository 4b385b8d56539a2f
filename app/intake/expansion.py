"""The limit on compressed files."""

from app.errors import TooLarge

MAX_EXPANSION = 200  # real tables gzip 5 to 40 times


def refuse_expansion(name: str, size: int, expanded: int) -> None:
    if expanded > max(MAX_EXPANSION * size, 64 << 20):
        raise TooLarge(f"{name}: it expands more than {MAX_EXPANSION} times. Send it as plain CSV.")

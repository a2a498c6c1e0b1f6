"""Derives independent random streams, each named by its purpose."""

import hashlib


def derive_seed(*parts: str | int) -> int:
    """Give a 31-bit seed that depends only on `parts`, so one stream never shifts another."""
    digest = hashlib.sha256(repr(tuple(map(str, parts))).encode()).digest()
    return int.from_bytes(digest[:4], "big") >> 1

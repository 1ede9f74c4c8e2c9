"""Seeds that follow from a sweep's seed."""

import hashlib


def derive_seed(seed: int, purpose: str, index: int) -> int:
    """A 31-bit seed. Stored studies depend on this formula: it must never change."""
    digest = hashlib.sha256(f"{seed}/{purpose}/{index}".encode()).digest()
    return int.from_bytes(digest[:4], "big") >> 1

"""Code that changes a setting which only native code can read."""

import engine


def run() -> float:
    engine.set_native_mode(1)
    return 0.0

"""What a stored attribute may hold. A bad one fails in the trial that sets it, not at a write."""

import json
from typing import Any

MAX_KEY_CHARACTERS = 512
MAX_VALUE_BYTES = 16 << 20


def stored_bytes(value: Any) -> int:
    return len(json.dumps(value))


def storable(key: str, value: Any, room: int = MAX_VALUE_BYTES) -> Any:
    """The value as the database would give it back, with arrays and tensors as plain values."""

    def plain(item: Any) -> Any:
        if callable(tolist := getattr(item, "tolist", None)):
            return tolist()
        raise TypeError(
            f'The attribute "{key}" holds a {type(item).__name__}, which is not JSON serializable.'
        )

    if not isinstance(key, str):
        raise TypeError(f"A name must be a string, and {key!r} is not.")
    if len(key) > MAX_KEY_CHARACTERS or "\0" in key:
        raise ValueError(
            f"The name {key[:40]!r} must have at most {MAX_KEY_CHARACTERS} characters, and no NUL."
        )
    key.encode()
    text = json.dumps(value, default=plain)
    if len(text) > room:
        raise ValueError(
            f'The attribute "{key}" is {len(text):,} bytes as JSON, and the limit is'
            f" {room:,}. Save it as a file in freshsweep.trial_dir()."
        )
    return json.loads(text)

"""Passing a few MiB in a call to an actor, and not through Ray's object store.

Ray puts any value above 100 KiB there, and frees the store about once a second. A stream of files
would fill it, and then wait, and make the mail wait.
"""

SLICES = 48


def sliced(data: bytes) -> list[bytes]:
    size = -(-len(data) // SLICES)
    return [data[index * size : (index + 1) * size] for index in range(SLICES)]

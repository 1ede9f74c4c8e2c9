"""The key `ship`."""

from freshsweep.config import scalars


def check_ship(value: object) -> list[str]:
    return list(map(scalars.text, scalars.listed(value)))

"""Bounds on a config, far above real use. docs/config.md lists them."""

MAX_FILE_BYTES = 1024 * 1024
MAX_DEPTH = 32
MAX_VALUES = 100_000  # Counted with every YAML alias written out.
MAX_PARAMETERS = 1_000
MAX_MEMBERS = 1_000
MAX_GRID_POINTS = 100_000
MAX_INTEGER = 2**53  # Optuna stores a parameter as a float.

TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep, which is the limit"
TOO_MANY_VALUES = f"more than {MAX_VALUES:,} values, aliases written out, which is the limit"

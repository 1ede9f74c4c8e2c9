"""The base of the config's models: frozen, closed to unknown keys, and plain about mistakes."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, model_validator

from freshsweep.config.mistakes import Mistake, conceal, refusing, shown, unknown

# Keys that loading fills in, and that users don't write.
DERIVED_KEYS = ("root", "source")


class Model(BaseModel):
    """Calling a model looks at files and raises ConfigError; `model_validate` does neither."""

    model_config = ConfigDict(frozen=True, hide_input_in_errors=True, ser_json_inf_nan="constants")

    form: ClassVar[str] = "keys with values"

    def __init__(self, /, **values: Any) -> None:
        initialize = super().__init__
        refusing(lambda: initialize(**self._located(values)))
        refusing(self._check_machine)

    # As pydantic's RootModel does: without this, validation would call __init__ and its checks.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    @classmethod
    def _located(cls, values: dict[str, Any]) -> dict[str, Any]:
        """The values, with their paths made absolute."""
        return values

    def _check_machine(self) -> None:
        """Check the files and packages that the values name."""

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            raise Mistake(f"expected {cls.form}, not {shown(data)}")
        for key in data:
            if key not in cls.model_fields:
                known = [name for name in cls.model_fields if name not in DERIVED_KEYS]
                raise Mistake(unknown("key", key, known))
        return {key: value for key, value in data.items() if value is not None}

    def __repr_args__(self) -> Iterator[tuple[str | None, Any]]:
        for key, value in super().__repr_args__():
            yield key, _concealed(value)


def _concealed(value: Any) -> Any:
    if isinstance(value, list):
        return [_concealed(item) for item in value]
    if isinstance(value, dict):
        return {key: _concealed(item) for key, item in value.items()}
    return conceal(value) if isinstance(value, str) else value

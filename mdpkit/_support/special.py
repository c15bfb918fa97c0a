"""scipy's special functions, by the same names. scipy is slow to import, so that waits until one is called."""

from collections.abc import Callable
from typing import Any


def __getattr__(name: str) -> Callable[..., Any]:
    if name.startswith("_"):
        raise AttributeError(name)

    def call(*arguments: Any, **options: Any) -> Any:
        import scipy.special

        return getattr(scipy.special, name)(*arguments, **options)

    globals()[name] = call
    return call

"""Keeps the released names of arguments and fields working."""

from collections.abc import Callable
from functools import wraps
from operator import attrgetter
from typing import Any, TypeVar, cast

T = TypeVar("T", bound=Callable[..., Any])


def renamed(**new_names: str) -> Callable[[T], T]:
    """Also takes each keyword by its old name. A class gets attributes of the old names too."""

    def decorate(target: T) -> T:
        if isinstance(target, type):
            for old, new in new_names.items():
                setattr(target, old, property(attrgetter(new)))
            cast(Any, target).__init__ = decorate(vars(target)["__init__"])
            return target

        @wraps(target)
        def call(*values: object, **named: object) -> object:
            return target(*values, **{new_names.get(name, name): v for name, v in named.items()})

        return cast(T, call)

    return decorate

"""The table in which an array type finds its forms of NumPy's functions."""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

F = TypeVar("F", bound=Callable[..., Any])


def _named(names: str) -> Iterator[Any]:
    """Each version of NumPy lacks a few. A name such as ".view" stands for a method without a function."""
    for name in names.split():
        with contextlib.suppress(AttributeError):
            yield name[1:] if name.startswith(".") else operator.attrgetter(name)(np)


class Functions(dict[Any, Callable[..., Any]]):
    """`names` are NumPy's, with spaces between them: "sum linalg.norm"."""

    def implements(self, names: str) -> Callable[[F], F]:
        def register(implementation: F) -> F:
            self.update(dict.fromkeys(_named(names), implementation))
            return implementation

        return register

    def implements_each(self, names: str) -> Callable[[F], F]:
        """For one rule that serves many functions, and takes the function as its first argument."""

        def register(rule: F) -> F:
            self.update({function: functools.partial(rule, function) for function in _named(names)})
            return rule

        return register

    def inherit(self, names: str) -> None:
        """For functions that NumPy itself writes in terms of methods and of other functions."""
        self.update({function: function.__wrapped__ for function in _named(names)})

"""Fixtures that need the test's world run on each rank, while all others run once in pytest's process."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import pytest


class NeedsWorld(Exception):
    """Stops a fixture that reaches for the world in pytest's process."""


class PerRank(NamedTuple):
    """A fixture that each rank sets up for itself."""

    name: str
    function: Callable[..., Any]
    arguments: dict[str, Any]  # values, and other PerRanks

    @property
    def depends_on_world(self) -> bool:
        return any(isinstance(argument, PerRank) for argument in self.arguments.values())


class _Request:
    """The `request` of a fixture on a rank."""

    def __init__(self, request: pytest.FixtureRequest, fixtures: RankFixtures) -> None:
        self._request, self._fixtures = request, fixtures

    def addfinalizer(self, finalizer: Callable[[], object]) -> None:
        self._fixtures.teardown.callback(finalizer)

    def getfixturevalue(self, name: str) -> Any:
        registry = self._fixtures.registry
        with registry.lock:
            fixture = registry.find(name, self._request.getfixturevalue(name))
        return self._fixtures.value_of(fixture)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._request, name)


class Registry:
    """Which of the fixtures that pytest has set up stand for ones that ranks set up."""

    def __init__(self) -> None:
        self._by_name: dict[str, tuple[Any, PerRank]] = {}
        self.running_test: pytest.Item | None = None
        self.lock = threading.Lock()  # simulated ranks are threads, and pytest's fixtures are not thread-safe

    def knows_any(self, names: Iterable[str]) -> bool:
        return not self._by_name.keys().isdisjoint(names)

    def find(self, name: str, value: Any) -> Any:
        """The PerRank that this value of a fixture stands for, or else the value."""
        known, fixture = self._by_name.get(name, (None, None))
        return fixture if fixture and known is value else value

    def describe(self, definition: Any, request: pytest.FixtureRequest) -> PerRank:
        function = definition.func
        if inspect.ismethod(function) and isinstance(request.instance, type(function.__self__)):
            function = function.__func__.__get__(request.instance)
        arguments = {name: self.find(name, request.getfixturevalue(name)) for name in definition.argnames}
        return PerRank(definition.argname, function, arguments)

    def note(self, name: str, value: Any, fixture: PerRank | None) -> None:
        if fixture:
            self._by_name[name] = value, fixture
        else:
            self._by_name.pop(name, None)


def is_group(value: Any) -> bool:
    module = sys.modules.get("collrt._api.group")
    return module is not None and isinstance(value, module.ProcessGroup)


def is_rank() -> bool:
    module = sys.modules.get("collrt._api.init")
    return module is not None and module.is_initialized()


def asked_for_world(error: BaseException | None) -> bool:
    lacked_init = isinstance(error, RuntimeError) and "collrt.init()" in str(error)
    return lacked_init or isinstance(error, NeedsWorld)


@contextlib.contextmanager
def without_a_world() -> Iterator[None]:
    """Hides this process's own world, and makes `init()` raise NeedsWorld."""
    from .. import _native
    from .._api import init

    class NoRank(init.ThreadRank):
        def __init__(self) -> None:
            self.world = None

        def __getattr__(self, name: str) -> Any:  # init() asks where the rank belongs
            raise NeedsWorld

    rank = NoRank()
    tokens: list[Any] = [init.thread_rank.set(rank), _native.world_variable.set(None)]
    try:
        yield
    finally:
        for token in tokens:
            token.var.reset(token)
        if rank.world:  # a fake or a named one, which the fixture has asked for
            init.make_current(rank.world)


class RankFixtures:
    """The fixtures of one rank."""

    def __init__(self, registry: Registry) -> None:
        self.registry = registry
        self.teardown = contextlib.ExitStack()
        self._values: dict[int, Any] = {}

    def value_of(self, fixture: Any) -> Any:
        __tracebackhide__ = True
        if isinstance(fixture, pytest.FixtureRequest):
            return _Request(fixture, self)
        if not isinstance(fixture, PerRank):
            return fixture
        if id(fixture) not in self._values:
            arguments = {name: self.value_of(each) for name, each in fixture.arguments.items()}
            value = fixture.function(**arguments)
            if inspect.isgeneratorfunction(fixture.function):
                generator, value = value, next(value)
                self.teardown.callback(functools.partial(next, generator, None))
            self._values[id(fixture)] = value
        return self._values[id(fixture)]

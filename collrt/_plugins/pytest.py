"""The `collrt` mark, which runs a test on several ranks.

Every pytest run loads this file wherever collrt is installed, so it imports no more of collrt until a marked
test runs.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, NamedTuple

import pytest

from . import pytest_fixtures as fixtures

_PARAMETER = "_collrt_ranks"
_ORIGIN = "_collrt_origin"  # on a rank's exception: which rank it was, and pytest's report as made there
_REGISTRY = pytest.StashKey[fixtures.Registry]()


class _Options(NamedTuple):
    ranks: list[int]
    runner: str
    timeout: float | None


class _Outcome(Exception):
    """pytest's skip, xfail or fail, and the reason. Its own exceptions cannot be pickled."""


def collrt(
    ranks: int | Iterable[int] = 2, *, runner: str = "spawn", timeout: float | None = None
) -> _Options:
    """Checks the mark's arguments. It has the mark's name, for the sake of Python's own messages."""
    counts = list(ranks) if isinstance(ranks, Iterable) else [ranks]
    if not counts or not all(type(count) is int and count > 0 for count in counts):
        raise ValueError(f"ranks must be a positive integer or a list of them, not {ranks!r}")
    if runner not in ("spawn", "simulate"):
        raise ValueError(f"runner must be 'spawn' or 'simulate', not {runner!r}")
    return _Options(counts, runner, timeout)


def _options_of(node: pytest.Item) -> _Options | None:
    mark = node.get_closest_marker("collrt")
    try:
        return collrt(*mark.args, **mark.kwargs) if mark else None
    except (TypeError, ValueError) as error:
        raise pytest.fail.Exception(f"the collrt mark of {node.name}: {error}", pytrace=False) from None


def pytest_configure(config: pytest.Config) -> None:
    config.stash[_REGISTRY] = fixtures.Registry()
    usage = "collrt(ranks=2, *, runner='spawn', timeout=None): run the test on each number of ranks"
    config.addinivalue_line("markers", usage)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if options := _options_of(metafunc.definition):
        metafunc.fixturenames.append(_PARAMETER)
        metafunc.parametrize(_PARAMETER, options.ranks, ids=[f"ranks={count}" for count in options.ranks])


def _is_for_marked_test(request: pytest.FixtureRequest) -> bool:
    if request.config.stash[_REGISTRY].running_test:  # a rank has asked for it by name
        return True
    return request.scope == "function" and request.node.get_closest_marker("collrt") is not None


def _leave_to_ranks(fixturedef: Any, request: pytest.FixtureRequest, fixture: fixtures.PerRank) -> object:
    fixturedef.cached_result = fixture, fixturedef.cache_key(request), None
    if test := request.config.stash[_REGISTRY].running_test:
        test.addfinalizer(lambda: fixturedef.finish(request))  # whatever its scope: others need a real value
    return fixture


@pytest.hookimpl(specname="pytest_fixture_setup", tryfirst=True)
def pytest_fixture_setup_of_dependents(fixturedef: Any, request: pytest.FixtureRequest) -> object:
    if _is_for_marked_test(request):
        fixture = request.config.stash[_REGISTRY].describe(fixturedef, request)
        if fixture.depends_on_world:
            return _leave_to_ranks(fixturedef, request, fixture)
    return None


@pytest.hookimpl(hookwrapper=True)
def pytest_fixture_setup(fixturedef: Any, request: pytest.FixtureRequest) -> Generator[None, Any, None]:
    """A fixture of a wider scope also serves unmarked tests, so it runs here in any case."""
    registry, was_rank = request.config.stash[_REGISTRY], fixtures.is_rank()
    is_marked = _is_for_marked_test(request)
    with fixtures.without_a_world() if is_marked else contextlib.nullcontext():
        outcome = yield
    if outcome.excinfo:
        if is_marked and fixtures.asked_for_world(outcome.excinfo[1]):
            outcome.force_result(_leave_to_ranks(fixturedef, request, registry.describe(fixturedef, request)))
        return
    value, fixture = outcome.get_result(), None
    joined = (fixtures.is_rank() and not was_rank) or fixtures.is_group(value)
    if not is_marked and (joined or registry.knows_any(fixturedef.argnames)):
        fixture = registry.describe(fixturedef, request)
    is_per_rank = fixture and (joined or fixture.depends_on_world)
    registry.note(fixturedef.argname, value, fixture if is_per_rank else None)


@contextlib.contextmanager
def _subtest(*labels: object, **parameters: object) -> Iterator[None]:
    """On a rank, a failed subtest ends the test, since the rank would be out of step in the next one."""
    __tracebackhide__ = True
    import unittest

    try:
        yield
    except (pytest.skip.Exception, unittest.SkipTest, pytest.xfail.Exception):
        pass
    except BaseException as error:
        words = [*map(str, labels[1:]), *(f"{name}={value!r}" for name, value in parameters.items())]
        vars(error)["__notes__"] = [*getattr(error, "__notes__", ()), f"in the subtest {', '.join(words)}"]
        raise


@contextlib.contextmanager
def _subtests_that_raise(item: pytest.Function) -> Iterator[None]:
    """pytest's own would report from the rank, where nobody listens."""
    import unittest

    kinds = {getattr(pytest, "Subtests", None), type(item.funcargs.get("subtests"))}  # or pytest-subtests's
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(unittest.TestCase, "subTest", _subtest)
        for kind in kinds:
            if kind and kind.__name__.lower() == "subtests":
                patch.setattr(kind, "test", _subtest)
        yield


@pytest.hookimpl(hookwrapper=True, trylast=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, None]:
    if not isinstance(item, pytest.Function) or not item.get_closest_marker("collrt"):
        yield
        return
    test, registry = item.obj, item.config.stash[_REGISTRY]

    def run_test(arguments: dict[str, Any]) -> None:
        __tracebackhide__ = True
        import inspect

        own = fixtures.RankFixtures(registry)
        with own.teardown:
            values = {name: own.value_of(registry.find(name, value)) for name, value in item.funcargs.items()}
            result = test(**{name: values.get(name, given) for name, given in arguments.items()})
            if inspect.iscoroutine(result):
                import asyncio

                asyncio.run(result)

    def on_ranks(**arguments: Any) -> None:
        __tracebackhide__ = True
        item.obj = test  # pytest cuts tracebacks at this function's code
        options = _options_of(item)
        assert options is not None
        # A unittest method, or a case that is marked through pytest.param, was not multiplied.
        chosen = item.callspec.params.get(_PARAMETER) if hasattr(item, "callspec") else None
        for size in [chosen] if isinstance(chosen, int) else options.ranks:
            with _subtests_that_raise(item):
                _run_job(item, lambda: run_test(arguments), size, options)

    item.obj, registry.running_test = on_ranks, item
    yield
    item.obj, registry.running_test = test, None


def _run_job(item: pytest.Function, test: Callable[[], Any], size: int, options: _Options) -> None:
    __tracebackhide__ = True
    from .._runners.simulate import simulate
    from .._runners.spawn import spawn

    try:
        endings = (spawn if options.runner == "spawn" else simulate)(_run_rank, size, (item, test, options))
        errors = [error for error in endings if error is not None]
        if errors:
            raise min(errors, key=lambda error: not isinstance(error, _Outcome))
    except _Outcome as ending:
        kind, reason = ending.args
        outcome = getattr(pytest, kind).Exception(reason)
        outcome._use_item_location = True
        setattr(outcome, _ORIGIN, getattr(ending, _ORIGIN))
        raise outcome.with_traceback(ending.__traceback__) from None


def _run_rank(item: pytest.Function, test: Callable[[], Any], options: _Options) -> BaseException | None:
    """A skip, and the loss of a peer that skipped, are returned, so that they hide no failure elsewhere."""
    __tracebackhide__ = True
    import unittest

    from .._api.init import init
    from .._diagnostics.errors import PeerLostError

    world = init() if options.timeout is None else init(timeout=options.timeout)
    try:
        test()
    except (pytest.skip.Exception, unittest.SkipTest, pytest.xfail.Exception) as outcome:
        ending = _Outcome("xfail" if isinstance(outcome, pytest.xfail.Exception) else "skip", str(outcome))
        setattr(ending, _ORIGIN, None)
        return ending
    except BaseException as caught:
        error = caught
        if isinstance(caught, pytest.fail.Exception | SystemExit):
            reason = f"the test called sys.exit({error.code!r})" if isinstance(error, SystemExit) else error
            error = _Outcome("fail", str(reason)).with_traceback(caught.__traceback__)
        # Frames do not cross to another process, so the report is made where they are.
        report = item.repr_failure(pytest.ExceptionInfo.from_current()) if options.runner == "spawn" else None
        with contextlib.suppress(AttributeError):  # a frozen dataclass
            setattr(error, _ORIGIN, (f"failed on rank {world.rank} of {world.size}", report))
        if isinstance(error, PeerLostError):
            return error
        if error is caught:
            raise
        raise error from None
    return None


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
    report = (yield).get_result()
    origin = getattr(call.excinfo.value, "__dict__", {}).get(_ORIGIN) if call.excinfo else None
    if origin and report.failed:
        where, longrepr = origin
        report.longrepr = longrepr or report.longrepr
        if hasattr(report.longrepr, "addsection"):
            report.longrepr.addsection("collrt", where)
        else:
            report.longrepr = f"{report.longrepr}\n{where}"

"""The `collrt` mark, which runs a test on several ranks.

Every pytest run loads this file wherever collrt is installed, so it imports no more of collrt until a marked
test runs.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Generator, Iterable
from typing import Any, NamedTuple

import pytest

_PARAMETER = "_collrt_ranks"
_ORIGIN = "_collrt_origin"  # on a rank's exception: which rank it was, and pytest's report as made there


class _Options(NamedTuple):
    ranks: list[int]
    runner: str
    timeout: float | None


class _Verdict(Exception):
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
    config.addinivalue_line(
        "markers", "collrt(ranks=2, *, runner='spawn', timeout=None): run the test on each number of ranks"
    )


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if options := _options_of(metafunc.definition):
        metafunc.fixturenames.append(_PARAMETER)
        metafunc.parametrize(_PARAMETER, options.ranks, ids=[f"ranks={count}" for count in options.ranks])


@pytest.hookimpl(hookwrapper=True, trylast=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, None]:
    if not isinstance(item, pytest.Function) or not item.get_closest_marker("collrt"):
        yield
        return
    test = item.obj

    def on_ranks(**fixtures: Any) -> None:
        __tracebackhide__ = True
        item.obj = test  # pytest cuts tracebacks at this function's code
        options = _options_of(item)
        assert options is not None
        # A unittest method, or a case that is marked through pytest.param, was not multiplied.
        chosen = item.callspec.params.get(_PARAMETER) if hasattr(item, "callspec") else None
        for size in [chosen] if isinstance(chosen, int) else options.ranks:
            _run_job(item, lambda: test(**fixtures), size, options)

    item.obj = on_ranks
    yield
    item.obj = test


def _run_job(item: pytest.Function, test: Callable[[], Any], size: int, options: _Options) -> None:
    __tracebackhide__ = True
    from .._runners.simulate import simulate
    from .._runners.spawn import spawn

    try:
        endings = (spawn if options.runner == "spawn" else simulate)(_run_rank, size, (item, test, options))
        errors = [ending for ending in endings if ending is not None]
        if errors:
            raise min(errors, key=lambda error: not isinstance(error, _Verdict))
    except _Verdict as verdict:
        kind, reason = verdict.args
        outcome = getattr(pytest, kind).Exception(reason)
        outcome._use_item_location = True
        setattr(outcome, _ORIGIN, getattr(verdict, _ORIGIN))
        raise outcome.with_traceback(verdict.__traceback__) from None


def _run_rank(item: pytest.Function, test: Callable[[], Any], options: _Options) -> BaseException | None:
    """A skip, and the loss of a peer that skipped, are returned, so that they hide no failure elsewhere."""
    __tracebackhide__ = True
    import inspect
    import unittest

    from .._api.init import init
    from .._diagnostics.errors import PeerLostError

    world = init() if options.timeout is None else init(timeout=options.timeout)
    try:
        result = test()
        if inspect.iscoroutine(result):
            import asyncio

            asyncio.run(result)
    except (pytest.skip.Exception, unittest.SkipTest, pytest.xfail.Exception) as outcome:
        verdict = _Verdict("xfail" if isinstance(outcome, pytest.xfail.Exception) else "skip", str(outcome))
        setattr(verdict, _ORIGIN, None)
        return verdict
    except BaseException as caught:
        error = caught
        if isinstance(caught, pytest.fail.Exception | SystemExit):
            reason = (
                f"the test called sys.exit({caught.code!r})" if isinstance(caught, SystemExit) else caught
            )
            error = _Verdict("fail", str(reason)).with_traceback(caught.__traceback__)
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

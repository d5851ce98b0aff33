"""What a user might define in `__main__`. test_sessions.py runs this from a file and from stdin."""

import abc
import collections
import dataclasses
import enum
import functools
import multiprocessing
import threading
import typing
import xml.dom.minidom

import collrt

T = typing.TypeVar("T")


def define():
    """Defines classes and functions as a notebook's next cell does."""
    global Phase, Access, Shape, Square, Box, Pair, Options, Refusal, fibonacci, use_them

    class Phase(enum.Enum):
        TRAIN = (1, "fast")
        TEST = (2, "slow")

        def __init__(self, number, speed):
            self.speed = speed

        def shout(self):
            return self.name + suffix

    Access = enum.IntFlag("Access", "READ WRITE")

    class Shape(abc.ABC):
        __slots__ = ("side",)

        @abc.abstractmethod
        def area(self): ...

        def __init__(self, side):
            self.side = side

    class Square(Shape):
        def __init__(self, side):
            super().__init__(side)

        def area(self):
            return self.side**2

        @functools.cached_property
        def twice(self):
            return 2 * self.area()

    @dataclasses.dataclass(frozen=True)
    class Box(typing.Generic[T]):
        value: T
        labels: list = dataclasses.field(default_factory=list)

    class Pair(typing.NamedTuple):
        left: int
        right: int = 5

    class Options(typing.TypedDict):
        rate: int

    class Refusal(Exception):
        pass

    @functools.cache
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    def use_them(box):
        assert isinstance(box, Box) and dataclasses.asdict(box) == {"value": 3, "labels": []}
        assert (
            Phase.TEST.speed == "slow" and Phase.TRAIN.shout() == "TRAIN!" and Options(rate=1) == {"rate": 1}
        )
        assert xml.dom.minidom.parseString("<a/>") and Settings.rate == 3 and Settings().scaled() == "!!!"
        theirs = collrt.broadcast_object([Box(Square(3).twice), Phase.TEST, Access.READ | Access.WRITE])
        return [*theirs, Pair(fibonacci(30))]


class Settings:
    rate = 2

    def scaled(self):
        return self.rate * suffix


def check(results):
    assert results == [[Box(18), Phase.TEST, Access(3), (832040, 5)]] * 2, results
    assert type(results[0][3]) is Pair and type(results[0][2]) is Access


def use_multiprocessing(queue, value, raw, table):
    rank = collrt.get_rank()
    for step in range(20):
        queue.put(rank)
        with value.get_lock():
            value.value += 1
        table[rank] = step
        assert table[rank] == step
    raw[rank] = 7
    with multiprocessing.get_context("fork").Pool(1) as workers:
        return workers.map(abs, [-rank])


def bump():
    global count
    count += step
    seen["calls"] += 1
    Tally.total += 1
    return count, seen["calls"], Tally.total


def keep():
    global kept
    kept = Box(collrt.get_rank())


def refuse():
    raise Refusal("no")


if __name__ == "__main__":
    Settings.rate, suffix, lock = 3, "!", threading.Lock()
    pools = {method: collrt.Pool(2, start_method=method) for method in ("fork", "spawn")}
    define()
    context = multiprocessing.get_context("spawn")
    with multiprocessing.get_context("fork").Manager() as manager:
        for method in "fork", "spawn":
            shared = context.Queue(), context.Value("i"), context.RawArray("i", 2), manager.dict(caller=0)
            results = collrt.spawn(
                lambda *shared: (use_them(Box(3)), use_multiprocessing(*shared), lock.locked()),
                2,
                shared,
                start_method=method,
            )
            check([result[0] for result in results])
            queue, value, raw, table = shared
            assert sorted(queue.get(timeout=20) for _ in range(40)) == [0] * 20 + [1] * 20
            assert (value.value, raw[:], dict(table)) == (40, [7, 7], {"caller": 0, 0: 19, 1: 19})
    for method, pool in pools.items():
        check(pool.run(use_them, Box(3)))
        count, step, seen, Tally = 0, 1, collections.Counter(), type("Tally", (), {"total": 0})
        assert [pool.run(bump)[1] for _ in range(2)] == [(1, 1, 1), (2, 2, 2)]
        step, seen["calls"] = 10, 50  # a rebinding and a change in place both reach the ranks
        assert pool.run(bump) == [(12, 51, 3)] * 2
        pool.run(keep)
        try:
            pool.run(refuse)
        except Refusal:
            assert pool.run(lambda: isinstance(kept, Box) and kept) == [Box(0), Box(1)]
            print("state survived", method)
        define()
        check(pool.run(use_them, Box(3)))
        try:
            print("inherited", pool.run(lambda: lock.locked()))
        except Exception as error:
            print(str(error).partition(",")[0])

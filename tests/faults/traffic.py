"""Self-checking calls of every kind. Each rank can compute every rank's input, and so its own result."""

import numpy as np

import collrt
from collrt import functional, jagged
from collrt.sharding import Mesh, Shard, ShardedArray, Sharding


def pattern(rank, count, salt):
    return np.arange(count, dtype=np.int32) * (2 * rank + 1) + (salt * 31 + rank) % 100_003


class WrongResultError(AssertionError):
    pass


class Traffic:
    """Each call moves `count` elements per rank or pair, in arrays that come from `make`."""

    def __init__(self, group, make=np.empty, async_op=False):
        self.group, self.make, self.async_op = group, make, async_op
        self.rank, self.size = group.rank, group.size

    def run(self, kind, count, salt):
        got, expected = getattr(self, kind)(count, salt)
        if not np.array_equal(got, expected):
            raise WrongResultError(f"{kind} of {count} elements, with salt {salt}, on rank {self.rank}")

    def run_all(self, count, salt=0):
        for index, kind in enumerate(KINDS):
            self.run(kind, count, salt + index)

    def _array(self, values):
        array = self.make(len(values), np.int32)
        array[:] = values
        return array

    def _blank(self, count):
        return self._array(np.full(count, -1))

    def _own(self, count, salt):
        return self._array(pattern(self.rank, count, salt))

    def _all(self, count, salt):
        return np.stack([pattern(rank, count, salt) for rank in range(self.size)])

    def _sum(self, count, salt):
        return self._all(count, salt).sum(0, np.int32)

    def _root(self, salt):
        return salt % self.size, self.group.ranks[salt % self.size]

    def _call(self, function, *args):
        work = function(*args, group=self.group, async_op=self.async_op)
        if self.async_op:
            work.wait()

    def barrier(self, count, salt):
        self._call(collrt.barrier)
        return (), ()

    def all_reduce(self, count, salt):
        self._call(collrt.all_reduce, array := self._own(count, salt))
        return array, self._sum(count, salt)

    def all_reduce_coalesced(self, count, salt):
        self._call(collrt.all_reduce_coalesced, arrays := [self._own(count, salt), self._own(3, salt)])
        return np.concatenate(arrays), np.concatenate([self._sum(count, salt), self._sum(3, salt)])

    def reduce(self, count, salt):
        place, root = self._root(salt)
        self._call(collrt.reduce, array := self._own(count, salt), root)
        return array, self._sum(count, salt) if place == self.rank else pattern(self.rank, count, salt)

    def reduce_scatter(self, count, salt):
        self._call(collrt.reduce_scatter, output := self._blank(count), self._own(count * self.size, salt))
        return output, self._sum(count * self.size, salt).reshape(self.size, count)[self.rank]

    def scan(self, count, salt):
        self._call(collrt.scan, array := self._own(count, salt))
        return array, self._all(count, salt)[: self.rank + 1].sum(0, np.int32)

    def all_gather(self, count, salt):
        self._call(collrt.all_gather, output := self._blank(count * self.size), self._own(count, salt))
        return output, self._all(count, salt).ravel()

    def all_to_all_single(self, count, salt):
        total = count * self.size
        self._call(collrt.all_to_all_single, output := self._blank(total), self._own(total, salt))
        return output, self._all(total, salt).reshape(self.size, self.size, count)[:, self.rank].ravel()

    def broadcast(self, count, salt):
        place, root = self._root(salt)
        for _ in range(2):  # the root of a repeated broadcast runs ahead
            self._call(collrt.broadcast, array := self._own(count, salt), root)
        return array, pattern(place, count, salt)

    def gather(self, count, salt):
        place, root = self._root(salt)
        outputs = [self._blank(count) for _ in range(self.size)] if place == self.rank else None
        self._call(collrt.gather, self._own(count, salt), outputs, root)
        return (outputs, self._all(count, salt)) if outputs else ((), ())

    def scatter(self, count, salt):
        place, root = self._root(salt)
        inputs = [self._array(row) for row in self._all(count, salt)] if place == self.rank else None
        self._call(collrt.scatter, output := self._blank(count), inputs, root)
        return output, pattern(self.rank, count, salt)

    def messages(self, count, salt):
        ranks, before = self.group.ranks, (self.rank - 1) % self.size
        sending = collrt.isend(self._own(count, salt), ranks[(self.rank + 1) % self.size], self.group, salt)
        sender = collrt.recv(
            output := self._blank(count), ranks[before] if salt % 2 else None, self.group, salt
        )
        sending.wait()
        return np.append(output, [sender]), np.append(pattern(before, count, salt), [ranks[before]])

    def objects(self, count, salt):
        got = collrt.all_gather_object(pattern(self.rank, count, salt), self.group)
        return got, self._all(count, salt)


KINDS = [name for name in vars(Traffic) if not name.startswith(("_", "run"))]


class AllTraffic(Traffic):
    """Also the calls of several steps, in which each rank's piece has a length of its own."""

    def _uneven(self, count, salt):
        return [pattern(rank, count * (rank % 3) // 2, salt) for rank in range(self.size)]

    def broadcast_object(self, count, salt):
        place, root = self._root(salt)
        got = collrt.broadcast_object({"data": pattern(self.rank, count, salt)}, root, self.group)
        return got["data"], pattern(place, count, salt)

    def own_reduction(self, count, salt):
        self._call(collrt.all_reduce, array := self._own(count, salt), np.subtract)
        return array, np.subtract.reduce(self._all(count, salt), dtype=np.int32)

    def functional_gather(self, count, salt):
        pieces = self._uneven(count, salt)
        return functional.all_gather(pieces[self.rank], group=self.group).wait(), np.concatenate(pieces)

    def jagged_gather(self, count, salt):
        pieces = self._uneven(count, salt)
        got = jagged.all_gather(jagged.JaggedArray.from_list([pieces[self.rank]] * 2), self.group)
        items = [piece for piece in pieces for _ in range(2)]
        return np.append(got.lengths, got.values), np.concatenate([list(map(len, items)), *items])

    def redistribute(self, count, salt):
        whole = self._all(count, salt)
        mesh = Mesh((self.size,), ranks=self.group.ranks)
        rows = ShardedArray.from_local(whole[self.rank : self.rank + 1], Sharding(mesh, [Shard(0)]))
        return rows.redistribute(Sharding(mesh, [Shard(1)])).full(), whole


COMPOSITE_KINDS = [name for name in vars(AllTraffic) if not name.startswith("_")]

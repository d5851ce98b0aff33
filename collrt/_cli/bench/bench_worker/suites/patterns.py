"""What simulations do between their collectives: talk to neighbours, poll, and make communicators."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ..adapters import join
from . import Program

EXCHANGES = ("halo", "polled_halo", "consensus", "neighbour_exchange", "short_lived_graph")
SUMS = ("overlapped_sum", "polled_sum", "short_lived_copy", "short_lived_half")


class Ring:
    """Each rank has a row of `size` bytes for either neighbour, and room for a row from each."""

    def __init__(self, library: Any, size: int) -> None:
        self.library, self.rank, self.ranks = library, library.rank, range(library.size)
        self.peers = sorted({(self.rank + step) % library.size for step in (-1, 1)})
        self.out = np.full((len(self.peers), -(-size // 8)), self.rank + 1.0)
        self.into = np.zeros_like(self.out)
        self.rows = list(zip(self.peers, self.out, self.into, strict=True))

    def program(self, name: str, size: int) -> Program:
        self.into[:] = self.out if name in SUMS else 0
        getattr(self, name)()
        members = self.ranks[self.rank % 2 :: 2] if name == "short_lived_half" else self.ranks
        expected = sum(members) + len(members) if name in SUMS else np.add(self.peers, 1)[:, None]
        correct = bool((self.into == expected).all())
        self.into[:] = 0  # sums are in place, and would grow with each repeat
        return Program(name, size, getattr(self, name), correct, self.library)


class OnMpi(Ring):
    def __init__(self, library: Any, size: int) -> None:
        super().__init__(library, size)
        self.mpi, self.world, self.tag = library.mpi, library.comm, 0
        self.graph = self.world.Create_dist_graph_adjacent(self.peers, self.peers)

    def _post(self) -> list[Any]:
        receives = [self.world.Irecv(into, peer) for peer, _, into in self.rows]
        return receives + [self.world.Isend(out, peer) for peer, out, _ in self.rows]

    def halo(self) -> None:
        self.mpi.Request.Waitall(self._post())

    def polled_halo(self) -> None:
        requests = self._post()
        while not self.mpi.Request.Testall(requests):
            pass

    def consensus(self) -> None:
        """No rank knows who will send to it. Tags alternate, since a neighbour may be a round ahead."""
        self.tag = 1 - self.tag
        sends = [self.world.Issend(out, peer, self.tag) for peer, out, _ in self.rows]
        barrier, status = None, self.mpi.Status()
        while barrier is None or not barrier.Test():
            if self.world.Iprobe(tag=self.tag, status=status):
                self.world.Recv(self.into[self.peers.index(status.source)], status.source, self.tag)
            if barrier is None and self.mpi.Request.Testall(sends):
                barrier = self.world.Ibarrier()

    def neighbour_exchange(self) -> None:
        self.graph.Neighbor_alltoall(self.out, self.into)

    def short_lived_graph(self) -> None:
        graph = self.world.Create_dist_graph_adjacent(self.peers, self.peers)
        graph.Neighbor_alltoall(self.out, self.into)
        graph.Free()

    def overlapped_sum(self) -> None:
        self.world.Iallreduce(self.mpi.IN_PLACE, self.into).Wait()

    def polled_sum(self) -> None:
        request = self.world.Iallreduce(self.mpi.IN_PLACE, self.into)
        while not request.Test():
            pass

    def _sum_and_free(self, comm: Any) -> None:
        comm.Allreduce(self.mpi.IN_PLACE, self.into)
        comm.Free()

    def short_lived_copy(self) -> None:
        self._sum_and_free(self.world.Dup())

    def short_lived_half(self) -> None:
        self._sum_and_free(self.world.Split(self.rank % 2))


class OnCollrt(Ring):
    def _post(self) -> list[Any]:
        collrt = self.library.collrt
        receives = [collrt.irecv(into, peer) for peer, _, into in self.rows]
        return receives + [collrt.isend(out, peer) for peer, out, _ in self.rows]

    def _poll(self, works: list[Any]) -> None:
        for work in works:
            while not work.is_completed():
                pass
            work.wait()

    def halo(self) -> None:
        for work in self._post():
            work.wait()

    def polled_halo(self) -> None:
        self._poll(self._post())

    def overlapped_sum(self) -> None:
        self.library.collrt.all_reduce(self.into, async_op=True).wait()

    def polled_sum(self) -> None:
        self._poll([self.library.collrt.all_reduce(self.into, async_op=True)])

    def _sum_and_free(self, group: Any) -> None:
        self.library.collrt.all_reduce(self.into, "sum", group)
        group.close()

    def short_lived_copy(self) -> None:
        self._sum_and_free(self.library.collrt.new_group(self.ranks))

    def short_lived_half(self) -> None:
        self._sum_and_free(self.library.collrt.split_group(self.rank % 2))


def programs(
    library: str, ranks: int, sizes: list[int], names: Iterable[str] = EXCHANGES + SUMS
) -> Iterator[Program]:
    adapter = join("collrt" if library == "collrt" else "mpi")
    rings = [(OnCollrt if library == "collrt" else OnMpi)(adapter, size) for size in sizes]
    for name in names:
        yield from (ring.program(name, size) for ring, size in zip(rings, sizes, strict=True))

"""How the ranks of one host meet.

They open one small named segment. The first makes the arena, an anonymous file that /dev/shm does not bound,
and leaves its address and the job's settings there. The last removes the name, so a running job has none
and a later job of that name starts afresh. If some rank cannot open the arena through /proc, the segment
itself serves as the arena.
"""

from __future__ import annotations

import contextlib
import errno
import os
import stat
import struct
import time
from collections.abc import Iterator
from dataclasses import dataclass

import posix_ipc

from ... import _native
from ..._diagnostics.board import Board, describe_exit
from ..._diagnostics.errors import CollectiveError, CollectiveTimeoutError, MismatchError, PeerLostError
from ..._diagnostics.wording import name_ranks
from ..._platform import cpus, files, locks, names
from ..._platform.settings import Settings, last_level_cache_bytes

ARENA_LABEL = "collrt-job"
_MAGIC = b"collrt layout %d\n" % _native.LAYOUT_VERSION
# Past the directory of groups and before the job's header, in case the segment becomes the arena.
_COMPLETE_AT = 1 << 20
_TERMS_AT = _COMPLETE_AT + 8
_TERMS = struct.Struct("=32s96sIQQ???d1024s")
_JOINED_AT = _TERMS_AT + _TERMS.size
# A rank's byte there. One that gives up says why, so that the others name the first cause and not that rank.
_JOINED, _LOST_A_PEER, _TIMED_OUT = 1, 2, 3
_LIVENESS_INTERVAL = 0.1


@dataclass
class Terms:
    """What all ranks must agree on. The first rank's settings count, and each rank adds its own limits."""

    arena: str
    size: int
    ring_bytes: int
    cache_bytes: int
    single_copy: bool = True
    quick_copy: bool = True
    arena_reachable: bool = True
    quota: float = float("inf")
    cpu_mask: int = 0

    @property
    def cpus(self) -> int:
        return max(1, int(min(self.cpu_mask.bit_count(), self.quota)))

    def write(self, fd: int) -> None:
        _, *numbers, cpu_mask = vars(self).values()
        os.pwrite(
            fd,
            _TERMS.pack(_MAGIC, self.arena.encode(), *numbers, cpu_mask.to_bytes(1024, "little")),
            _TERMS_AT,
        )

    @classmethod
    def read(cls, fd: int) -> Terms:
        data = os.pread(fd, _TERMS.size, _TERMS_AT)
        if not data.startswith(_MAGIC):
            raise CollectiveError("the job's other ranks run a version of collrt with another memory layout")
        _, arena, *numbers, cpu_mask = _TERMS.unpack(data)
        terms = cls(arena.rstrip(b"\0").decode(), *numbers)
        terms.cpu_mask = int.from_bytes(cpu_mask, "little")
        return terms


def joined_ranks(segment: int, size: int) -> set[int]:
    return {rank for rank, flag in enumerate(os.pread(segment, size, _JOINED_AT)) if flag}


def _is_private(status: os.stat_result) -> bool:
    """A second name would make it some other file of this user's, which joining would overwrite."""
    mode = status.st_mode
    return stat.S_ISREG(mode) and status.st_uid == os.geteuid() and not mode & 0o077 and status.st_nlink <= 1


class Meeting:
    def __init__(self, job: str, rank: int, size: int, timeout: float, board: Board | None) -> None:
        self._job, self._rank, self._size, self._timeout, self._board = job, rank, size, timeout, board
        self._name = names.segment_name(job)
        self._path = f"{names.SHM_FOLDER}/{self._name}"
        self._deadline = time.monotonic() + timeout

    def attend(self, settings: Settings) -> tuple[int, Terms]:
        """Wait for all ranks. Returns an open of the arena that holds this rank's lock, and the terms."""
        with contextlib.ExitStack() as on_failure, contextlib.ExitStack() as always:
            on_failure.callback(names.sweep)
            segment = self.open_segment()
            always.callback(files.close, segment)
            with self._explaining_full_folder():
                arena = self._sign_in(segment, settings, always)
            locks.unlock(segment, locks.TABLE)
            self._await_others(segment)
            terms = Terms.read(segment)
            fd = os.dup(arena if terms.arena_reachable and arena is not None else segment)
            on_failure.pop_all()
            return files.keep_from_children(fd), terms

    @contextlib.contextmanager
    def _explaining_full_folder(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
            kib = 2 * os.sysconf("SC_PAGE_SIZE") >> 10
            raise MemoryError(f"{names.SHM_FOLDER} is full, and ranks need {kib} KiB there to meet") from None

    def open_segment(self) -> int:
        """Returns the segment with its table locked. Close it with `files.close`."""
        while True:
            refusal = f"{self._path} is not this user's alone; remove it or join under another name"
            with contextlib.suppress(FileNotFoundError):
                if not _is_private(os.lstat(self._path)):
                    raise PermissionError(refusal)
            try:
                fd: int = posix_ipc.SharedMemory(f"/{self._name}", posix_ipc.O_CREAT, mode=0o600).fd
            except posix_ipc.PermissionsError:
                if not os.path.lexists(self._path):
                    refusal = f"ranks meet in {names.SHM_FOLDER}, where this user may not make a file"
                raise PermissionError(refusal) from None
            except posix_ipc.ExistentialError:
                if not os.path.isdir(names.SHM_FOLDER):
                    raise FileNotFoundError(
                        f"ranks meet in {names.SHM_FOLDER}, which does not exist"
                    ) from None
                continue  # it was removed between the library's two attempts
            except OSError as error:
                if error.errno not in (errno.EROFS, errno.ENOSPC):
                    raise
                problem = f"ranks meet in {names.SHM_FOLDER}, which takes no new file: {error.strerror}"
                raise OSError(error.errno, problem) from None
            with contextlib.ExitStack() as unless_kept:
                unless_kept.callback(files.close, files.keep_from_children(fd))
                if not _is_private(os.fstat(fd)):
                    raise PermissionError(refusal)
                if not locks.lock_table(fd, self._deadline):
                    raise CollectiveTimeoutError("init timed out: a rank stopped while it was joining")
                if os.fstat(fd).st_nlink:
                    unless_kept.pop_all()
                    return fd

    def _sign_in(self, segment: int, settings: Settings, always: contextlib.ExitStack) -> int | None:
        arena: int | None
        if locks.any_rank_lives(segment):
            terms = Terms.read(segment)
            arena = files.open_address(terms.arena)
        else:
            os.ftruncate(segment, 0)  # whatever a dead job left
            arena = files.create(ARENA_LABEL)
            terms = Terms(files.address_of(arena), self._size, settings.ring_bytes, last_level_cache_bytes())
        if arena is not None:
            always.callback(files.close, files.keep_from_children(arena))
        if terms.size != self._size:
            raise MismatchError(
                f"rank {self._rank} joins {self._job!r} with a world size of {self._size}, but the "
                f"ranks that are there have {terms.size}"
            )
        if not locks.claim_rank(segment, self._rank):
            raise ValueError(f"another process has joined {self._job!r} as rank {self._rank}")
        terms.arena_reachable &= arena is not None and locks.claim_rank(arena, self._rank)
        terms.single_copy &= settings.single_copy
        terms.quick_copy &= _native.kernel_copy_is_quick()
        terms.quota = min(terms.quota, cpus.quota())
        terms.cpu_mask |= sum(1 << cpu for cpu in os.sched_getaffinity(0))
        terms.write(segment)
        self._show(segment, _JOINED)
        if len(joined_ranks(segment, self._size)) == self._size:
            posix_ipc.unlink_shared_memory(f"/{self._name}")
            os.pwrite(segment, b"\x01", _COMPLETE_AT)
        return arena

    def _show(self, segment: int, state: int) -> None:
        os.pwrite(segment, bytes([state]), _JOINED_AT + self._rank)

    def _await_others(self, segment: int) -> None:
        def complete() -> bool:
            return os.pread(segment, 1, _COMPLETE_AT) == b"\x01"

        start = check_at = time.monotonic()
        while not complete():
            now = time.monotonic()
            if now >= check_at:
                check_at = now + _LIVENESS_INTERVAL
                error = self._find_loss(segment) or self._find_timeout(segment, now)
                if error and not complete():  # once it is, ranks may go
                    self._show(segment, _LOST_A_PEER if isinstance(error, PeerLostError) else _TIMED_OUT)
                    raise error
            time.sleep(min(0.0002 + (now - start) / 50, 0.02))

    def _find_loss(self, segment: int) -> CollectiveError | None:
        board, joined = self._board, joined_ranks(segment, self._size)
        gone = [rank for rank in joined - {self._rank} if not locks.rank_lives(segment, rank)]
        gone += [rank for rank in range(self._size) if board and board.returncode(rank) is not None]
        if not gone:
            return None
        states = os.pread(segment, self._size, _JOINED_AT).ljust(self._size, b"\0")
        rank = min(gone, key=lambda rank: (max(states[rank], _JOINED), rank))
        if states[rank] == _TIMED_OUT and (error := self._timeout_error(segment, f"on rank {rank}")):
            return error
        returncode = board.blame(self._rank, rank, died=True) if board else None
        how = "died or gave up" if returncode is None else describe_exit(returncode)
        return PeerLostError(f"init needs rank {rank}, which {how}")

    def _find_timeout(self, segment: int, now: float) -> CollectiveError | None:
        return None if now < self._deadline else self._timeout_error(segment, f"after {self._timeout:g} s")

    def _timeout_error(self, segment: int, circumstance: str) -> CollectiveError | None:
        if absent := set(range(self._size)) - joined_ranks(segment, self._size):
            return CollectiveTimeoutError(f"init timed out {circumstance} waiting for {name_ranks(absent)}")
        return None

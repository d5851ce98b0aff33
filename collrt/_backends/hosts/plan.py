"""A call whose arguments the extension has checked, as flat bytes."""

from ... import _native
from .link import Bytes

Span = tuple[Bytes, int]  # bytes and their form


class Plan:
    """native/coll/op.h says which side has a stream of `width` spans for each member."""

    def __init__(self, work: _native.Work) -> None:
        self.work = work
        fields = _native.read_plan(work)
        self.kind, self.reduction, self.root, _, _, self.text = fields[:6]
        self.width, self.send, self.recv, self.types = fields[6:]

    def stream(self, spans: list[Span], member: int = 0) -> list[Bytes]:
        return [data for data, _ in spans[member * self.width : (member + 1) * self.width]]

"""What `breakpoint()` does in a rank without stdin, where a debugger would quit and fail the job."""

import os
import sys

_told = False


def skip(*_args: object, **_kwargs: object) -> None:
    global _told
    if not _told:
        _told = True
        rank = os.environ.get("RANK")
        print(f"collrt-launch: rank {rank} skips breakpoint(); --stdin {rank} stops there", file=sys.stderr)

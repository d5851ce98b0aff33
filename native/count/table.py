"""Print the counting model's figures as the table in docs/performance.md: table.py PATH_OF_COUNT"""

import json
import subprocess
import sys

KIB, MIB = 1 << 10, 1 << 20
COLUMNS = {
    "transfers": "Line transfers",
    "between_domains": "Between domains",
    "between_sockets": "Between sockets",
    "chain": "Longest chain",
    "rounds": "Rounds",
    "wake_ups": "Wake-ups",
}
# The call, its bytes, and the flat algorithm to compare with.
CASES = [
    ("barrier", 0, "oneshot"),
    ("all_reduce", 64, "oneshot"),
    ("all_reduce", MIB, "twoshot"),
    ("all_reduce", 2 * MIB, None),
    ("reduce_scatter", 4 * KIB, "twoshot"),
    ("broadcast", MIB, "twoshot"),
    ("gather", MIB, "twoshot"),
    ("hot_piece", MIB, "twoshot"),
]


def count(program, ranks, topology, algorithm, call, nbytes):
    command = [program, str(ranks), topology, algorithm, call, str(nbytes)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def main(program, ranks=256, topology="2x8"):
    print("| Call | Bytes | Algorithm |", " | ".join(COLUMNS.values()), "| KiB per rank |")
    print("|---" * (len(COLUMNS) + 4) + "|")
    for call, nbytes, flat in CASES:
        for algorithm in filter(None, ["auto", flat]):
            counts = count(program, ranks, topology, algorithm, call, nbytes)
            numbers = [*(counts[name] for name in COLUMNS), round(counts["reserved_bytes"] / ranks / KIB)]
            cells = [f"`{call}`", f"{nbytes:,}", "default" if algorithm == "auto" else "flat"]
            print("|", " | ".join([*cells, *(f"{number:,}" for number in numbers)]), "|", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])

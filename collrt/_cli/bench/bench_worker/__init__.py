"""The program that each rank of a benchmark runs.

It also runs in a peer's environment, as the top-level package `bench_worker`. So it imports
its own modules relatively, and needs only NumPy and the library that it measures.
"""

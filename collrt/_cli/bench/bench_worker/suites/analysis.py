"""An analyst's session: load a table, standardise it, then PCA, a regression and a group-by."""

import contextlib
import importlib
import tempfile
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from ..adapters import Adapter
from . import Program

COLUMNS, GROUPS = 16, 100


def analyse(table: Any) -> list[Any]:
    """For an ndarray, or for the handle of a pool."""
    keys, target, features = table[:, 0].astype(int), table[:, 1], table[:, 2:]
    standard = (features - features.mean(axis=0)) / features.std(axis=0)
    scores, strengths, _ = np.linalg.svd(standard, full_matrices=False)
    weights = np.linalg.lstsq(standard, target, rcond=None)[0]
    means = np.bincount(keys, target - standard @ weights) / np.bincount(keys)
    return [np.asarray(each) for each in (abs(scores[:, 0]).max(), strengths, weights, means)]


def on_dask(path: str, threads: int) -> list[Any]:
    """One chunk for each thread. All results are computed together, so that they share their steps."""
    dask, da = importlib.import_module("dask"), importlib.import_module("dask.array")
    mapped = np.load(path, mmap_mode="r")
    table = da.from_array(mapped, (-(-len(mapped) // threads), COLUMNS), name=False)
    keys, target, features = table[:, 0].astype(int), table[:, 1], table[:, 2:]
    standard = (features - features.mean(axis=0)) / features.std(axis=0)
    scores, strengths, _ = da.linalg.svd(standard)
    weights = da.linalg.lstsq(standard, target)[0]
    totals = da.bincount(keys, target - standard @ weights, minlength=GROUPS)
    results = abs(scores[:, 0]).max(), strengths, weights, totals / da.bincount(keys, minlength=GROUPS)
    return list(dask.compute(*results, scheduler="threads", num_workers=threads))


def programs(library: str, ranks: int, sizes: list[int]) -> Iterator[Program]:
    with contextlib.ExitStack() as stack:
        path = f"{stack.enter_context(tempfile.TemporaryDirectory())}/table.npy"
        load: Any = np.load
        if library == "pool":
            load = stack.enter_context(importlib.import_module("collrt").Pool(ranks)).load
        call: Any = partial(on_dask, path, ranks) if library == "dask" else lambda: analyse(load(path))
        for size in sizes:
            rows = max(size // (8 * COLUMNS), GROUPS, COLUMNS * ranks)
            table = np.random.default_rng(0).random((rows, COLUMNS))
            table[:, 0] = np.arange(rows) % GROUPS
            np.save(path, table)
            correct = all(map(np.allclose, call(), analyse(table)))
            yield Program("analysis", size, call, correct, Adapter())

"""An analyst's session on all cores: load a table, standardise it, then PCA, a regression and a group-by.

python examples/analysis.py -n 4

The steps are plain NumPy. They run on the ranks of a pool when `table` is a handle.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import collrt

STORES = 12


def write_sales(path, rows):
    """Each row has a store's number, the sales, and eight features that depend on each other."""
    rng = np.random.default_rng(0)
    features = rng.normal(size=(rows, 8)) @ rng.normal(size=(8, 8)) + 10 * np.arange(8)
    store = rng.integers(STORES, size=rows)
    sales = features @ np.linspace(-1, 1, 8) + store + rng.normal(size=rows)
    np.save(path, np.column_stack([store, sales, features]))


def medians(keys, values):
    return np.array([np.median(values[keys == key]) for key in np.unique(keys)])


def analyse(table):
    store, sales, features = table[:, 0].astype(int), table[:, 1], table[:, 2:]
    standard = (features - features.mean(axis=0)) / features.std(axis=0)

    _, strengths, directions = np.linalg.svd(standard, full_matrices=False)
    scores = standard @ directions[:2].T

    weights = np.linalg.lstsq(standard, sales - sales.mean(), rcond=None)[0]
    surplus = sales - sales.mean() - standard @ weights

    if isinstance(table, np.ndarray):
        typical = medians(store, surplus)
    else:  # all rows of a store come to one rank, where any function can take them
        values, keys = surplus.partition_by(store, return_keys=True)
        typical = keys.map_shards(medians, values)
    return {
        "explained variance": strengths**2 / (strengths**2).sum(),
        "reach of the first two components": abs(scores).max(axis=0),
        "weights": weights,
        "mean surplus of each store": np.bincount(store, surplus) / np.bincount(store),
        "median surplus of each store": typical,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-n", "--ranks", type=int, default=2)
    parser.add_argument("--rows", type=int, default=1_000_000)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder, collrt.Pool(args.ranks) as pool:
        write_sales(path := Path(folder, "sales.npy"), args.rows)
        expected = analyse(np.load(path))
        for name, result in analyse(pool.load(path)).items():
            print(f"{name}: {np.asarray(result).round(2)}")
            np.testing.assert_allclose(np.asarray(result), expected[name], atol=1e-9)
    print(f"The result on {args.ranks} ranks matches that of a single process.")

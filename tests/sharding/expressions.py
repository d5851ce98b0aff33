"""Code that must do the same on NumPy arrays and on sharded ones.

`a` and `b` have one shape, and `x` is `b` as a plain array. `v` and `w` are vectors of one length. `k` and
`j` are axes of `a`, `axes` is any axis argument, `n` a small integer, and `key()` a random index for `a`.
"""

ELEMENTWISE = """
a * 3 - b
x < a
divmod(a, abs(b) + 1)
a + b[..., :1]
np.add(a, 1, dtype=complex)
np.multiply.outer(v, a)
np.where(a > b, a, 0)
np.where(x > 3, 1.5, b)
np.where(a > 2)
np.select([a > 5, b > 5], [a, b], -1)
a.clip(2, 7), np.choose(a > 3, [a, x])
np.clip(a, None, b)
np.round(a / 7, 2), a.round(), np.around(a, -1)
np.isclose(a, b, atol=2), np.allclose(a, a + 1e-12), np.allclose(a, x)
np.array_equal(a, a.copy()), np.array_equal(a, x), np.array_equal(x, b, equal_nan=True), np.array_equal(a, v)
np.array_equiv(a, a[None]), np.array_equiv(a, v)
np.nan_to_num(a / b, posinf=9), np.isposinf(a / b), np.isneginf(a / b)
np.nan_to_num(a, copy=False)
np.angle(a), np.sinc(a), np.isreal(a), np.iscomplex(a), a.conj()
np.fix(a / 3), np.i0(a / 9)
np.real(a), np.imag(a), (a * 1j).imag
np.isin(a, [1, 2, 7]), np.isin(a, v), np.searchsorted(np.sort(v), a), np.polyval([1, 2, 3], a)
np.digitize(a, [0, 3, 5]), np.interp(a, [0, 9], [1, 2]), np.searchsorted([1, 4], a, side="right")
np.copy(a), a.astype("c16"), copy.copy(a), copy.deepcopy(a), a.view()
np.zeros_like(a), np.ones_like(a, "i2"), np.full_like(a, 2.5), np.full_like(a, x), np.empty_like(a).shape
np.zeros_like(a, shape=(n, 5))
np.tril(a, n - 2), np.triu(a, n - 2)
np.result_type(a, "f4"), np.can_cast(a, "f4"), np.iscomplexobj(a), np.isrealobj(a), np.common_type(a)
np.shape(a), np.ndim(a), np.size(a), np.size(a, k), a.nbytes, 3 in a
a.item(n), bool(a.ravel()[:1]), complex(a.ravel()[0, ...])
"""
INDEXING = """
a[key()]
a[key()]
a[key()]
a[key()]
a[key()]
a[a > 3]
a[x > 3], v[v > w]
a[(a > 3).any(-1)]
a[..., (x > 3).any(tuple(range(x.ndim - 1)))]
a[np.nonzero(b > 3)]
v[np.argsort(w)], a[np.argsort(b, 0)]
a[b.argmax(0), ..., None]
list(a)
a.take([0, -1, 0], k), np.take(a, n), np.take(a, np.argsort(v) * 5, mode="wrap"), a.take([99], mode="clip")
np.take_along_axis(a, np.argsort(b, k), k), np.take_along_axis(x, a.argmax(k, keepdims=True), k)
a.compress([True, False, True], k), np.extract(b > 3, a)
np.nonzero(a > 3), np.flatnonzero(a), np.argwhere(a > 3)
np.unravel_index(np.argsort(a, None), a.shape)
np.diagonal(a, n - 2, k, j), np.diag(v, n - 2)
np.diag(a, 1)
"""
ASSIGNING = """
a[key()] = 7
a[key()] = 7
i = key(); a[i] = b[i]
i = key(); a[i] = b[i]
i = key(); a[i] = np.arange(x[i].size).reshape(x[i].shape)
i = key(); a[i] = x[i][:1]
i = key(); a[i] += b[i]
a[a > 3] = 0
a[x > 3] = b[x > 3] * 2
a[b > 3] *= 2
a[1:] = a[:-1]
a[1:] += a[:-1]
a[..., :-1] -= a[..., 1:] * b[..., 1:]
a[::-1] = a
a[1:-1] = a[2:] + a[:-2] - b[1:-1]
np.add(a[2:], a[:-2], out=a[1:-1], where=b[2:] > 3)
np.add(b[2:], a[:1].copy(), out=a[:-2])
c = a.T; c *= 2
c = a[1:]; a += 1; c[::2] = 0; b = c
c = a[-1, ...]; c += 1
c = np.flip(a, k); c[:1] = 0
c = a[None].swapaxes(0, -1); c += 1
c = np.split(a, [1], k)[1]; c.fill(4)
c = v.reshape(1, -1, 1); c += 1
c = a.copy(); c += 1
c = a.flatten(); c += 1
a = a * 1j; a.imag = 2; a.real += 1
np.copyto(a, b, where=x > 3)
np.add.at(v, np.argsort(w) // 3, w)
np.maximum.at(a, key(), 4)
i = key(); np.subtract.at(a, i, b[i])
np.negative.at(v, [0, 0, 0, -1])
np.put_along_axis(a, b.argmax(k, keepdims=True), -1, k)
np.cumsum(b, k, a.dtype, out=a)
a.sort(k)
np.putmask(a, b > 3, b); np.put(v, [0, -1], 8); np.put(b, np.argsort(a, None), a)
np.fill_diagonal(a, 9)
"""
REDUCING = """
a.sum(axes), a.sum(axes, keepdims=True), np.sum(a, axes, complex), a.prod(axes)
a.sum(axes, where=b > 3, initial=5), a.max(axes, where=x > 3, initial=2)
a.min(axes), np.amax(a, axes, keepdims=True), np.ptp(a, axes), np.max(a), np.amin(a), np.min(a, k), np.prod(v)
(a > 2).all(axes), np.any(a, axes), np.all(a), np.count_nonzero(a, axes)
np.count_nonzero(a, k, keepdims=True)
a.mean(axes), np.mean(a, k, keepdims=True), a.mean(axes, where=b > 3)
a.var(axes), np.std(a, axes, keepdims=True), np.var(a, axes, ddof=1), a.std(axes, where=b > 3)
a.argmin(), a.argmax(k), np.argmin(a, k, keepdims=True), np.argmax(a, keepdims=True)
np.nansum(a, axes), np.nanprod(a, axes), np.nanmean(a, axes), np.nanvar(a, axes, ddof=1), np.nanstd(a, axes)
np.nanmin(a, axes), np.nanmax(a, axes)
np.nanargmin(a, k), np.nanargmax(a)
np.add.reduce(a), np.logical_xor.reduce(a > 3, axes), np.logaddexp.reduce(a.real, k)
np.bitwise_or.reduce(a, axes)
a.sum(k, None, None, True), a.max(k, None, True), np.std(a, k, None, None, 1)
f"{v.sum(0):.1f}", round(v.real.sum(0), 1), range((v > 1).sum(0))
np.histogramdd(np.stack([v, w, -v], 1).real, 3, density=True), np.histogram2d(v.real, w.real, [0, 4, 9])
a.cumsum(), np.cumsum(a, k), np.cumprod(a / 4, k), np.nancumsum(a, k), np.nancumprod(a / 4)
np.maximum.accumulate(a, k), np.logical_or.accumulate(a > 7, k)
np.diff(a, n, k), np.diff(a > 3), np.diff(a, axis=k, prepend=0, append=b), np.ediff1d(a)
np.gradient(a, 0.5), np.gradient(a, axis=k)
np.average(a, axes), np.average(a, axes, abs(b) + 1, True), np.average(a, k, np.arange(a.shape[k]) + 1)
np.linalg.norm(a), np.linalg.norm(a, [None, 1, 3, np.inf, 0][n], k), np.linalg.norm(v, -np.inf)
np.linalg.norm(a, ["fro", 1, -1, np.inf, -np.inf][n], (k, j), True)
np.cov(a, rowvar=n % 2), np.corrcoef(v, w)
np.histogram(a.real, n + 1), np.histogram(a.real, [0, 2, 7], weights=b), np.histogram_bin_edges(a.real)
np.histogram(a.real, 4, (0, 8), True), np.histogram2d(v.real, w.real, (2, 3))
np.bincount(abs(v)), np.bincount(abs(v), w, 12)
"""
SHAPING = """
a.reshape(-1), a.ravel("F"), np.ravel(a)
a.reshape(factors(a.size))
np.reshape(a, factors(a.size), order="F")
a.reshape(factors(a.size)).reshape(factors(a.size))
np.transpose(a), np.swapaxes(a, k, j), np.moveaxis(a, k, j)
np.expand_dims(a, (0, -1)), np.squeeze(a), a[:1].squeeze(0)
np.atleast_1d(a), np.atleast_2d(a, v), np.atleast_3d(a)
np.flip(a, axes), np.flipud(a)
np.fliplr(a), np.rot90(a, n, (k, j))
np.array_split(a, n + 1, k), np.split(a, [1, 3], k), np.hsplit(a, [2])
np.split(a, 2, k)
np.vsplit(a[None, None], [1]), np.dsplit(a[None, None], [n])
np.broadcast_to(a, (2, *a.shape)), np.broadcast_arrays(a[..., None], v)
np.concatenate([a, b, x], k), np.concatenate([v, a], None), np.append(v, 3)
np.stack([a, b], k), np.vstack([a, x]), np.hstack([a, b]), np.dstack([a, b]), np.column_stack([v, w])
np.delete(a, [0, -1], k), np.delete(a, slice(1, None, 2))
np.roll(a, n - 2, k), np.roll(a, 7), np.roll(a, (1, -3), (k, j))
np.pad(a, n), np.pad(a, (1, 2), constant_values=(3, 4))
np.pad(a, (n, 9), ["edge", "wrap", "reflect", "symmetric", "edge"][n])
np.pad(a, (2, 1), ["maximum", "minimum", "mean", "median", "wrap"][n])
a.repeat(n, k), np.repeat(v, np.argsort(w)), np.repeat(a, 2)
np.rollaxis(a, k, j), np.resize(a, (n, 7)), np.block([[a, b], [x, a]]), np.block([v, 1, w])
np.insert(a, n - 2, 9, k), np.insert(v, [1, 0, 1], [7, 8, 9]), np.insert(a, [0], b, k), np.insert(a, 1, v)
np.meshgrid(v, w), np.meshgrid(v, [1, 2], w, indexing="ij", sparse=True)
np.tile(a, n), np.tile(a, (2, 1, 3))
"""
MULTIPLYING = """
a @ b.swapaxes(-1, -2), x.swapaxes(-1, -2) @ a
np.matmul(v, w), np.dot(v, w), np.vdot(a, b), np.vdot(a.T[None], b), np.inner(a, b), a.dot(2)
np.dot(a, b.T[..., None]) if a.ndim == 1 else np.dot(a, b.swapaxes(-1, -2))
np.outer(a, v), np.kron(a, b), np.kron([1, 2], a)
np.tensordot(a, b, (k, k)), np.tensordot(a, b, a.ndim), np.tensordot(v, a, 0)
np.trace(a, n - 2, k, j)
np.einsum("...i,...i", a, b), np.einsum("i...,j->j...", a, v), np.einsum("i,i,i", v, w, v)
np.einsum("ij,kj->ik", a, x, optimize=True), np.einsum("ji", a), np.einsum("ij,ij->j", a, b[:1])
np.linalg.qr(np.nan_to_num(v)[:, None] + 3), np.linalg.cond(np.nan_to_num(v)[:, None] + 3)
np.linalg.svd(np.nan_to_num(np.stack([v, w], 1)), compute_uv=False)
np.linalg.lstsq(np.nan_to_num(v)[:, None] + 3, np.nan_to_num(w), None)[::3]
np.einsum("ii,i->i", np.outer(v, w), v), np.einsum("ii", np.outer(v, w))
"""
SORTING = """
np.sort(a, k), np.sort(a, None), np.sort(v, kind="stable")
a.argsort(k, kind="stable"), np.argsort(a, None, kind="stable")
np.lexsort((a, b % 2), k), np.union1d(a, v)
np.unique(np.nan_to_num(a) > 7, True, True, True, k)
np.partition(v, n)[n], v[np.argpartition(v, n)][n]
np.unique(a), np.unique(a, True, True, True), np.unique(v, return_counts=True, equal_nan=False)
np.searchsorted(np.sort(v), [3, 0, 99]), np.sort(v).searchsorted(4, "right")
np.median(a.real, axes), np.nanmedian(a.real, k, keepdims=True)
np.quantile(a.real, [0, 0.3, 0.5, 1], axes), np.percentile(a.real, 40, axes, keepdims=True)
np.nanquantile(a.real, 0.3, k), np.nanpercentile(v.real, [[10, 75]])
[np.quantile(v.real, [0.01, 0.37, 0.5, 1], method=method) for method in METHODS[n::5]]
np.fft.fft(a, axis=k), np.fft.ifft(a, n + 9, k, "ortho")
np.fft.rfft(a.real, axis=k, norm="forward"), np.fft.irfft(a, n + 5, k)
np.fft.hfft(a, axis=k), np.fft.ihfft(a.real, n + 3, k)
np.fft.fftn(a), np.fft.ifftn(a, (n + 1,), (k,))
np.fft.irfftn(np.fft.rfftn(a.real), a.shape, range(a.ndim))
np.fft.fft2(a), np.fft.ifft2(a), np.fft.rfft2(a.real), np.fft.irfft2(a)
np.fft.fftshift(a, axes), np.fft.ifftshift(a)
"""
NUMPY_2 = """
a.mT, np.astype(a, "c8"), np.matrix_transpose(a), np.linalg.matrix_transpose(a), np.unstack(a, axis=k)
np.vecdot(a, b), np.linalg.vecdot(a, b), np.linalg.matmul(v, w), np.linalg.outer(v, w)
np.linalg.tensordot(a, b, axes=a.ndim), np.linalg.svdvals(np.nan_to_num(v)[:, None])
np.sort(np.unique_values(a)), np.unique_counts(a), np.unique_inverse(np.nan_to_num(a))
np.unique_all(a)
np.cumulative_sum(a, axis=k, include_initial=True), np.cumulative_prod(v / 4)
np.linalg.vector_norm(a, axis=axes, ord=n + 1, keepdims=n % 2), np.vecdot(a, b, axis=k)
np.linalg.matrix_norm(a), np.linalg.trace(a), np.linalg.diagonal(a)
np.trapezoid(a, b, axis=k), np.trapezoid(v, dx=2), np.var(a, k, mean=b.mean(k, keepdims=True))
"""
# Each takes any array with an axis to another, for chains.
STEPS = """
a[1:]
a[::-1]
a[..., ::2]
a[None]
a[len(a) // 2] if a.ndim > 1 else a
a.T
a.reshape(factors(a.size))
a + a[:1]
a - np.flip(a)
np.where(a > 3, a, -a)
a[a > 1]
a[[0, -1, 0]]
a.cumsum(k)
a.sum(k, keepdims=True)
np.sort(a, k)
np.roll(a, n, k)
np.concatenate([a, a[:2]])
np.pad(a, 1)
np.diff(a, axis=k)
np.tensordot(a, a[..., None], (range(1, a.ndim), range(1, a.ndim)))[..., 0] % 11 if a.ndim > 1 else a
"""
METHODS = """linear lower higher nearest midpoint inverted_cdf averaged_inverted_cdf closest_observation
interpolated_inverted_cdf hazen weibull median_unbiased normal_unbiased""".split()  # noqa: SIM905

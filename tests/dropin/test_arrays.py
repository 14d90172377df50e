"""`gemmeter.matmul` on the arrays of other libraries."""

import numpy as np
import pytest
import torch

import gemmeter
from gemmeter.kernels.gpu.arch import gpu_at
from gemmeter.kernels.gpu.launch import LaunchPlan


def test_numpy_arrays_get_numpys_product():
    a, b, out = np.arange(6.0).reshape(2, 3), np.arange(3) * 1j, np.zeros(2, complex)
    assert gemmeter.matmul(a, b).tolist() == [5j, 14j]
    assert gemmeter.matmul(a, b, out=out) is out
    assert out.tolist() == [5j, 14j]
    with pytest.raises(TypeError):
        gemmeter.matmul(a, torch.ones(3))


@pytest.fixture
def launches(monkeypatch):
    if not gpu_at(0).profile:
        pytest.skip("this GPU has no profile")
    seen, run = [], LaunchPlan.__call__
    monkeypatch.setattr(LaunchPlan, "__call__", lambda *args: seen.append(run(*args)))
    return seen


@pytest.mark.gpu
@pytest.mark.parametrize("own_stream", [False, True])
def test_cupy_arrays_keep_the_order_of_their_stream(launches, own_stream):
    cupy = pytest.importorskip("cupy")
    given = np.random.default_rng(0).standard_normal((2048, 2048), np.float32)
    with cupy.cuda.Stream(non_blocking=True) if own_stream else cupy.cuda.Stream.null:
        source = cupy.asarray(given)
        a, b = source.copy(), cupy.zeros_like(source)
        gemmeter.matmul(a, b)
        for _ in range(20):  # The operand arrives behind other work.
            a @ a
        b[...] = source
        c = gemmeter.matmul(a, b)
        assert isinstance(c, cupy.ndarray)
        np.testing.assert_allclose(c.get(), given @ given, atol=1e-3)
        np.testing.assert_allclose(gemmeter.matmul(a[::-1], b).get(), c.get()[::-1], atol=1e-3)
    assert len(launches) == 2


@pytest.mark.gpu
def test_cupys_complex_product_with_its_transpose_is_exactly_symmetric(launches):
    cupy = pytest.importorskip("cupy")
    a = cupy.random.default_rng(0).standard_normal((4096, 2048)).view(cupy.complex128)
    c, exact = gemmeter.matmul(a, a.T), a @ a.T
    assert (type(c), c.dtype, len(launches)) == (cupy.ndarray, cupy.complex128, 1)
    assert (c == c.T).all()
    assert cupy.linalg.norm(c - exact) < 1e-14 * cupy.linalg.norm(exact)


@pytest.mark.gpu
def test_jax_arrays_come_back_as_jax_arrays(launches, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no GPU")
    given = np.random.default_rng(0).standard_normal((2048, 2048), np.float32)
    a = jax.numpy.asarray(given)
    for multiply in (gemmeter.matmul, jax.jit(gemmeter.matmul)):
        c = multiply(a, -a)
        assert isinstance(c, jax.Array)
        np.testing.assert_allclose(-c, given @ given, atol=1e-3)
    assert len(launches) == 1

    @jax.jit
    def delayed(x):  # The operand arrives behind other work.
        busy = jax.lax.fori_loop(0, 200, lambda _, y: jax.numpy.tanh(y @ y), x)
        return jax.numpy.where(busy[0, 0] < 2, 2 * x, 0)

    late = delayed(a)
    np.testing.assert_allclose(gemmeter.matmul(a, late) / 2, given @ given, atol=1e-3)
    assert len(launches) == 2

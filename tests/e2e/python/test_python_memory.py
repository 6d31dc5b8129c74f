"""What a module keeps between calls, and how calls share a memory limit."""

from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.e2e.support.python_package import run_script, weir

MIB = 1 << 20


def test_sixteen_functions_keep_the_idle_memory_of_about_one():
    # The results alone come to 188 MiB, and so do the tables.
    script = """
        import resource, jax, jax.numpy as jnp, numpy as np, weir

        def function(x):
            table = jnp.cumsum(x[:, None] + jnp.arange(2048), 0)
            return table[::-1] - table

        def resident_mib():
            with open("/proc/self/statm") as file:
                return int(file.read().split()[1]) * resource.getpagesize() >> 20

        inputs = {f"n{n}": np.ones(n, np.int32) for n in range(1024, 2048, 64)}
        exports = {name: jax.export.export(jax.jit(function))(x) for name, x in inputs.items()}
        model = weir.compile(exports, device="cpu:threads=1")
        before = resident_mib()
        for name in [*inputs, *reversed(inputs)]:
            first_row = model[name](inputs[name]).numpy()[0].copy()
            assert (first_row == (len(inputs[name]) - 1) * np.arange(1, 2049)).all()
        print(resident_mib() - before)
    """
    assert int(run_script(script)) < 100


@pytest.mark.parametrize("limit", ["2M", "3M", "5M"])
def test_uploads_take_turns_with_calls_under_a_memory_limit(rng, limit):
    def function(x):
        return lax.fori_loop(0, 10, lambda _, y: jnp.sin(y), x)

    x = rng.normal(MIB // 4)
    model = weir.compile(function, x, device=f"cpu:threads=1:memory={limit}")
    for _ in range(12):
        model(x)
    np.testing.assert_allclose(model(x).numpy(), jax.jit(function)(x), rtol=1e-5, atol=1e-6)


def test_modules_on_one_gpu_give_up_idle_memory_to_each_other(cuda_double):
    cuda_double(megabytes=3)  # One call needs 2 MiB.
    script = """
        import numpy as np, weir

        x = np.arange(2**18, dtype=np.int32)
        first = weir.compile(lambda x: x + 1, x, device="cuda")
        for model in (first, first.to("cuda"), first):
            assert (model(x).numpy() == x + 1).all()
    """
    run_script(script)


def test_threads_take_turns_under_a_memory_limit():
    def function(x, y):
        return lax.fori_loop(0, 10, lambda _, c: c * 0.5 + y[::-1], x).max()

    x = np.ones(MIB, np.float32)
    model = weir.compile(function, x, x, device="cpu:memory=17M")
    with ThreadPoolExecutor(3) as pool:
        found = set(pool.map(lambda _: float(model(x, x)), range(24)))
    assert found == {float(function(x, x))}


def test_result_that_was_passed_through_keeps_its_call_going():
    x, trips = np.ones(2, np.float32), np.int32(50_000)
    loop = weir.compile(lambda x, n: lax.fori_loop(0, n, lambda _, c: c + 1, x), x, trips)
    same = weir.compile(jax.jit(lambda x: x, donate_argnums=0), x)
    np.testing.assert_array_equal(same(same(same(loop(x, trips)))), x + trips)


def test_large_module_is_mapped_and_outlives_its_file(tmp_path):
    table = np.arange(6 * MIB, dtype=np.int32)
    weir.compile(lambda i: jnp.asarray(table)[i], np.int32(0)).save(tmp_path / "m.weir")
    script = """
        import weir

        def anonymous_kib():
            with open("/proc/self/status") as file:
                return next(int(line.split()[1]) for line in file if line.startswith("RssAnon"))

        before = anonymous_kib()
        model = weir.load("m.weir")
        assert anonymous_kib() - before < 12 << 10
        open("m.weir", "wb").close()
        model.save("again.weir")
        print(model(77), weir.load("again.weir")(78))
    """
    assert run_script(script, tmp_path) == "77 78\n"

"""A loop whose count follows from a varying size runs in batches, with no read by the host."""

from dataclasses import replace
from functools import cache

import jax.numpy as jnp
from jax import lax

from tests.e2e.cases.case import Case
from tests.e2e.programs.test_loops import mix
from tests.e2e.support.symbolic import export_case
from tests.e2e.support.tools import assert_close


def count(x, start, test, step):
    return lax.while_loop(
        lambda c: test(c[0]), lambda c: (c[0] + step, mix(c[1], c[0])), (jnp.int32(start), x)
    )


@cache
def loops():
    def build(rng, n, m):
        def function(xs, ys):
            n, m, x = xs.shape[0], ys.shape[0], xs[0]

            def repeat(times, x):
                return lax.fori_loop(0, times, lambda i, x: mix(x, i), x)

            def step(h, row):
                return mix(h, row), h

            return (
                lax.scan(step, x, xs),
                lax.scan(step, x, xs, reverse=True),
                lax.fori_loop(m, n, lambda i, x: mix(x, i), x),  # It may not run at all.
                lax.fori_loop(0, m, lambda i, x: repeat(n, x + i), x),
                lax.fori_loop(0, m, lambda i, x: repeat(3, x + i), x),
                lax.fori_loop(0, 3, lambda i, x: repeat(m, x + i), x),
                count(x, 1, lambda i: i <= n, 3),
                count(x, n, lambda i: jnp.int32(m) < i, -2),
                count(x, 0, lambda i: i != m, 1),
            )

        return Case(function, (rng.integers(n, 8, high=100), rng.integers(m, high=2)))

    return export_case(build, {"n": (1, 2, 3, 37, 100), "m": (1, 5, 2, 3, 1)})


def test_loops_give_what_jax_gives_and_read_nothing(each_target):
    module = loops().check(replace(each_target, stress_seed=1))
    assert not module.plan()["totals"]["depends_on_data"]


def test_rows_past_the_count_keep_their_values(weir):
    def build(rng, n):
        def function(stack, x):
            def step(i, new):
                return new.at[i].set(stack[i].at[0].set(x[i]))

            return lax.fori_loop(0, x.shape[0], step, jnp.zeros_like(stack))

        return Case(function, (rng.normal(6, 4), rng.normal(n)), donate=(0,))

    export_case(build, {"n": (6, 1, 4)}).check(replace(weir, stress_seed=1))


def test_scan_takes_few_launches_and_no_read(weir, cuda_double):
    def build(rng, n):
        def function(xs):
            return lax.scan(lambda h, x: (mix(h, x), None), xs[0], xs)[0]

        return Case(function, (rng.integers(n, 8, high=100),))

    case = export_case(build, {"n": (1000, 1, 511)})
    module = weir.compile(case.text, *case.flags, "--target=cuda")
    assert module.plan()["totals"]["dispatches"] >= 1000
    # The one download is the result's.
    for function, allowed in (("cuGraphLaunch", 16), ("cuMemcpyDtoHAsync", 1)):
        cuda_double(fail=function, after=allowed)
        for call in case.calls:
            assert_close(module.run(*call.inputs, devices="cuda"), call.expected)

"""Long chains and long lists compile in linear time and memory.

Each program runs under caps that it stays well below, and that a blow-up exceeds many times over.
"""

import subprocess

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.e2e.cases.case import export
from tests.e2e.support.tools import TIMEOUT_SECONDS, Module, assert_close

CPU_SECONDS = 60
MEMORY_BYTES = 2 << 30


def compile_under_caps(weir, text, *flags):
    source, path = weir.scratch / "model.mlir", weir.scratch / "model.weir"
    source.write_text(text)
    caps = ["prlimit", f"--cpu={CPU_SECONDS}", f"--data={MEMORY_BYTES}", "--core=0"]
    words = [weir.bin / "weir-compile", source, "-o", path, "--target", weir.target, *flags]
    subprocess.run([*caps, *words], check=True, timeout=TIMEOUT_SECONDS)
    return Module(weir, path)


def check(weir, program, *inputs):
    """`program` takes NumPy or jax.numpy first. XLA is too slow on these to be the reference."""
    module = compile_under_caps(weir, export(lambda *xs: program(jnp, *xs), *inputs))
    assert_close(module.run(*inputs), program(np, *inputs))
    return module


# Chains of ops that move elements. Each link takes and gives 60 of them.

X = np.arange(60, dtype=np.int32) * 7 % 60
SHIFT = np.int32(13)


def window(xp, x, start, size):
    return x[start : start + size] if xp is np else lax.dynamic_slice_in_dim(x, start, size)


def pick(xp, x, indices):
    return x[indices] if xp is np else x.at[indices].get(mode="promise_in_bounds")


LINKS = {
    "riffle": lambda xp, x, _: x.reshape(2, 30).T.ravel(),
    "shuffle_and_add": lambda xp, x, _: (x.reshape(3, 20).T.ravel() + 1) % 60,
    "reverse_columns": lambda xp, x, _: x.reshape(4, 15)[:, ::-1].reshape(6, 10)[::-1].ravel(),
    "roll": lambda xp, x, _: xp.roll(x.reshape(5, 12), 5, 1).T.ravel(),
    "rotate": lambda xp, x, _: xp.concatenate([x, x])[7:67],
    "rotate_at_run_time": lambda xp, x, shift: window(xp, xp.concatenate([x, x]), shift, 60),
    "drop_and_append": lambda xp, x, shift: xp.concatenate([x[1:], shift[None]]),
    "pad_and_stride": lambda xp, x, _: xp.pad(x.reshape(6, 10).T.ravel(), (0, 60))[::-1][::-2],
    "gather": lambda xp, x, _: pick(xp, x, X).reshape(3, 20).T.ravel(),
    "gather_by_itself": lambda xp, x, _: (pick(xp, x, x.astype(np.uint32)) + 1) % 60,
}


def chain(links, count):
    def program(xp, x, shift):
        x = x + shift - 13
        for step in range(count):
            x = links[step % len(links)](xp, x, shift)
        return [x]

    return program


@pytest.mark.parametrize("link", LINKS)
def test_chain_of_one_link(weir, link):
    check(weir, chain([LINKS[link]], 300), X, SHIFT)


def test_chain_of_links_in_any_order(weir):
    links = np.random.default_rng(0).choice(list(LINKS.values()), 60)
    check(weir, chain(links, len(links)), X, SHIFT)


def update(xp, x):
    return (
        xp.concatenate([X[:4], x[:9], X[13:]]) if xp is np else jnp.asarray(X).at[4:13].set(x[:9])
    )


CONSUMERS = {
    "rows": lambda xp, x: x.reshape(6, 10).sum(1, dtype=np.int32),
    "columns": lambda xp, x: x.reshape(6, 10).max(0),
    "product": lambda xp, x: x.reshape(6, 10).astype(np.float32) @ X.reshape(10, 6).astype("f4"),
    "sort": lambda xp, x: xp.sort(x.reshape(3, 20)),
    "running_sum": lambda xp, x: xp.cumsum(x, dtype=np.int32),
    "update": update,
}


@pytest.mark.parametrize("consumer", CONSUMERS)
def test_chain_into_each_kind_of_kernel(weir, consumer):
    shuffles = chain([LINKS["riffle"], LINKS["reverse_columns"]], 28)
    check(weir, lambda xp, *xs: [CONSUMERS[consumer](xp, *shuffles(xp, *xs))], X, SHIFT)


def test_views_that_add_up_to_a_range_need_no_dispatch(weir):
    def program(_, x):
        for _ in range(15):
            x = x.reshape(-1, 2)[1:].ravel()[2:]
        return [x]

    plan = check(weir, program, np.arange(100, dtype=np.int32)).plan()
    assert [part["dispatches"] for part in plan["partitions"]] == [0]


def test_every_state_of_a_queue_is_a_result(weir):
    def program(_, x):
        return [x := x[1:] for _ in range(200)]

    check(weir, program, np.arange(300, dtype=np.int32))


def test_strides_under_pads_do_not_overflow_an_index(weir):
    def program(xp, x):
        for _ in range(4):
            x = xp.pad(x.reshape(70, 130).T.ravel()[::-1][5::1300], (9000, 93))
        return [x]

    def spread(xp, x):
        for _ in range(5):
            x = xp.pad(x.reshape(3, 3001).T.ravel()[::-3001], (0, 9000))[::-1].reshape(3001, 3).T
            x = x.ravel()
        return [x]

    check(weir, program, np.arange(9100, dtype=np.int32))
    check(weir, spread, np.arange(9003, dtype=np.int32))


def test_chain_of_arithmetic_on_one_integer(weir):
    def program(_, x, step):
        for _ in range(5000):
            x = x + step
        return [x]

    check(weir, program, np.int32(1), np.int32(3))


# Long lists. JAX is slow to trace these, so they are written as text, with `$` for a tensor's type.

ROW = np.arange(4, dtype=np.int32)


def main(arguments, lines, results, result_types=None):
    types = ", ".join(result_types or ["$"] * len(results))
    signature = ", ".join(f"{name}: $" if ":" not in name else name for name in arguments)
    body = "\n".join([*lines, f"return {', '.join(results)} : {types}"])
    return f"func.func @main({signature}) -> ({types}) {{\n{body}\n}}\n".replace(
        "$", "tensor<4xi32>"
    )


def numbered(name, count):
    return [f"%{name}{index}" for index in range(count)]


def concatenation(count):
    lines = [f"%x{i + 1} = stablehlo.add %x{i}, %step : $" for i in range(count)]
    operands, whole = ", ".join(numbered("x", count)), f"tensor<{4 * count}xi32>"
    types = ", ".join("$" * count)
    lines.append(f"%y = stablehlo.concatenate {operands}, dim = 0 : ({types}) -> {whole}")
    return main(["%x0", "%step"], lines, ["%y"], [whole])


def test_concatenation_of_thousands_of_operands(weir):
    module = compile_under_caps(weir, concatenation(4000))
    assert_close(module.run(ROW, np.full(4, 4, np.int32)), [np.arange(16000, dtype=np.int32)])


def test_stack_of_products_puts_each_product_in_the_kernel_that_places_it(weir):
    module = check(weir, lambda xp, x: [xp.stack([x * i for i in range(2, 402)])], ROW)
    assert sum(part["dispatches"] for part in module.plan()["partitions"]) < 40


@pytest.mark.parametrize("axis", [0, 1])
def test_stack_of_sines_holds_the_code_of_few(weir, axis):
    def waves(xp, x):
        return [xp.stack([xp.sin(x * i) * i for i in range(2, 402)], axis)]

    x = np.arange(7, dtype=np.float32)
    module = compile_under_caps(weir, export(lambda x: waves(jnp, x), x))
    assert_close(module.run(x), waves(np, x), rtol=1e-5)
    assert module.path.stat().st_size < 150_000  # One sine takes over 1,000 bytes.


def branches(count):
    """Branches that add `step` if `choice` is 1. All states are summed at the end, so stay live."""
    lines = [
        f"""%x{i + 1} = "stablehlo.case"(%choice) ({{ stablehlo.return %x{i} : $ }}, {{
          %sum = stablehlo.add %x{i}, %step : $
          stablehlo.return %sum : $
        }}) : (tensor<i32>) -> $"""
        for i in range(count)
    ]
    return main(["%x0", "%step", "%choice: tensor<i32>"], [*lines, *totals(count)], [f"%t{count}"])


def loops(count):
    """Loops that each add `step` as many times as `trips` says."""
    lines = ["%zero = stablehlo.constant dense<0> : #", "%one = stablehlo.constant dense<1> : #"]
    lines += [
        f"""%x{i + 1}, %n{i} = stablehlo.while(%x = %x{i}, %n = %zero) : $, #
        cond {{
          %more = stablehlo.compare LT, %n, %trips : (#, #) -> tensor<i1>
          stablehlo.return %more : tensor<i1>
        }} do {{
          %sum = stablehlo.add %x, %step : $
          %next = stablehlo.add %n, %one : #
          stablehlo.return %sum, %next : $, #
        }}"""
        for i in range(count)
    ]
    text = main(["%x0", "%step", "%trips: #"], [*lines, *totals(count)], [f"%t{count}"])
    return text.replace("#", "tensor<i32>")


def totals(count):
    first = "%t0 = stablehlo.negate %x0 : $"
    return [first, *(f"%t{i + 1} = stablehlo.add %t{i}, %x{i + 1} : $" for i in range(count))]


@pytest.mark.parametrize("write", [branches, loops])
def test_control_flow_in_a_row(weir, write):
    count = 2000
    expected = (count - 1) * ROW + count * (count + 1) // 2 * ROW
    assert_close(compile_under_caps(weir, write(count)).run(ROW, ROW, np.int32(1)), [expected])


def signature(count):
    """Each argument is donated, and gives a result."""
    arguments = [f"{name}: $ {{jax.buffer_donor = true}}" for name in numbered("x", count)]
    lines = [f"%y{i} = stablehlo.negate %x{i} : $" for i in range(count)]
    return main(arguments, lines, numbered("y", count))


def test_thousands_of_arguments_and_results(weir):
    plan = compile_under_caps(weir, signature(20_000)).plan()
    assert (len(plan["inputs"]), len(plan["outputs"])) == (20_000, 20_000)

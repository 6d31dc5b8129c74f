"""`--donate` and `--state`: which ports are state, and where each piece lives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.e2e.cases.case import export
from tests.e2e.cases.streams import transfer
from tests.e2e.devices.test_split import LAYER_BYTES, ROW_BYTES, WIDTH, layer_weights, transfers
from tests.e2e.support.tools import ToolError, assert_close

ROW, COUNT = np.zeros((1, WIDTH), np.float32), np.int32(0)
CACHE = np.zeros((64, WIDTH), np.float32)


def pieces(module, function=None):
    plan = module.plan(function)
    return tuple([port.get("state") for port in plan[side]] for side in ("inputs", "outputs"))


def places(module, function):
    """The device and the sharding of each piece, once for each of its ports."""
    plan = module.plan(function)
    ports = [port for port in plan["inputs"] + plan["outputs"] if "state" in port]
    return {(port["state"], port["device"], str(port.get("sharding"))) for port in ports}


def write(cache, row, position):
    return lax.dynamic_update_slice(cache, row, (position, 0))


def scatter(cache, row, position):
    return cache.at[position[None]].set(row)


@pytest.mark.parametrize("update", [write, scatter])
def test_an_undonated_cache_is_updated_in_place(weir, rng, update):
    def decode(x, position, cache):
        cache = {name: update(each, x * len(name), position) for name, each in cache.items()}
        return x @ cache["k"].T @ cache["values"], cache

    cache = {"k": rng.normal(512, WIDTH), "values": rng.normal(512, WIDTH)}
    inputs = (rng.normal(1, WIDTH), np.int32(5), cache)
    module = weir.compile(export(decode, *inputs), "--donate", "cache")
    plan = module.plan()
    assert [output["donor"] for output in plan["outputs"]] == [None, 2, 3]
    assert sum(partition["copies"] for partition in plan["partitions"]) == 0
    assert plan["peak_bytes"][0] < 2.1 * cache["k"].nbytes
    expected = jax.tree.leaves(jax.jit(decode)(*inputs))
    assert_close(module.run(*jax.tree.leaves(inputs)), expected, 1e-4, 1e-3)


def counter_after_a_token(x, position):
    return (x * position).argmax(), position + 1


def counter_in_a_loop(x, position):
    return (x * position).argmax(), lax.fori_loop(0, x.argmin(), lambda i, n: n + i, position)


def by_name(w, h):
    return {"a": jnp.tanh(w @ h), "h": jnp.sin(w @ h)}


def by_field(w, carry):
    return jnp.tanh(w @ carry["h"]), {"h": jnp.sin(w @ carry["h"])}


def updates_in_another_order(k, v):
    return write(v, ROW, 1), write(k, ROW, 2)


def selects_in_another_order(k, v):
    return jnp.where(np.arange(64)[:, None] == 1, 2, v), jnp.where(np.eye(64, WIDTH), 1, k)


def by_structure(w, carry):
    h = jnp.tanh(w @ carry[0])
    return h * 2, (h, w @ carry[1])


def momentum(x, w, velocity, bias):
    loss, (dw, db) = jax.value_and_grad(lambda w, b: jnp.tanh(w @ x + b).sum(), (0, 1))(w, bias)
    velocity = 0.9 * velocity + dw + 0.01 * w
    return loss, w - 0.1 * velocity, velocity, bias - 0.1 * db


SQUARE = np.zeros((4, 4), np.float32)


@pytest.mark.parametrize(
    ("function", "arguments", "donated", "results"),
    [
        (counter_after_a_token, (ROW, COUNT), ["position"], [None, "position"]),
        (counter_in_a_loop, (ROW, COUNT), ["position"], [None, "position"]),
        (by_name, (SQUARE, SQUARE[0]), ["h"], [None, "h"]),
        (by_field, (SQUARE, {"h": SQUARE[0]}), ["carry"], [None, "carry.h"]),
        (updates_in_another_order, (CACHE, CACHE), ["k", "v"], ["v", "k"]),
        (selects_in_another_order, (CACHE, CACHE), ["k", "v"], ["v", "k"]),
        (by_structure, (SQUARE, (SQUARE[0],) * 2), ["carry"], [None, "carry.0", "carry.1"]),
        (
            momentum,
            (SQUARE[0], SQUARE, SQUARE, np.float32(0)),
            ["w", "velocity", "bias"],
            [None, "w", "velocity", "bias"],
        ),
    ],
)
def test_a_donor_finds_its_next_value(weir, function, arguments, donated, results):
    flags = [f"--donate={name}" for name in donated]
    assert pieces(weir.compile(export(function, *arguments), *flags))[1] == results
    assert pieces(weir.compile(export(function, *arguments, donate_argnames=donated)))[1] == results


def two_products(w, h):
    return jnp.tanh(w @ h), jnp.sin(w @ h)


def test_an_unclear_pair_is_no_state_until_it_is_named(weir):
    text = export(two_products, SQUARE, SQUARE[0], donate_argnames="h")
    assert pieces(weir.compile(text)) == ([None, None], [None, None])
    module = weir.compile(text, "--donate", "h=result[1]")
    assert pieces(module) == ([None, "h"], [None, "h"])


@pytest.mark.parametrize(
    ("function", "example", "donated"),
    [
        (lambda x, previous: (x - previous, x), ROW, ["previous"]),
        (lambda x, previous: (x + previous, x), COUNT, ["previous"]),
        (lambda x, tail: (tail + x.sum(), jnp.full_like(x, x.max())), ROW, ["tail"]),
        (lambda h, c: (c / 2, jnp.tanh(c / 2 + h)), ROW, ["h", "c"]),
    ],
    ids=["delay", "integer-delay", "overlap-add", "swapped"],
)
def test_weak_evidence_donates_but_makes_no_state(weir, function, example, donated):
    inputs = example + 3, example + 1
    flags = [f"--donate={name}" for name in donated]
    for module in (
        weir.compile(export(function, *inputs), *flags),
        weir.compile(export(function, *inputs, donate_argnames=donated)),
    ):
        assert pieces(module) == ([None, None], [None, None])
        assert sum(port["donor"] is not None for port in module.plan()["outputs"]) == len(donated)
        assert_close(module.run(*inputs), function(*inputs), 1e-5)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--donate=cache*", r"'cache\*': the glob matches no argument\n.*of main are w h"),
        ("--state=other:h", "'other:h': the glob matches no argument"),
        ("--donate=w", r"w of main is f32\[4,4\], and no result of that type is left"),
        ("--donate=h=out", "the glob matches no result\n.*are result.0 result.1"),
        ("--donate=h=result", "the globs match 1 arguments, but 2 results of main"),
        ("--donate=w=result.0", r"w is f32\[4,4\], but result.0 of main is f32\[4\]"),
        ("--state=h=result.0", "expected the function that writes the state"),
    ],
)
def test_says_what_is_wrong_with_a_flag(weir, flag, message):
    with pytest.raises(ToolError, match=message):
        weir.compile(export(two_products, SQUARE, SQUARE[0]), flag)


def test_arguments_without_names_are_shared_in_their_order(weir):
    def lower(function, *arguments):
        return jax.jit(function, donate_argnames="total").lower(*arguments).as_text()

    texts = {
        "add": lower(lambda x, total: total + x, ROW, ROW),
        "double": lower(lambda total: total * 2, ROW),
        "other": jax.jit(jnp.sum).lower(ROW).as_text(),
    }
    module = weir.compile(texts)
    assert pieces(module, "add") == ([None, "state0"], ["state0"])
    assert pieces(module, "double") == (["state0"], ["state0"])
    assert pieces(module, "other") == ([None], [None])


def test_weir_run_starts_a_new_state_from_zeros(weir, rng):
    x, total = rng.normal(2, 3)
    module = weir.compile(export(lambda total, x: total + x, x, x), "--donate", "total")
    assert_close(module.run(x, flags=["--new-state"]), [x])
    assert_close(module.run(total, x), [total + x])


def decode(params, x, position, caches):
    updated = []
    for weight, cache in zip(params.values(), caches, strict=True):
        updated.append(write(cache, x @ weight, position))
        x = jnp.tanh(x + updated[-1].sum(0))
    return x, updated


def test_functions_agree_on_each_pieces_device_and_share_the_weights(weir, rng):
    def fill(x):
        return {"caches": [jnp.tile(x * index, (64, 1)) for index in range(4)]}

    def score(x, caches):
        return sum((x @ cache.T).max() for cache in caches[::-1])

    def forget(caches):
        return [cache * 0.5 for cache in caches]

    params, caches = layer_weights(rng, 4), [CACHE] * 4
    texts = {
        "fill": export(fill, ROW),
        "score": export(score, ROW, caches),
        "forget": export(forget, caches),
        "prefill": export(decode, params, CACHE[:32], COUNT, caches),
        "decode": export(decode, params, ROW, COUNT, caches),
    }
    module = weir.compile(texts, "--split=2", "--donate=caches", weights=params)
    for function in texts:
        assert places(module, function) == {(f"caches.{i}", i // 2, "None") for i in range(4)}
    assert module.report["weight_bytes"] == [2 * LAYER_BYTES] * 2
    for function in ("score", "forget", "decode"):
        assert all(size <= ROW_BYTES for _, _, size in transfers(module, function))


def test_a_function_with_mostly_new_weights_leaves_the_shared_ones_where_they_are(weir, rng):
    def chain(names):
        def function(params, x):
            for name in names:
                x = jnp.tanh(x @ params[f"w{name}"])
            return x

        return export(function, params, ROW)

    params = layer_weights(rng, 10)
    texts = {"first": chain(range(6)), "second": chain([5, 6, 7, 8, 9])}
    module = weir.compile(texts, "--split=2", weights=params)
    assert sum(module.report["weight_bytes"]) == 10 * LAYER_BYTES


def attend(params, x, cross):
    for weight, memory in zip(params.values(), cross, strict=True):
        x = jax.nn.softmax(x @ weight @ memory.T) @ memory
    return x


def test_a_read_only_input_lives_with_its_stage(weir, rng):
    params, x, cross = layer_weights(rng, 4), rng.normal(1, WIDTH), list(rng.normal(4, 64, WIDTH))
    module = weir.compile(export(attend, params, x, cross), "--split=2", weights=params)
    assert [port["device"] for port in module.plan()["inputs"]] == [0, 0, 0, 1, 1]
    assert transfers(module) == [(0, 1, ROW_BYTES)]
    assert_close(module.run(x, *cross), [attend(params, x, cross)], 1e-3, 1e-3)


def test_state_that_is_placed_by_hand_is_written_to_its_readers_device(weir):
    texts = {
        "encode": export(lambda x: jnp.tile(x, (64, 1)), ROW),
        "decode": export(
            lambda x, cross: transfer(x, device=1) @ transfer(cross, device=1).T, ROW, CACHE
        ),
    }
    module = weir.compile(texts, "--state=cross=encode:result")
    assert places(module, "encode") == places(module, "decode") == {("cross", 1, "None")}
    assert transfers(module, "decode") == [(0, 1, ROW_BYTES)]


def test_functions_agree_on_each_pieces_sharding(weir, rng):
    params, caches = layer_weights(rng, 1), [CACHE]
    texts = {
        "forget": export(lambda caches: [caches[0] * 0.5], caches),
        "fill": export(lambda x: {"caches": [jnp.tile(x, (64, 1))]}, ROW),
        "decode": export(decode, params, ROW, COUNT, caches),
    }
    flags = ("--mesh=model=2", "--shard=w0=_,model", "--donate=caches")
    module = weir.compile(texts, *flags, weights=params)
    assert module.plan("decode")["inputs"][2]["sharding"]["tiles"] == [1, 2]
    assert places(module, "forget") == places(module, "fill") == places(module, "decode")
    assert not any(p["collectives"] for p in module.plan("forget")["partitions"])

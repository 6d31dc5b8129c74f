"""Attention is one op however it is written, and gives XLA's results on every target."""

import re
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import PartitionSpec as P

from tests.e2e.cases.case import Case, Suite, export
from tests.e2e.cases.sharded import Sharded, make_mesh
from tests.e2e.support.symbolic import export_case
from tests.e2e.support.tools import assert_close

LOWEST = np.finfo(np.float32).min
suite = Suite()


def emit(weir, text, stage, *flags):
    return weir.compile(text, *flags, "--emit", stage).path.read_text()


def list_kinds(weir, text, *flags):
    program = emit(weir, text, "form-dispatches", *flags)
    return re.findall(r"fusion\.dispatch (\w+)", program[program.index("func.func") :])


def attend(q, k, v, modify=lambda scores: scores):
    """For [batch, heads, tokens, width], with fewer heads of keys than of queries."""
    k, v = (jnp.repeat(x, q.shape[1] // x.shape[1], axis=1) for x in (k, v))
    return jax.nn.softmax(modify(q @ k.mT * q.shape[-1] ** -0.5)) @ v


def operands(rng, queries, keys, heads=(2, 1), widths=(20, 11), batch=1):
    return (
        rng.normal(batch, heads[0], queries, widths[0]),
        rng.normal(batch, heads[1], keys, widths[0]),
        rng.normal(batch, heads[1], keys, widths[1]),
    )


def get_distances(scores, start):
    """How far each key is behind each query, if the first query is at `start`."""
    return start + jnp.arange(scores.shape[-2])[:, None] - jnp.arange(scores.shape[-1])


def hide(scores, start, fill=-jnp.inf, window=1 << 20):
    distances = get_distances(scores, start)
    return jnp.where((distances >= 0) & (distances < window), scores, fill)


def add_mask(scores, start, fill=-jnp.inf):
    return scores + jnp.where(get_distances(scores, start) >= 0, 0, fill)


@suite.add
def capped_with_a_bias_for_each_head(rng):
    def modify(scores):
        slopes = 2.0 ** -jnp.arange(1, 4)[:, None, None]
        return add_mask(5 * jnp.tanh(scores / 5) - slopes * get_distances(scores, 0), 0, -1e9)

    return Case(partial(attend, modify=modify), operands(rng, 131, 131, (3, 3), (8, 33)))


@suite.add
def every_option_of_jax(rng):
    def function(q, k, v, bias, mask, queries, keys):
        return jax.nn.dot_product_attention(
            *(q, k, v, bias, mask > 0),
            scale=0.3,
            is_causal=True,
            query_seq_lengths=queries,
            key_value_seq_lengths=keys,
            local_window_size=(37, 0),
        )

    q, k, v = (x.swapaxes(1, 2) for x in operands(rng, 101, 139, (4, 2), (12, 12), batch=2))
    masks = rng.normal(1, 4, 101, 139), rng.integers(2, 1, 101, 139, high=5)
    return Case(function, (q, k, v, *masks, np.int32([101, 70]), np.int32([50, 139])))


@suite.add
def with_its_residual(rng):
    function = partial(jax.nn.dot_product_attention, return_residual=True)
    q, k, v = (x.swapaxes(1, 2) for x in operands(rng, 3, 1025, (4, 2), (8, 8)))
    return Case(partial(function, key_value_seq_lengths=np.int32([900])), (q, k, v))


@suite.add
def divided_after_the_product(rng):
    def function(q, k, v):
        scores = q @ k.mT
        powers = jnp.exp(scores - scores.max(-1, keepdims=True))
        return jnp.tanh(powers @ v / powers.sum(-1, keepdims=True))

    return Case(function, operands(rng, 13, 9, (2, 2), (3, 1)))


@suite.add
def softmax_with_where(rng):
    """The first rows see nothing and give zeros. The next sees minus infinity and gives NaN."""

    def function(q, k, v):
        scores = q @ k.mT + jnp.where(jnp.arange(21) == 0, -jnp.inf, 0)
        return jax.nn.softmax(scores, where=get_distances(scores, -2) >= 0) @ v

    return Case(function, operands(rng, 17, 21, (2, 2)))


@suite.add
def as_flax_in_bfloat16(rng):
    def function(q, k, v, padding):
        mask = (jnp.arange(19)[:, None] >= jnp.arange(19)).astype(jnp.float32) * padding
        scores = jnp.einsum("...qhd,...khd->...hqk", q / jnp.sqrt(16).astype(q.dtype), k)
        weights = jax.nn.softmax(jnp.where(mask, scores, jnp.finfo(q.dtype).min))
        return jnp.einsum("...hqk,...khd->...qhd", weights, v)

    inputs = [rng.normal(2, 19, 3, 16).astype(jnp.bfloat16) for _ in range(3)]
    padding = np.float32(rng.uniform(2, 1, 1, 19) > 0.3)
    return Case(function, (*inputs, padding), rtol=2e-2, atol=2e-2)


@suite.add
def as_pytorch_with_rows_that_see_nothing(rng):
    def function(q, k, v):
        def multiply(x, y):
            product = x.reshape(-1, *x.shape[2:]) @ y.reshape(-1, *y.shape[2:])
            return product.reshape(*x.shape[:3], -1)

        k, v = (jnp.repeat(x, 3, axis=1) for x in (k, v))
        scores = add_mask(multiply(q * 0.5, (k * 0.5).mT), -3)
        is_empty = ~(~(scores == -jnp.inf)).any(-1, keepdims=True)
        return multiply(jnp.where(is_empty, 0, jax.nn.softmax(scores)), v)

    return Case(function, operands(rng, 35, 150, (6, 2), batch=2))


@suite.add
def padding_in_memory_with_transposed_keys(rng):
    def function(q, k, v, bias):
        return attend(q, k.mT, v, lambda scores: scores + bias[:, None, None])

    q, k, v = operands(rng, 2, 301, (1, 1), batch=4)
    keys = np.arange(301)
    sees = np.stack([keys < 17, keys > 250, (keys > 40) & (keys % 100 < 50), keys < 0])
    return Case(function, (q, k.mT, v, np.where(sees, 0, LOWEST).astype(np.float32)))


def decode(q, new, keys, values, position):
    """A step in the second layer of stacked caches, which are [layers, keys, heads, width]."""
    keys = lax.dynamic_update_slice(keys, new[None, None].astype(keys.dtype), (1, position, 0, 0))
    values = values.at[1, position].set(new.astype(values.dtype))
    scores = jnp.einsum("hgd,khd->hgk", q, keys[1].astype(q.dtype)) / 8
    weights = jax.nn.softmax(jnp.where(jnp.arange(keys.shape[1]) <= position, scores, LOWEST))
    return jnp.einsum("hgk,khd->hgd", weights, values[1].astype(q.dtype)), keys, values


@suite.add
def stacked_caches_of_16_bits(rng):
    keys, values = rng.normal(2, 2, 1100, 2, 64)
    caches = keys.astype(np.float16), values.astype(jnp.bfloat16)
    inputs = rng.normal(2, 3, 64), rng.normal(2, 64), *caches, np.int32(333)
    return Case(decode, inputs, donate=(2, 3))


@suite.add
def caches_of_8_bits(rng):
    def function(q, k, v, k_scales, v_scales, start):
        k, v = k.astype(q.dtype) * k_scales, v.astype(q.dtype)
        weights = jax.nn.softmax(hide(q @ k.mT, start, window=70))
        return weights * v_scales @ v

    k = rng.integers(2, 523, 24, low=-128, high=128).astype(np.int8)
    scales = rng.uniform(2, 523, 1, high=0.01), rng.uniform(2, 1, 523)
    v = rng.normal(2, 523, 24)
    return Case(function, (rng.normal(2, 5, 24), k, v.astype(np.float16), *scales, np.int32(300)))


def top(scores):
    return scores.max(-1, keepdims=True)


def total(weights):
    return weights.sum(-1, keepdims=True)


def normalize(weights):
    return weights / total(jnp.abs(weights))


def join_sink(scores, sinks):
    logits = jnp.concatenate([scores, jnp.broadcast_to(sinks, (*scores.shape[:-1], 1))], -1)
    return jax.nn.softmax(logits - top(logits))[..., :-1]


def put_zero_first(scores, _):
    return jax.nn.softmax(jnp.concatenate([jnp.zeros_like(scores[..., :1]), scores], -1))[..., 1:]


def add_sink(scores, sinks):
    most = jnp.maximum(top(scores), sinks)
    powers = jnp.exp(scores - most)
    return powers / (total(powers) + jnp.exp(sinks - most))


def zero_after(scores, _):
    sees = (get_distances(scores, 20) % 50 > 22) & (jnp.arange(scores.shape[-2]) != 7)[:, None]
    return jnp.where(sees, jax.nn.softmax(jnp.where(sees, scores, -2.0)), 0)


def zero_before(scores, _):
    hidden = get_distances(scores, -3) < 0
    scores = jnp.where(hidden, -1e9, scores)
    return normalize(jnp.where(hidden, 0, jnp.exp(scores - top(scores))))


def retain(scores, _):
    distances = get_distances(scores, 100)
    decayed = scores * jnp.where(distances >= 0, 0.97 ** jnp.abs(distances), 0)
    return decayed / jnp.maximum(total(jnp.abs(decayed)), 1)


WEIGHTINGS = {
    "base_2": lambda s, _: normalize(2 ** (s - top(s))),
    "cold": lambda s, _: normalize(jnp.exp2((s - top(s)) * 3)),
    "hot": lambda s, _: normalize(jnp.exp((s - top(s)) / 400)),
    "logsumexp": lambda s, _: jnp.exp(s - jax.nn.logsumexp(s, -1, keepdims=True)),
    "log_softmax": lambda s, _: jnp.exp(jax.nn.log_softmax(s)),
    "epsilon": lambda s, _: (e := jnp.exp(s - top(s))) / (total(e) + 0.1),
    "joined_sink": join_sink,
    "plus_one": put_zero_first,
    "added_sink": add_sink,
    "zeroed_after": zero_after,
    "zeroed_before": zero_before,
    "l1": lambda s, _: normalize(jnp.maximum(s, -1)),
    "no_maximum": lambda s, _: (e := jnp.exp(s)) / total(e),
    "retention": lambda s, _: retain(jnp.tanh(s), _),
}


def check_weighting(weir, rng, name, queries, keys):
    """The first two rows are masked whole."""

    def function(q, k, v, sinks, fill):
        k, v = (jnp.repeat(x, 2, axis=1) for x in (k, v))
        return WEIGHTINGS[name](hide(q @ k.mT / 3, -2, fill), sinks) @ v, sinks

    (q, k, v), sinks = operands(rng, queries, keys, (4, 2), (8, 5)), rng.normal(4, 1, 1)
    calls = [(q, k, v, sinks, np.float32(fill)) for fill in (-np.inf, LOWEST, -1500)]
    calls.append((q, spoil(k, 2, np.nan), v, *calls[0][3:]))
    kinds = list_kinds(weir, export(function, *calls[0]))
    assert kinds.count("attention") == 1
    assert "contraction" not in kinds
    run_beside_xla(weir, function, calls)


@pytest.mark.parametrize("name", WEIGHTINGS)
def test_other_weights_are_one_op(weir, rng, name):
    check_weighting(weir, rng, name, 21, 139)


@pytest.mark.parametrize("name", ["cold", "l1"])
def test_other_weights_with_split_keys(each_target, rng, name):
    check_weighting(each_target, rng, name, 4, 1037)


@pytest.mark.parametrize("name", ["added_sink", "zeroed_after", "l1"])
def test_other_weights_with_varying_sizes(weir, name):
    def build(rng, queries, keys):
        def function(q, k, v):
            return WEIGHTINGS[name](q @ k.mT, 0.5) @ v

        return Case(function, operands(rng, queries, keys, (2, 2), (4, 4)))

    case = export_case(build, {"queries": (1, 9, 4), "keys": (1, 70, 33)})
    assert "attention" in list_kinds(weir, case.text, *case.flags)
    case.check(weir)


@suite.add
def linear_and_divided_after_the_product(rng):
    def function(q, k, x, w):
        weights = jnp.tril((jax.nn.elu(q) + 1) @ (jax.nn.elu(k) + 1).mT)
        sums = total(weights) + 1e-6
        return weights @ jnp.tanh(x * w) / sums

    return Case(function, (*operands(rng, 19, 19, (2, 2)), rng.normal(11)))


def test_a_large_bias_from_a_table_is_not_stored(weir, rng):
    def function(q, k, v, table):
        def modify(scores):
            distances = get_distances(scores, 0)
            bias = table[:, jnp.clip(distances, -32, 32) + 32]
            return jnp.where(distances % 2049 < 100, scores + bias, -1e9)

        return attend(q, k, v, modify)

    inputs = *operands(rng, 2049, 2049, (1, 1), (4, 4)), rng.normal(1, 65)
    module = weir.check(Case(function, inputs))
    assert max(module.plan()["temporary_bytes"]) < 2049 * 2049


def test_a_row_of_a_causal_table_is_made_without_the_table(each_target, rng):
    def function(q, k, v, position):
        sees = jnp.tril(jnp.ones((2049, 2049), bool))[position]
        return attend(q, k, v, lambda scores: jnp.where(sees, scores, -1e30))

    module = each_target.check(Case(function, (*operands(rng, 1, 2049), np.int32(700))))
    assert max(module.plan()["temporary_bytes"]) < 100 * 2049


@cache
def exported(name):
    return suite.build(name).export()


@pytest.mark.parametrize("name", suite)
def test_case_is_one_op_and_matches_xla(each_target, name):
    case = exported(name)
    kinds = list_kinds(each_target, case.text)
    assert kinds.count("attention") == 1
    assert "contraction" not in kinds
    each_target.check(case)


@pytest.mark.parametrize("name", ["every_option_of_jax", "caches_of_8_bits"])
def test_random_configurations_match_xla(weir, monkeypatch, name):
    for seed in range(3):
        monkeypatch.setenv("WEIR_STRESS_CONFIGS", str(seed))
        weir.check(exported(name))


@pytest.mark.parametrize("name", ["stacked_caches_of_16_bits", "caches_of_8_bits"])
def test_caches_are_read_in_place(weir, name):
    case = exported(name)
    assert max(weir.compile(case.text).plan()["temporary_bytes"]) < case.inputs[2].nbytes / 4


def test_a_cache_of_8_bit_floats(each_target, rng):
    def function(q, k, v, scale):
        k, v = (lax.bitcast_convert_type(x, jnp.float8_e4m3fn).astype(q.dtype) for x in (k, v))
        return attend(q, k * scale, v * scale, partial(hide, start=200))

    q, *caches = operands(rng, 1, 400, (4, 1), (16, 16))
    caches = [x.astype(jnp.float8_e4m3fn).view(np.uint8) for x in caches]
    module = each_target.check(Case(function, (q, *caches, np.float32(0.7))))
    assert max(module.plan()["temporary_bytes"]) < caches[0].nbytes


def run_beside_xla(weir, function, calls):
    module, jitted = weir.compile(export(function, *calls[0])), jax.jit(function)
    for inputs in calls:
        assert_close(module.run(*inputs), jax.tree.leaves(jitted(*inputs)), 1e-5, 1e-5)


def spoil(x, key, number):
    x = x.copy()
    x[..., key, 3] = number
    return x


def test_what_is_not_finite_behind_a_mask_counts_as_in_xla(each_target, rng):
    def function(q, k, v):
        return [attend(q, k, v, partial(mask, start=0)) for mask in (hide, add_mask)]

    q, k, v = operands(rng, 40, 290, widths=(8, 8))
    calls = [(q, spoil(k, 280, np.nan), v), (q, k, spoil(v, 280, np.inf))]
    run_beside_xla(each_target, function, [*calls, (q, k, spoil(v, 20, np.inf))])


def test_a_large_score_outweighs_an_additive_mask(each_target, rng):
    q, k, v = operands(rng, 40, 150, widths=(8, 8))
    function = partial(attend, modify=partial(add_mask, start=0, fill=-1e4))
    each_target.check(Case(function, (q, spoil(k, 140, 1e9), v)))


def test_a_large_score_outweighs_an_additive_mask_in_a_long_cache(weir, rng):
    q, k, v = operands(rng, 1, 1100, widths=(8, 8))
    function = partial(attend, modify=partial(add_mask, start=50, fill=-1e4))
    weir.check(Case(function, (np.abs(q) + 1, spoil(k, 900, 1e5), v)))


@pytest.mark.parametrize(("dtype", "fill"), [(np.float32, -1e9), (np.float16, -65504)])
def test_an_additive_mask_hides_blocks_of_a_long_cache(weir, rng, dtype, fill):
    def function(q, k, v, start):
        return attend(q, k, v, lambda s: s + hide(jnp.zeros_like(s), start, fill))

    q, k, v = (x.astype(dtype) for x in operands(rng, 1, 1024, widths=(8, 8)))
    start = np.int32(99)
    module = weir.compile(export(function, q, k, v, start))
    far = module.run(q, k, spoil(v, 1000, np.nan), start)
    assert_close(far, module.run(q, k, v, start), 0, 0)


def test_any_position_in_a_long_cache(each_target, rng):
    """At the first and the last two, some rows see nothing, and so weigh all keys alike."""

    def function(q, k, v, start):
        return attend(q, k, v, partial(hide, start=start, fill=-1e9, window=200))

    inputs = operands(rng, 2, 1037, widths=(8, 8))
    starts = [-1, 15, 700, 1235, 2**31 - 1]
    run_beside_xla(each_target, function, [(*inputs, np.int32(start)) for start in starts])


def test_hidden_blocks_of_a_long_cache_are_not_read(each_target, rng):
    def function(q, k, v, start):
        return attend(q, k, v, partial(hide, start=start, window=100))

    q, k, v = operands(rng, 1, 1024, widths=(8, 8))
    start = np.int32(511)
    module = each_target.compile(export(function, q, k, v, start))
    far = module.run(q, k, spoil(v, [0, 1000], np.nan), start)
    assert_close(far, [function(q, k, v, start)], 1e-5, 1e-5)
    unused = q, k, spoil(v, slice(512, None), np.nan), start
    assert_close(module.run(*unused), [function(*unused)], 1e-5, 1e-5)


def test_varying_sizes_with_groups_and_split_keys(each_target):
    def build(rng, queries, keys):
        def function(q, k, v):
            return attend(q, k, v, partial(hide, start=k.shape[2] - 20, fill=-1e9))

        return Case(function, operands(rng, queries, keys, (3, 1)))

    case = export_case(build, {"queries": (1, 9, 4), "keys": (1, 1030, 77)})
    assert "attention" in list_kinds(each_target, case.text, *case.flags)
    case.check(each_target)


@pytest.mark.parametrize(
    ("queries", "keys", "is_local"),
    [
        (P("d"), P("d"), True),
        (P(None, "d"), P(None, "d"), True),
        (P(None, None, "d"), P(), True),
        (P(), P(None, None, "d"), False),
    ],
    ids=["batch", "heads", "queries", "keys"],
)
def test_sharding(weir, rng, queries, keys, is_local):
    case = Case(
        partial(attend, modify=partial(hide, start=9)), operands(rng, 22, 140, (6, 2), batch=2)
    )
    case = Sharded(case, make_mesh(d=2), (queries, keys, keys), queries).export()[0]
    program = emit(weir, case.text, "raise-attention")
    assert "weir.attention" in program
    assert ("spmd.collective" in program) != is_local
    weir.check(case)


def test_what_only_resembles_attention_is_right(weir, rng):
    def resemblances(q, k, v):
        wanted = jax.nn.softmax(q @ k.T)
        return (
            (wanted, wanted @ v),
            jax.nn.softmax(k @ q.T, axis=0) @ v,
            jax.nn.softmax(q @ v.T).T @ k,
            jax.nn.softmax(v @ k.T)[:, ::-1] @ q,
            jax.nn.softmax((s := v @ q.T) + s.T) @ k,
            jax.grad(lambda k: (jax.nn.softmax(k @ v.T) @ q).sum())(k),
        )

    weir.check(Case(resemblances, tuple(rng.normal(32, 16, scale=0.5) for _ in range(3))))

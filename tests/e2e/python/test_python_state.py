"""`State`, with a small decoder that has a cache for each layer."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.e2e.cases.case import Random
from tests.e2e.support.python_package import assert_matches, weir

WIDTH, CONTEXT, LAYERS = 16, 12, 4
PARAMS = {f"w{index}": Random(index).matrix(WIDTH, WIDTH) for index in range(LAYERS)}
EMPTY = {"position": np.int32(0), "caches": [np.zeros((CONTEXT, WIDTH), np.float32)] * LAYERS}


def advance(params, x, memory):
    position, caches = memory["position"], []
    for weight, cache in zip(params.values(), memory["caches"], strict=True):
        caches.append(lax.dynamic_update_slice(cache, x @ weight, (position, 0)))
        x = jnp.tanh(x + jax.nn.softmax(x @ caches[-1].T) @ caches[-1])
    return x[-1], {"position": position + x.shape[0], "caches": caches}


def export(function, *arguments):
    return jax.export.export(jax.jit(function))(*arguments)


def symbolic(shape, *constraints):
    return jax.ShapeDtypeStruct(
        jax.export.symbolic_shape(shape, constraints=constraints), np.float32
    )


def compile_decoder(**options):
    programs = {
        "prefill": export(advance, PARAMS, symbolic(f"n, {WIDTH}", "n <= 8"), EMPTY),
        "decode": export(advance, PARAMS, np.zeros((1, WIDTH), np.float32), EMPTY),
    }
    return weir.compile(programs, weights=PARAMS, donate="memory", dims={"n": (1, 8)}, **options)


@pytest.fixture(scope="module")
def decoder():
    return compile_decoder()


def converse(state, inputs, memory=EMPTY):
    """Checks each step against JAX, and gives JAX's last state."""
    for x in inputs:
        expected, memory = jax.jit(advance)(PARAMS, x, memory)
        assert_matches(state["prefill" if len(x) > 1 else "decode"](x), (expected, None))
    return memory


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"split": 2, "device": "cpu:stress=1,cpu:stress=2"},
        {"mesh": {"model": 2}, "shard": {"w*": "_,model"}},
        {"split": 2, "device": "cpu,vulkan"},
    ],
    ids=["whole", "split", "sharded", "mixed"],
)
def test_functions_share_a_state_until_it_is_reset(rng, options):
    state = compile_decoder(**options).new_state()
    for length in (3, 5):
        memory = converse(state, [rng.normal(length, WIDTH), *rng.normal(2, 1, WIDTH)])
        assert state.get("memory.position").numpy() == length + 2
        assert_matches(state.get("memory.caches.3"), memory["caches"][3])
        state.reset()


def test_a_copy_goes_its_own_way(decoder, rng):
    state = decoder.new_state()
    memory = converse(state, [rng.normal(3, WIDTH)])
    fork = state.copy()
    converse(state, rng.normal(2, 1, WIDTH), memory)
    converse(fork, rng.normal(2, 1, WIDTH), memory)


def test_pieces_can_be_saved_and_set(decoder, rng):
    first, second = decoder.new_state(), decoder.new_state()
    memory = converse(first, [rng.normal(3, WIDTH)])
    assert first.pieces == [*(f"memory.caches.{i}" for i in range(LAYERS)), "memory.position"]
    for piece in first.pieces:
        second.set(piece, first.get(piece).numpy())
    converse(second, [rng.normal(1, WIDTH)], memory)


def test_the_state_can_still_be_passed_by_hand(decoder, rng):
    x = rng.normal(1, WIDTH)
    assert_matches(decoder["decode"](x, EMPTY), advance(PARAMS, x, EMPTY))


def test_mistakes_are_named_and_change_nothing(decoder, rng):
    state = decoder.new_state()
    memory = converse(state, [rng.normal(3, WIDTH)])
    with pytest.raises(TypeError, match=r"found 2 arguments, expected decode\(x\)"):
        state["decode"](rng.normal(1, WIDTH), EMPTY)
    with pytest.raises(weir.Error, match=r"dimension 'n' 9, expected 1\.\.8"):
        state["prefill"](rng.normal(9, WIDTH))
    with pytest.raises(TypeError, match=r"found float32\[2\], expected int32\[\]"):
        state.set("memory.position", rng.normal(2))
    for use in (state.get, lambda piece: state.set(piece, 0)):
        with pytest.raises(weir.Error, match="no piece of state 'position'"):
            use("position")
    converse(state, [rng.normal(1, WIDTH)], memory)


@pytest.mark.parametrize("as_text", [False, True])
def test_an_encoders_results_stay_where_the_decoder_reads_them(rng, as_text):
    def encode(source):
        return source.sum(), [jnp.sin(source * (1 + index)) for index in range(LAYERS)]

    def decode(params, x, cross):
        for weight, keys in zip(params.values(), cross, strict=True):
            x = jax.nn.softmax(x @ weight @ keys.T) @ keys
        return x

    x, shape = rng.normal(1, WIDTH), symbolic(f"n, {WIDTH}")
    programs = {
        "encode": export(encode, shape),
        "decode": export(decode, PARAMS, x, [shape] * LAYERS),
    }
    programs = {name: each.mlir_module() if as_text else each for name, each in programs.items()}
    options = {"state": "cross=encode:result[1]", "dims": {"n": (1, 9)}, "split": 2}
    module = weir.compile(programs, weights=PARAMS, **options)
    assert [port.device for port in module["encode"].outputs[1:]] == [0, 0, 1, 1]
    assert [port.device for port in module["decode"].inputs[1:]] == [0, 0, 1, 1]
    state = module.new_state()
    for source in (rng.normal(5, WIDTH), rng.normal(9, WIDTH)):
        total, cross = encode(source)
        assert_matches(state["encode"](source), (total, None))
        assert_matches(state["decode"](x), decode(PARAMS, x, cross))


def test_zeros_take_their_sizes_from_the_first_call_that_is_accepted(rng):
    batch = symbolic("batch, 2")
    module = weir.compile(
        lambda total, x: total + x, batch, batch, dims={"batch": {2, 3, 8}}, donate="total"
    )
    state = module.new_state()
    with pytest.raises(weir.Error, match="batch"):
        state(rng.normal(4, 2))
    for x in (rng.normal(3, 2), rng.normal(8, 2)):
        assert state(x) is None
        state(x)
        assert_matches(state.get("total"), 2 * x)
        with pytest.raises(weir.Error, match="batch"):
            state(x[:2])
        state.reset()


def test_a_piece_can_grow(rng):
    def append(past, x):
        return {"past": jnp.concatenate([past, x]), "sum": past.sum(0) + x[0]}

    rows = rng.normal(4, 1, 2)
    state = weir.compile(
        append, symbolic("n, 2"), rows[0], dims={"n": (1, 3)}, donate="past"
    ).new_state()
    for count in range(1, 4):
        assert_matches(state(rows[count - 1]), {"past": None, "sum": rows[:count].sum((0, 1))})
    with pytest.raises(weir.Error, match=r"dimension 'n' 4, expected 1\.\.3"):
        state(rows[3])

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


ROWS, START = np.zeros(4, np.float32), np.int32(0)


def push(x, rows, position):
    return rows.sum(), rows.at[position].set(x), position + 1


@pytest.mark.parametrize("by_flag", [False, True])
@pytest.mark.parametrize("reads_rows", [False, True])
@pytest.mark.parametrize("pack", [lambda *leaves: leaves, lambda k, n: {"k": k, "n": n}])
def test_a_prefill_writes_the_pieces_that_it_does_not_read(pack, reads_rows, by_flag):
    def prefill(x, cache):
        rows = jax.tree.leaves(cache)[0] if reads_rows else jnp.zeros(4)
        return x.argmax(), x, pack(rows.at[:2].set(x), jnp.int32(2))

    def decode(x, cache):
        total, *leaves = push(x, *jax.tree.leaves(cache))
        return total, pack(*leaves)

    prompt, token, cache = np.float32([1, 2]), np.float32(5), pack(ROWS, START)
    donated = () if by_flag else "cache"
    programs = {
        "prefill": export(prefill, prompt, cache)
        if reads_rows
        else export(lambda x: prefill(x, None), prompt),
        "decode": jax.export.export(jax.jit(decode, donate_argnames=donated))(token, cache),
    }
    state = weir.compile(programs, donate="cache" if by_flag else ()).new_state()
    assert state["prefill"](prompt)[2] is None
    state["decode"](token)
    assert [state.get(piece).numpy().tolist() for piece in state.pieces] == [[1, 2, 5, 0], 3]


def test_a_result_in_the_same_position_writes_the_same_piece():
    programs = {
        "prefill": export(lambda x: (x, jnp.zeros(4).at[:2].set(x), jnp.int32(2)), np.float32(1)),
        "decode": export(push, np.float32(0), ROWS, START),
    }
    state = weir.compile(programs, donate=["rows", "position"]).new_state()
    state["prefill"](1.0)
    state["decode"](5.0)
    assert state.get("rows").numpy().tolist() == [1, 1, 5, 0]


def test_a_piece_that_a_function_might_write_is_passed_by_hand_until_a_flag_settles_it():
    programs = {
        "fill": export(lambda x: jnp.full(4, x), np.float32(0)),
        "add": export(lambda x, rows: (rows.sum(), rows + x), np.float32(0), ROWS),
    }
    with pytest.warns(UserWarning, match="add --state rows=fill:RESULT, or --state rows=fill:none"):
        state = weir.compile(programs, donate="rows").new_state()
    with pytest.raises(TypeError, match="rows"):
        state["add"](1.0)
    for result, total in (("result", 8), ("none", 0)):
        state = weir.compile(programs, donate="rows", state=f"rows=fill:{result}").new_state()
        state["fill"](2.0)
        assert state["add"](1.0)[0].numpy() == total


def test_a_function_that_reads_a_piece_does_not_write_it_by_structure():
    def train(w):
        return jax.tree.map(lambda each: each + 1, w), w["a"].sum()

    def gradient(w):
        return jax.tree.map(jnp.cos, w), w["a"].sum()

    w = {"a": ROWS}
    programs = {
        "train": jax.export.export(jax.jit(train, donate_argnames="w"))(w),
        "gradient": export(gradient, w),
    }
    assert weir.compile(programs).new_state().pieces == []
    state = weir.compile(programs, state="w=gradient:none").new_state()
    state["train"]()
    assert_matches(state["gradient"](), gradient({"a": ROWS + 1}))
    assert_matches(state.get("w.a"), ROWS + 1)


def test_a_delay_line_needs_its_result_named():
    program = export(lambda x, previous: (x - previous, x), ROWS, ROWS)
    with pytest.warns(UserWarning, match="add --donate previous=main:RESULT"):
        state = weir.compile(program, donate="previous").new_state()
    with pytest.raises(TypeError, match="previous"):
        state(ROWS)
    state = weir.compile(program, donate="previous=main:result[1]").new_state()
    assert [state(ROWS + x)[0].numpy()[0] for x in (1, 3, 7)] == [1, 2, 4]

"""`--split` places an unannotated model on several devices."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.e2e.cases import models
from tests.e2e.cases.case import Case
from tests.e2e.cases.streams import transfer
from tests.e2e.support.tools import ToolError, assert_close

WIDTH = 128
LAYER_BYTES = WIDTH * WIDTH * 4
ROW_BYTES = WIDTH * 4


def layer_weights(rng, count):
    return {f"w{index}": rng.matrix(WIDTH, WIDTH) for index in range(count)}


def layers(params, x):
    for index in range(len(params)):
        x = jnp.tanh(x @ params[f"w{index}"])
    return x


def layers_held(module, function=None):
    return [size // LAYER_BYTES for size in module.plan(function)["peak_bytes"]]


def transfers(module, function=None):
    partitions = module.plan(function)["partitions"]
    return sorted((t["from"], t["to"], t["bytes"]) for p in partitions for t in p["transfers"])


@pytest.mark.parametrize("devices", [2, 4])
@pytest.mark.parametrize("name", ["gpt2_prefill", "gpt2_decode", "minilm", "resnet18"])
def test_models_match_xla(weir, name, devices):
    case = models.suite.build(name, size=models.SMALL_SIZES[name])
    assert weir.check(case, "--split", devices).report["devices"] == devices


@pytest.mark.parametrize(
    ("split", "held"), [("1", [8]), ("2", [4, 4]), ("3,1", [6, 2]), ("1,2,1", [2, 4, 2])]
)
def test_weights_are_shared_out_in_proportion(weir, rng, split, held):
    case = Case(layers, (rng.normal(1, WIDTH),), layer_weights(rng, 8))
    module = weir.check(case, "--split", split)
    assert layers_held(module) == held
    assert transfers(module) == [(d, d + 1, ROW_BYTES) for d in range(len(held) - 1)]


def test_slices_of_a_stacked_weight_are_shared_out(weir, rng):
    def program(params, x):
        return layers({f"w{index}": w for index, w in enumerate(params["stack"])}, x)

    case = Case(program, (rng.normal(1, WIDTH),), {"stack": rng.matrix(4, WIDTH, WIDTH)})
    assert layers_held(weir.check(case, "--split", 2)) == [2, 2]


@pytest.mark.parametrize("start", [0, 3])
def test_only_the_used_rows_of_a_weight_are_kept(weir, rng, start):
    def program(params, x):
        return x + params["table"][start : start + 2]

    module = weir.check(Case(program, (rng.normal(2, WIDTH),), {"table": rng.normal(64, WIDTH)}))
    assert module.report["weight_bytes"] == [2 * ROW_BYTES]


def test_the_cut_avoids_the_inside_of_a_block(weir, rng):
    """Half of the weights lie before the middle of the ninth block."""

    def program(params, x):
        for index in range(17):
            x = x + jnp.tanh(x @ params[f"up{index}"]) @ params[f"down{index}"]
        return x

    params = {f"up{index}": rng.matrix(16, 64) for index in range(17)}
    params |= {f"down{index}": rng.matrix(64, 16) for index in range(17)}
    module = weir.check(Case(program, (rng.normal(1, 16),), params, atol=1e-4), "--split", 2)
    assert transfers(module) == [(0, 1, 16 * 4)]


def test_micro_batches_form_a_pipeline(weir, rng):
    def program(params, batches):
        return [layers(params, x) for x in batches]

    case = Case(program, (list(rng.normal(3, 1, WIDTH)),), layer_weights(rng, 4))
    module = weir.check(case, "--split", 2)
    assert layers_held(module) == [2, 2]
    assert sorted(p["device"] for p in module.plan()["partitions"]) == [0, 0, 0, 1, 1, 1]


def test_a_broadcast_is_made_again_and_not_sent(weir, rng):
    def program(params, x, scale):
        for weight in params.values():
            x = jnp.tanh(x @ weight) * scale
        return x

    case = Case(program, (rng.normal(1, WIDTH), np.float32(0.5)), layer_weights(rng, 4))
    assert transfers(weir.check(case, "--split", 2)) == [(0, 1, 4), (0, 1, ROW_BYTES)]


def test_each_layers_cache_lives_with_its_layer(weir, rng):
    def program(params, x, caches):
        updated = []
        for weight, cache in zip(params.values(), caches, strict=True):
            updated.append(lax.dynamic_update_slice(cache, x @ weight, (3, 0)))
            x = jnp.tanh(updated[-1].mean(0, keepdims=True))
        return x, updated

    inputs = (rng.normal(1, WIDTH), list(rng.normal(4, 16, WIDTH)))
    module = weir.check(Case(program, inputs, layer_weights(rng, 4), donate=(2,)), "--split", 2)
    assert [value["device"] for value in module.plan()["inputs"]] == [0, 0, 0, 1, 1]
    assert [value["device"] for value in module.plan()["outputs"]] == [1, 0, 0, 1, 1]
    assert transfers(module) == [(0, 1, ROW_BYTES)]


def test_a_cache_that_stacks_all_layers_is_never_sent(weir):
    size = replace(models.SMALL_SIZES["gpt2_decode"], layers=4, cache=256)
    module = weir.check(models.suite.build("gpt2_decode", size=size), "--split", 2)
    one_layers_keys = size.batch * size.cache * size.width * 4
    assert 0 < sum(sent for _, _, sent in transfers(module)) < one_layers_keys


def test_functions_are_cut_alike(weir, rng):
    """On its own, `front` would be cut after its third layer."""

    def front(params, x):
        return layers({f"w{index}": params[f"w{index}"] for index in range(6)}, x)

    params, x = layer_weights(rng, 8), rng.normal(1, WIDTH)
    cases = {f.__name__: Case(f, (x,), params).export() for f in (front, layers)}
    texts = {name: case.text for name, case in cases.items()}
    module = weir.compile(texts, "--split", 2, weights=params)
    assert layers_held(module, "layers") == [4, 4]
    assert transfers(module, "front") == [(0, 1, ROW_BYTES)]
    for name, case in cases.items():
        assert_close(module.run(x, function=name), case.expected, case.rtol, case.atol)


def test_a_loop_runs_whole_in_one_stage(weir, rng):
    def program(params, x):
        y = jnp.tanh(x @ params["w0"])
        return lax.fori_loop(0, 3, lambda _, z: jnp.tanh(z @ params["w1"]) + y + x, y)

    case = Case(program, (rng.normal(1, WIDTH),), layer_weights(rng, 2))
    assert layers_held(weir.check(case, "--split", 2)) == [1, 1]


def scan_over_layers(params, x):
    return lax.scan(lambda y, w: (jnp.tanh(y @ w), None), x, params["stack"])[0]


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        (scan_over_layers, "this loop reads 100% of the weights"),
        (lambda params, x: x @ params["stack"], "there is only 1"),
        (lambda params, x: transfer(x, device=1) @ params["stack"], "places work by hand"),
    ],
)
def test_says_why_a_program_cannot_be_split(weir, rng, program, cause):
    case = Case(program, (rng.normal(1, 8),), {"stack": rng.matrix(4, 8, 8)})
    with pytest.raises(ToolError, match=f"cannot split the program over 2 devices: .*{cause}"):
        weir.check(case, "--split", 2)


def test_a_program_without_weights_cannot_be_split(weir, rng):
    with pytest.raises(ToolError, match="--weights"):
        weir.check(Case(jnp.tanh, (rng.normal(8),)), "--split", 2)

"""Varying sizes in the Python package. CUDA is its test double, and Vulkan a software device."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.e2e.cases.case import Random
from tests.e2e.support.python_package import assert_matches, run_script, weir
from tests.e2e.support.vulkan_counts import find_loader

random = Random()
PARAMS = {"w": random.normal(6, 6)}
DIMS = {"batch": (1, 8), "n": range(1, 41)}


def specs(*shapes, constraints=()):
    scope = jax.export.SymbolicScope(constraints)
    return [
        jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape, scope=scope), np.float32)
        for shape in shapes
    ]


def layer(params, x, scale):
    y = jnp.tanh(x @ params["w"]) * scale[:, None, None]
    return {"y": y, "mean": y.mean(1)}


def inputs(batch, n):
    return random.normal(batch, n, 6), random.normal(batch)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("modules")
    examples = specs("batch, n, 6", "batch")
    model = weir.compile(
        layer, PARAMS, *examples, weights=PARAMS, dims=DIMS, target="cpu,cuda,vulkan"
    )
    model.save(folder / "layer.weir", weights=folder / "layer.safetensors")
    return folder


@pytest.fixture(scope="module")
def model(folder):
    files = folder / "layer.weir", folder / "layer.safetensors"
    return weir.load(files[0], weights=files[1], device="cpu:stress=1")


def test_a_saved_module_takes_any_kind_of_array_at_any_size(model):
    for size in [(8, 40), (1, 1), (3, 17)]:
        x, scale = inputs(*size)
        for convert in (np.asarray, jnp.asarray, model.put, model.from_dlpack):
            assert_matches(model(convert(x), scale=convert(scale)), layer(PARAMS, x, scale))


def test_results_chain_and_leave_at_their_true_size(model):
    x, scale = inputs(3, 5)
    y = model(model(x, scale)["y"], scale)["y"]
    assert_matches(y, layer(PARAMS, layer(PARAMS, x, scale)["y"], scale)["y"])
    for array in (np.asarray(y), np.from_dlpack(y), np.from_dlpack(y, copy=True)):
        np.testing.assert_array_equal(array, y.numpy(), strict=True)


def test_ports_and_functions_give_their_ranges(model):
    main = model["main"]
    assert main.dims == {"batch": range(1, 9), "n": range(1, 41)}
    assert main.inputs[0].shape == (8, 40, 6)
    assert main.inputs[0].extents == (weir.Extent(0, "batch", 1, 8), weir.Extent(1, "n", 1, 40))
    assert "(x: float32[batch,n,6], scale: float32[batch]) ->" in repr(main)


def test_wrong_sizes_are_refused_by_name(model):
    with pytest.raises(weir.Error, match=r"axis 1 makes dimension 'n' 41, expected 1\.\.40"):
        model(*inputs(2, 41))
    with pytest.raises(weir.Error, match=r"'scale'.*to be batch = 2.*axis 0 of input 0 \('x'\)"):
        model(inputs(2, 4)[0], random.normal(3))
    for shape in [(2, 4, 5), (2, 4), (2, 4, 6, 1)]:
        with pytest.raises(TypeError, match=r"expected float32\[batch,n,6\]"):
            model(random.normal(*shape), random.normal(2))


def test_an_export_with_choices_and_a_constraint():
    def join(x, y):
        return jnp.concatenate([x[: y.shape[0]], y])

    exported = jax.export.export(jax.jit(join))(*specs("2*a", "b", constraints=["2*a >= b"]))
    model = weir.compile(exported, dims={"a": [1, 4, 2], "b": (1, 8)})
    assert model["main"].dims["a"] == {1, 2, 4}
    x, y = random.normal(4), random.normal(3)
    assert_matches(model(x, y), join(x, y))
    for sizes, text in [
        ((6, 3), "dimension 'a' 3, expected one of 1,2,4"),
        ((5, 3), r"to be 2\*a = 4"),
        ((4, 5), r"break the constraint .*'b' \(1\.\.8\) is 5"),
    ]:
        with pytest.raises(weir.Error, match=text):
            model(*map(random.normal, sizes))


def test_jax_knows_the_bounds():
    table = random.normal(16, 6)

    def embed(x):
        return x + jnp.asarray(table)[: x.shape[0]]

    (example,), x = specs("n, 6"), random.normal(5, 6)
    assert "tensor<?x6xf32>" in weir.export(embed, example, dims={"n": (1, 16)})
    assert_matches(weir.compile(embed, example, dims={"n": (1, 16)})(x), embed(x))


def test_a_function_may_hold_its_examples_symbols():
    (example,) = specs("n, 6")
    text = weir.export(lambda x: x.reshape(example.shape[0], 2, 3), example, dims={"n": 4})
    assert "tensor<?x2x3xf32>" in text


def test_a_donated_argument_is_updated_in_place():
    step = jax.jit(lambda total, x: total + x, donate_argnums=0)
    model = weir.compile(step, *specs("n", "n"), dims={"n": (1, 50)}, device="cpu:stress=1")
    x = random.normal(7)
    first = model(x, x)
    assert_matches(model(first, x), 3 * x)
    with pytest.raises(weir.Error, match="was donated"):
        first.wait()


def test_shards_come_from_any_layout_at_any_size():
    options = {"mesh": {"d": 2}, "shard": {"x": "d,_"}, "device": "cpu:stress=1,cpu:stress=2"}
    model = weir.compile(
        lambda x: 2 * x, *specs("a, b"), dims={"a": (1, 8), "b": (1, 9)}, **options
    )
    columns = weir.Sharding((1, 2), (1, 0))
    for shape in [(8, 9), (1, 1), (5, 4), (2, 7)]:
        x = random.normal(*shape)
        parts = [x[columns.index(shape, device)].copy() for device in range(2)]
        for given in (x, model.put(x, 1), model.from_shards(parts, shape, columns)):
            result = model(model(given))
            assert_matches(result, 4 * x)
            for device, shard in enumerate(result.shards):
                assert_matches(shard, 4 * x[result.tiling.index(shape, device)])


@pytest.mark.parametrize(
    ("sizes", "error", "text"),
    [
        ([1, 32], ValueError, r"ambiguous; write \(1, 32\) for a range, or \{1, 32\}"),
        ((1, 8, 32), TypeError, "expected a size, a range"),
        ((8, 1), ValueError, "allows no size"),
        (range(0), ValueError, "allows no size"),
        (-1, ValueError, "found -1, expected a size from 0"),
        (True, TypeError, "found True"),
        ((1, 2.5), TypeError, "found 2.5"),
    ],
)
def test_unclear_sizes_are_refused(sizes, error, text):
    with pytest.raises(error, match=r"dims\['n'\]: .*" + text):
        weir.compile(jnp.tanh, *specs("n"), dims={"n": sizes})


# `counts()` must not change once the first calls have been made.
WARM_CALLS = """
import numpy as np, weir
model = weir.load("layer.weir", weights="layer.safetensors", device=device)
w = np.load("w.npy")
def check(batch, n):
    x, scale = np.full((batch, n, 6), n / 50, "f"), np.ones(batch, "f")
    before, y = counts(), x
    for _ in range(2):
        y = model(y, scale)["y"].wait()
    is_unchanged = counts() == before
    np.testing.assert_allclose(y.numpy(), np.tanh(np.tanh(x @ w) @ w), 1e-4, 1e-4)
    return is_unchanged
check(2, 2), check(2, 2)
print([check(*size) for size in [(8, 40), (1, 1), (3, 17), (5, 32)]])
"""


def test_on_cuda_a_warm_call_builds_and_allocates_nothing_and_stays_there(cuda_double, folder):
    np.save(folder / "w.npy", PARAMS["w"])
    counts = """
from tests.e2e.python.cuda_library import count
device, names = "cuda", "GraphCreate ModuleLoadDataEx MemAlloc MemHostAlloc MemcpyDtoHAsync"
counts = lambda: [count("cu" + name) for name in names.split()]"""
    script = counts + WARM_CALLS + "assert all(counts())"
    assert run_script(script, cwd=folder) == "[True, True, True, True]\n"


def test_on_vulkan_a_warm_call_records_and_allocates_nothing(pytestconfig, folder):
    np.save(folder / "w.npy", PARAMS["w"])
    counts = """
from tests.e2e.support.vulkan_counts import Counter
device = "vulkan"
counts = lambda: [*Counter()._read("recordings"), *Counter()._read("allocations")]"""
    loader = find_loader(pytestconfig.option)
    printed = run_script(
        counts + WARM_CALLS + "assert all(counts())", folder, LD_LIBRARY_PATH=loader
    )
    assert printed == "[True, True, True, True]\n"

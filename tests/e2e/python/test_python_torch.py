"""The Python package, against PyTorch. `build_tools/test_torch.sh` installs it, and runs these."""

import copy
import re

import jax
import numpy as np
import pytest

from tests.e2e.support.python_package import run_script, weir

torch = pytest.importorskip("torch")
pytest.importorskip("torchax")
nn = torch.nn


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def as_module(model):
    return model if isinstance(model, nn.Module) else Function(model)


def assert_matches(model, *inputs, examples=None, weights=None, **tolerances):
    """Compares the compiled model's values and types with PyTorch's."""
    model = as_module(model).eval()
    found = weir.compile(model, *(examples or inputs), weights=weights)(*inputs)
    found = torch.utils._pytree.tree_map_only(weir.Tensor, torch.from_dlpack, found)
    torch.testing.assert_close(found, model(*inputs), **tolerances)


def save(tensors, folder):
    from safetensors.torch import save_file

    save_file({key: t.clone() for key, t in tensors.items()}, folder / "model.safetensors")
    return folder / "model.safetensors"


class Tagger(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = torch.nn.Embedding(11, 8)
        self.norm = torch.nn.BatchNorm1d(8)
        self.head = torch.nn.Linear(8, 11)
        self.head.weight = self.embedding.weight
        self.norm.running_mean.normal_()
        self.eval()

    def forward(self, tokens, extras, *, repeat, mask):
        hidden = self.norm(self.embedding(tokens)) * extras["scale"] + extras["bias"] * repeat
        return {"logits": self.head(hidden) * mask, "rest": [hidden.sum(), hidden]}


@pytest.mark.parametrize("from_file", [False, True])
def test_exported_program_keeps_its_arguments_and_results(from_file, tmp_path):
    model = Tagger()
    args = (torch.tensor([1, 7, 3]), {"scale": torch.randn(8), "bias": torch.randn(8)})
    kwargs = {"repeat": 3, "mask": torch.rand(3, 11) > 0.5}
    file = save({f"base.{key}": tensor for key, tensor in model.state_dict().items()}, tmp_path)
    program = torch.export.export(model, args, kwargs)
    module = weir.compile(program, weights=file if from_file else None)
    found, expected = module(*args, **kwargs), model(*args, **kwargs)
    found = torch.utils._pytree.tree_map(torch.from_dlpack, found)
    torch.testing.assert_close(found, expected, rtol=1e-5, atol=1e-5)


def test_untied_model_runs_from_a_file_of_tied_weights(tmp_path):
    from safetensors.torch import save_model

    model, x = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3)), torch.randn(2, 3)
    model[1].weight = model[0].weight
    save_model(model, file := str(tmp_path / "model.safetensors"))
    model[1].weight = nn.Parameter(model[0].weight.detach().clone())
    torch.testing.assert_close(torch.from_dlpack(weir.compile(model, x, weights=file)(x)), model(x))


def test_module_without_weights_takes_strided_bfloat16():
    x = torch.randn(4, 3).bfloat16().T
    module = weir.compile(torch.nn.ReLU(), x)
    assert torch.equal(torch.from_dlpack(module(input=x)), x.relu())


def test_jax_function_takes_pytorch_tensors():
    x = torch.randn(5, requires_grad=True)
    np.testing.assert_array_equal(weir.compile(lambda x: -x, x)(x), -x.detach().numpy())


def test_tensors_are_shared_both_ways():
    x = torch.randn(5, dtype=torch.bfloat16, requires_grad=True)
    module = weir.compile(torch.nn.ReLU(), x.detach())
    assert torch.from_dlpack(module.from_dlpack(x, copy=False)).data_ptr() == x.data_ptr()
    lazy = torch.tensor([1 + 2j]).conj()
    assert module.from_dlpack(lazy).tolist() == [1 - 2j]
    with pytest.raises(BufferError, match="lazy view"):
        module.from_dlpack(lazy, copy=False)


def test_pytorch_without_cuda_gets_a_cuda_result_on_the_host(cuda_double):
    script = """
        import numpy as np, torch, weir
        x = np.ones(3, np.float32)
        print(torch.from_numpy(weir.compile(lambda x: -x, x, device="cuda")(x).numpy()).sum())"""
    if torch.cuda.is_available():
        pytest.skip("this PyTorch has CUDA")
    assert run_script(script) == "tensor(-3.)\n"


# Changes in place, and random numbers.


class Accumulator(nn.Module):
    def __init__(self, is_buffer):
        super().__init__()
        if is_buffer:
            self.register_buffer("total", torch.zeros(3))
        else:
            self.total = nn.Parameter(torch.zeros(3), requires_grad=False)

    def forward(self, x):
        return self.total.add_(x.sum(0)) * 2


class Normalizer(nn.Module):
    def forward(self, pixels):
        pixels[1:] -= 0.5
        return pixels * 4


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nn.BatchNorm1d(3), "changes the buffer 'running_mean'.*eval"),
        (lambda: Accumulator(is_buffer=True), "changes the buffer 'total'"),
        (lambda: Accumulator(is_buffer=False), "changes the parameter 'total'"),
        (Normalizer, "changes the input 'pixels'"),
        (lambda: nn.ReLU(inplace=True), "changes the input 'input'"),
        (lambda: nn.Sequential(nn.Dropout()), "Dropout '0' draws random numbers.*eval"),
        (lambda: Function(torch.randn_like), "randn_like.* draws random numbers"),
    ],
)
def test_effects_are_refused_without_happening(make, message):
    model, x = make(), torch.randn(4, 3)
    before = copy.deepcopy((model.state_dict(), x, torch.get_rng_state()))
    with pytest.raises(weir.CompileError, match=message):
        weir.compile(model, x)
    torch.testing.assert_close((model.state_dict(), x, torch.get_rng_state()), before)


def test_changes_to_intermediate_values_are_fine():
    assert_matches(nn.Sequential(nn.Linear(3, 3), nn.ReLU(inplace=True)), torch.randn(4, 3))


# What the export fixes.


def test_python_number_must_be_the_examples():
    x = torch.randn(3)
    model = Function(lambda x, scale, options: x * scale + options["shift"] * options["on"])
    options = {"shift": 0.5, "on": True}
    module = weir.compile(model, x, 2, options)
    torch.testing.assert_close(torch.from_dlpack(module(x, 2, options)), x * 2 + 0.5)
    for scale, changes in [
        (3, {}),
        (2, {"shift": 0.25}),
        (2, {"on": False}),
        (torch.tensor(3), {}),
    ]:
        with pytest.raises((TypeError, ValueError), match="expected"):
            module(x, scale, options | changes)


def test_one_tensor_may_be_the_example_of_two_inputs():
    x, y, model = torch.randn(3), torch.randn(3), Function(torch.sub)
    assert_matches(model, x, y, examples=(x, x))
    with pytest.raises(weir.CompileError, match=r"are one tensor.*clone"):
        weir.compile(torch.export.export(model, (x, x)))


def test_program_that_has_lost_its_examples_compiles():
    model, x = nn.Linear(3, 2), torch.randn(4, 3)
    program = torch.export.export(model, (x,), dynamic_shapes=[{0: torch.export.Dim("batch")}])
    program.example_inputs = None
    torch.testing.assert_close(torch.from_dlpack(weir.compile(program)(x)), model(x))


# Checkpoints.


class TwoNorms(nn.Module):
    """The weights of the two norms are equal, but not tied."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.LayerNorm(3), nn.BatchNorm1d(3)
        self.dense, self.unused = nn.Linear(3, 3), nn.Linear(3, 3)
        self.register_buffer("table", torch.randn(3), persistent=False)

    def forward(self, x):
        return self.second(self.dense(self.first(x))) + self.table


@pytest.mark.parametrize(
    ("key", "change", "message"),
    [
        ("dense.bias", None, "lacks the parameter 'dense.bias'"),
        ("first.weight", None, "lacks the parameter 'first.weight'"),
        ("dense.weight", torch.neg, "parameter 'dense.weight' .* has other values"),
        ("dense.weight", torch.Tensor.half, r"is float16\[3,3\], and the model's float32"),
        ("second.running_var", torch.exp, "buffer 'second.running_var' .* has other values"),
    ],
)
def test_tensor_that_the_checkpoint_lacks_is_refused(tmp_path, key, change, message):
    model = TwoNorms().eval()
    state = model.state_dict()
    if change:
        state[key] = change(state[key])
    else:
        del state[key]
    with pytest.raises(weir.CompileError, match=message):
        weir.export(model, torch.randn(4, 3), weights=save(state, tmp_path))


def test_checkpoint_may_lack_buffers_and_unused_parameters(tmp_path):
    model = TwoNorms()
    state = {key: t for key, t in model.named_parameters() if not key.startswith("unused")}
    assert_matches(model, torch.randn(4, 3), weights=save(state, tmp_path))


# Types.


def test_int64_is_computed_as_int64():
    def mix(n):
        hashed = (n * 6364136223846793005 + 1442695040888963407) >> 7
        return hashed % 1000003, n.sum(), n // 7, n.argmax() << 40, torch.arange(3) * 2**33, n / 3

    assert_matches(mix, torch.tensor([2**40 + 1, -5, 2**31]), examples=[torch.tensor([1, 2, 3])])
    assert not jax.config.jax_enable_x64


def test_64_bit_weights_keep_their_bits(tmp_path):
    model = nn.Linear(3, 2).double()
    model.register_buffer("offset", torch.tensor([2**50 + 1]))
    model.register_forward_hook(lambda self, _, y: (y, self.offset + y.argmax()))
    x, file = torch.randn(4, 3).double(), save(model.state_dict(), tmp_path)
    assert_matches(model, x, weights=file, rtol=1e-14, atol=1e-14)


@pytest.mark.parametrize("is_enabled", [False, True])
def test_float32_program_gets_no_float64(is_enabled):
    model = Function(lambda n, x: (n / 2 + torch.ones(3) + n.sqrt() + x[n] * 0.1, x.argmax()))
    with jax.enable_x64(is_enabled):
        text = weir.export(model, torch.tensor([0, 2, 1]), torch.randn(3))
    assert set(re.findall(r"[<x](b?f\d+)>", text)) == {"f32"}


def test_narrow_types_are_widened_as_in_pytorch():
    """The examples are too small to overflow, so no comparison could notice."""
    norm = nn.LayerNorm(64).half()

    def widen(pixels, x):
        return pixels.cumsum(0), pixels.sum(), pixels * 0.5, norm(x), x.std(), x / 1e5

    inputs = torch.full((9,), 200, dtype=torch.uint8), (torch.randn(2, 64) * 300).half()
    assert_matches(widen, *inputs, examples=[x // 100 for x in inputs])


# The comparison with PyTorch.


@pytest.mark.parametrize(
    ("make", "shape", "message"),
    [
        (
            lambda: nn.ConvTranspose2d(4, 6, 3, 2, groups=2),
            (1, 4, 5, 5),
            r"converts aten.convolution.default in ConvTranspose2d '1' wrongly.* elements differ",
        ),
        (lambda: nn.AvgPool2d(3, 2, ceil_mode=True), (1, 1, 8, 8), "aten.avg_pool2d.* wrongly"),
        (
            lambda: nn.Upsample(scale_factor=(1.1, 1.5)),
            (1, 1, 5, 6),
            "upsample_nearest2d.* wrongly",
        ),
        (lambda: nn.LSTM(3, 4), (5, 2, 3), r"aten.lstm.* wrongly.*expected \[1, 2, 4\]"),
        (lambda: nn.AdaptiveMaxPool2d((3, 4)), (1, 2, 7, 9), "convert aten.adaptive_max_pool2d"),
        (lambda: Function(torch.nonzero), (3,), "convert aten.nonzero.* at .*test_python_torch.py"),
    ],
)
@pytest.mark.filterwarnings("ignore:The tensor attributes")  # PyTorch's, on exporting an LSTM.
def test_op_that_does_not_convert_is_named(make, shape, message):
    program = torch.export.export(nn.Sequential(nn.Tanh(), make()), (torch.randn(shape),))
    with pytest.raises(weir.CompileError, match=message):
        weir.compile(program)


def test_wrong_op_is_found_in_16_bits_too():
    with pytest.raises(weir.CompileError, match="avg_pool2d"):
        weir.export(nn.AvgPool2d(3, 2, ceil_mode=True), torch.ones(1, 1, 8, 8).bfloat16())


def test_examples_that_pytorch_cannot_run_are_refused():
    with pytest.raises(weir.CompileError, match="PyTorch fails on the example inputs: IndexError"):
        weir.export(nn.Embedding(3, 2), torch.tensor([7]))


class Ranker(nn.Module):
    """A model whose argsort changes with any difference in rounding."""

    def __init__(self):
        super().__init__()
        layer = nn.TransformerEncoderLayer(48, 4, 96, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 3, enable_nested_tensor=False)

    def forward(self, x):
        y = self.encoder(x)
        return y, y.argsort(-1)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_rounding_raises_no_alarm_and_comparing_changes_nothing(dtype):
    model, x = Ranker().to(dtype).eval(), torch.randn(2, 30, 48).to(dtype)
    before = copy.deepcopy((model.state_dict(), x, torch.get_rng_state()))
    found, _ = weir.compile(model, x)(x)
    after = (model.state_dict(), x, torch.get_rng_state())
    torch.testing.assert_close(after, before, rtol=0, atol=0)
    assert all(parameter.grad is None for parameter in model.parameters())
    exact = copy.deepcopy(model).double()(x.double())[0]
    errors = [(y.double() - exact).norm() for y in (torch.from_dlpack(found), model(x)[0])]
    assert errors[0] < 2 * errors[1]


@pytest.mark.parametrize(
    ("model", "make_input"),
    [
        (lambda x: (x - x.mean()).sum(), lambda: torch.randn(1000)),
        (nn.LayerNorm(77, eps=1e-12), lambda: torch.full((2, 77), 0.3)),
        (lambda x: (x.topk(5).indices, x.argsort(descending=True)), lambda: torch.ones(40)),
        (lambda x: (x.log(), x.softmax(0), 1 / x), lambda: torch.tensor([0, -1, -torch.inf])),
    ],
    ids=["cancelling_sum", "norm_of_a_constant", "ties", "not_finite"],
)
def test_ill_conditioned_examples_raise_no_alarm(model, make_input):
    assert "func.func public @main" in weir.export(as_module(model), make_input())


@pytest.mark.download
@pytest.mark.parametrize("model", ["minilm", "resnet50", "vit", "whisper", "t5"])
def test_sample_runs_a_published_checkpoint(pytestconfig, tmp_path, monkeypatch, capsys, model):
    pytest.importorskip("transformers")
    from samples.pytorch import run

    flags = ["--bin", str(pytestconfig.option.bin), "--out", str(tmp_path)]
    monkeypatch.setattr("sys.argv", ["run", model, "--device", pytestconfig.option.target, *flags])
    run.main()  # It exits if the difference is too large.
    assert "largest difference from PyTorch" in capsys.readouterr().out

"""The Python package, against PyTorch. These run where torch and torchax are installed."""

import numpy as np
import pytest

weir = pytest.importorskip("weir", reason="the build has no WEIR_BUILD_PYTHON")
torch = pytest.importorskip("torch")
pytest.importorskip("torchax")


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
    from safetensors.torch import save_file

    model, file = Tagger(), tmp_path / "model.safetensors"
    args = (torch.tensor([1, 7, 3]), {"scale": torch.randn(8), "bias": torch.randn(8)})
    kwargs = {"repeat": 3, "mask": torch.rand(3, 11) > 0.5}
    save_file({f"base.{key}": tensor.clone() for key, tensor in model.state_dict().items()}, file)
    program = torch.export.export(model, args, kwargs)
    module = weir.compile(program, weights=file if from_file else None)
    found, expected = module(*args, **kwargs), model(*args, **kwargs)
    found = torch.utils._pytree.tree_map(torch.from_dlpack, found)
    torch.testing.assert_close(found, expected, rtol=1e-5, atol=1e-5)


def test_module_without_weights_takes_strided_bfloat16():
    x = torch.randn(4, 3).bfloat16().T
    module = weir.compile(torch.nn.ReLU(), x)
    assert torch.equal(torch.from_dlpack(module(input=x)), x.relu())


def test_jax_function_takes_pytorch_tensors():
    x = torch.randn(5, requires_grad=True)
    np.testing.assert_array_equal(weir.compile(lambda x: -x, x)(x), -x.detach().numpy())


@pytest.mark.download
@pytest.mark.parametrize("model", ["minilm", "resnet50", "vit", "whisper", "t5"])
def test_sample_runs_a_published_checkpoint(pytestconfig, tmp_path, monkeypatch, capsys, model):
    pytest.importorskip("transformers")
    from samples.pytorch import run

    flags = ["--bin", str(pytestconfig.option.bin), "--out", str(tmp_path)]
    monkeypatch.setattr("sys.argv", ["run", model, "--device", pytestconfig.option.target, *flags])
    run.main()  # It exits if the difference is too large.
    assert "largest difference from PyTorch" in capsys.readouterr().out

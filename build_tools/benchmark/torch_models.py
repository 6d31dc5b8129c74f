"""The inference cases of `tests/e2e/cases/models.py` in PyTorch.

The benchmark exports these models for ONNX Runtime, and the GPU check times them eagerly. They use
PyTorch's own layers, since ONNX Runtime's fusions match what those layers export to. A model's
`size` has the same fields as in `models.py`, which is not imported because it needs JAX.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F  # noqa: N812

Params: TypeAlias = Mapping[str, Tensor]
OPSET = 23  # The first with Attention and RMSNormalization.


def linear(params: Params, name: str, x: Tensor) -> Tensor:
    return F.linear(x, params[f"{name}.weight"], params.get(f"{name}.bias"))


def layer_norm(params: Params, name: str, x: Tensor, epsilon: float = 1e-5) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], params[f"{name}.weight"], params[f"{name}.bias"], epsilon)


def split_heads(x: Tensor, heads: int) -> Tensor:
    return x.reshape(*x.shape[:2], heads, -1).transpose(1, 2)


def attend(q: Tensor, k: Tensor, v: Tensor, **options: Any) -> Tensor:
    return F.scaled_dot_product_attention(q, k, v, **options).transpose(1, 2).flatten(2)


def gpt2(size: Any, params: Params, x: Tensor, attention: Callable[..., Tensor]) -> Tensor:
    """The last token's logits. `attention` takes the layer's number, and q, k and v."""

    def dense(name: str, y: Tensor) -> Tensor:
        product = torch.addmm(params[f"{name}.bias"], y.flatten(0, 1), params[f"{name}.weight"])
        return product.reshape(*y.shape[:2], -1)

    for layer in range(size.layers):
        block = f"h.{layer}"
        qkv = dense(f"{block}.attn.c_attn", layer_norm(params, f"{block}.ln_1", x))
        attended = attention(layer, *(split_heads(part, size.heads) for part in qkv.chunk(3, -1)))
        x = x + dense(f"{block}.attn.c_proj", attended)
        hidden = dense(f"{block}.mlp.c_fc", layer_norm(params, f"{block}.ln_2", x))
        x = x + dense(f"{block}.mlp.c_proj", F.gelu(hidden, approximate="tanh"))
    return linear(params, "wte", layer_norm(params, "ln_f", x[:, -1]))


def gpt2_prefill(size: Any, params: Params, input_ids: Tensor) -> Tensor:
    x = F.embedding(input_ids, params["wte.weight"]) + params["wpe.weight"][: input_ids.shape[1]]
    return gpt2(size, params, x, lambda _, q, k, v: attend(q, k, v, is_causal=True))


def gpt2_decode(
    size: Any, params: Params, input_ids: Tensor, position: Tensor, *caches: Tensor
) -> tuple[Tensor, ...]:
    """Takes each layer's keys and then each layer's values, so that all are updated in place."""
    updated = list(caches)
    visible = (torch.arange(caches[0].shape[2]) <= position).reshape(1, 1, 1, -1)

    def attention(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        keys, values = layer, layer + len(caches) // 2
        slot = position.long().expand(k.shape)
        updated[keys] = caches[keys].scatter(2, slot, k)
        updated[values] = caches[values].scatter(2, slot, v)
        return attend(q, updated[keys], updated[values], attn_mask=visible)

    x = F.embedding(input_ids, params["wte.weight"]) + F.embedding(position, params["wpe.weight"])
    logits = gpt2(size, params, x, attention)
    return logits, *updated


def minilm(
    size: Any, params: Params, input_ids: Tensor, mask: Tensor, token_types: Tensor
) -> Tensor:
    tokens = input_ids.shape[1]
    x = (
        F.embedding(input_ids, params["embeddings.word_embeddings.weight"])
        + params["embeddings.position_embeddings.weight"][:tokens]
        + F.embedding(token_types, params["embeddings.token_type_embeddings.weight"])
    )
    x = layer_norm(params, "embeddings.LayerNorm", x, 1e-12)
    weights = mask.to(x.dtype)
    bias = (1 - weights) * torch.finfo(x.dtype).min
    bias = bias[:, None, None, :].expand(-1, 1, tokens, -1)
    for layer in range(size.layers):
        block = f"encoder.layer.{layer}"
        q, k, v = (
            split_heads(linear(params, f"{block}.attention.self.{name}", x), size.heads)
            for name in ("query", "key", "value")
        )
        x = x + linear(params, f"{block}.attention.output.dense", attend(q, k, v, attn_mask=bias))
        x = layer_norm(params, f"{block}.attention.output.LayerNorm", x, 1e-12)
        hidden = F.gelu(linear(params, f"{block}.intermediate.dense", x))
        x = x + linear(params, f"{block}.output.dense", hidden)
        x = layer_norm(params, f"{block}.output.LayerNorm", x, 1e-12)
    return (x * weights[..., None]).sum(1) / weights.sum(1, keepdim=True)


def conv_norm(params: Params, conv: str, norm: str, x: Tensor, stride: int = 1) -> Tensor:
    kernel = params[f"{conv}.weight"]
    x = F.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
    names = ("running_mean", "running_var", "weight", "bias")
    return F.batch_norm(x, *(params[f"{norm}.{name}"] for name in names))


def resnet18(size: Any, params: Params, image: Tensor) -> Tensor:
    x = F.max_pool2d(conv_norm(params, "conv1", "bn1", image, stride=2).relu(), 3, 2, 1)
    for stage in range(1, len(size.channels) + 1):
        for block in (f"layer{stage}.0", f"layer{stage}.1"):
            shortcut, stride = x, 1
            if f"{block}.downsample.0.weight" in params:
                stride = 2
                shortcut = conv_norm(params, f"{block}.downsample.0", f"{block}.downsample.1", x, 2)
            x = conv_norm(params, f"{block}.conv1", f"{block}.bn1", x, stride).relu()
            x = (conv_norm(params, f"{block}.conv2", f"{block}.bn2", x) + shortcut).relu()
    return linear(params, "fc", F.adaptive_avg_pool2d(x, 1).flatten(1))


@cache
def rotary_tables(tokens: int, head_width: int, dtype: torch.dtype) -> list[Tensor]:
    frequencies = 10000.0 ** (-np.arange(0, head_width, 2) / head_width)
    angles = np.tile(np.outer(np.arange(tokens), frequencies), 2)
    return [torch.tensor(wave(angles), dtype=dtype) for wave in (np.cos, np.sin)]


def llama_block(size: Any, params: Params, x: Tensor) -> Tensor:
    project = partial(linear, params)
    cos, sin = rotary_tables(x.shape[1], size.width // size.heads, x.dtype)

    def rotary(y: Tensor) -> Tensor:
        low, high = y.chunk(2, -1)
        return y * cos + torch.cat([-high, low], -1) * sin

    for layer in range(size.layers):
        y = F.rms_norm(x, x.shape[-1:], params[f"{layer}.input_layernorm.weight"], 1e-5)
        q = rotary(split_heads(project(f"{layer}.self_attn.q_proj", y), size.heads))
        k = rotary(split_heads(project(f"{layer}.self_attn.k_proj", y), size.kv_heads))
        v = split_heads(project(f"{layer}.self_attn.v_proj", y), size.kv_heads)
        attended = attend(q, k, v, is_causal=True, enable_gqa=True)
        x = x + project(f"{layer}.self_attn.o_proj", attended)
        y = F.rms_norm(x, x.shape[-1:], params[f"{layer}.post_attention_layernorm.weight"], 1e-5)
        gated = F.silu(project(f"{layer}.mlp.gate_proj", y)) * project(f"{layer}.mlp.up_proj", y)
        x = x + project(f"{layer}.mlp.down_proj", gated)
    return x


def tiny_mlp(size: Any, params: Params, x: Tensor) -> Tensor:
    x = linear(params, "layers.0", x)
    for layer in range(1, len(params) // 2):
        x = linear(params, f"layers.{layer}", F.gelu(x, approximate="tanh"))
    return x


def matmul_1024(size: Any, params: Params, a: Tensor, b: Tensor) -> Tensor:
    return a @ b


def products(size: Any, params: Params, x: Tensor) -> Tensor:
    for key in sorted(params):
        x = F.linear(x, params[key])
    return x


def attention(size: Any, params: Params, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Tokens come before heads. One query sees all keys."""
    heads_first = (x.transpose(1, 2) for x in (q, k, v))
    return attend(*heads_first, is_causal=q.shape[1] > 1, enable_gqa=True)


def negate(size: Any, params: Params, x: Tensor) -> Tensor:
    return -x


def unstack(name: str, weights: Mapping[str, Any]) -> dict[str, Any]:
    """Llama's weights are stacked for a scan, and PyTorch has a set for each layer."""
    if name != "llama_block":
        return dict(weights)
    return {f"{i}.{key}": w for key, stack in weights.items() for i, w in enumerate(stack)}


class Model(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any], weights: Mapping[str, np.ndarray]) -> None:
        super().__init__()
        self.function = function
        self.names = list(weights)
        self.weights = torch.nn.ParameterList(
            torch.nn.Parameter(torch.tensor(w), requires_grad=False) for w in weights.values()
        )

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(dict(zip(self.names, self.weights, strict=True)), *inputs)


def export(
    name: str,
    size: Any,
    weights: Mapping[str, np.ndarray],
    inputs: Sequence[np.ndarray],
    path: Path,
    limits: Mapping[str, int] | None = None,
) -> None:
    """Writes the function called `name` to an ONNX file, with these weights and input shapes.

    `limits` makes the leading axes of every input dynamic, with these names and largest sizes.
    """
    model = Model(partial(globals()[name], size), unstack(name, weights)).eval()
    arguments = tuple(map(torch.tensor, inputs))
    dims = [torch.export.Dim(key, max=limit) for key, limit in (limits or {}).items()]
    shapes = {"inputs": (dict(enumerate(dims)),) * len(inputs)} if dims else None
    torch.onnx.export(
        model, arguments, path, opset_version=OPSET, dynamic_shapes=shapes, verbose=False
    )

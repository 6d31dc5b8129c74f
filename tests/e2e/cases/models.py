"""Real architectures at real sizes, with seeded weights under their checkpoints' names."""

from dataclasses import dataclass
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tests.e2e.cases.case import Array, Case, Params, Random, Suite

suite = Suite()


@dataclass(frozen=True)
class TransformerSize:
    layers: int
    width: int
    heads: int
    hidden: int
    batch: int
    tokens: int
    vocabulary: int = 0
    positions: int = 0
    kv_heads: int = 0
    cache: int = 0

    @property
    def head_width(self) -> int:
        return self.width // self.heads


@dataclass(frozen=True)
class ResNetSize:
    batch: int = 1
    pixels: int = 224
    channels: tuple[int, ...] = (64, 128, 256, 512)
    classes: int = 1000


@dataclass(frozen=True)
class MlpSize:
    batch: int
    widths: tuple[int, ...]


GPT2_SMALL = TransformerSize(
    12, 768, 12, 3072, batch=1, tokens=128, vocabulary=50257, positions=1024, cache=256
)
MINILM_L6 = TransformerSize(6, 384, 12, 1536, batch=8, tokens=128, vocabulary=30522, positions=512)
SMOLLM_360M_SLICE = TransformerSize(4, 960, 15, 2560, batch=1, tokens=128, kv_heads=5)
RESNET18 = ResNetSize()
MNIST_MLP = MlpSize(batch=128, widths=(784, 1024, 1024, 10))
TINY_MLP = MlpSize(batch=1, widths=(64, 64, 64, 64))

# Megatron-style flags: GPT-2's matrices by columns and then by rows, on the mesh axis `model`.
GPT2_TENSOR_PARALLEL = (
    *("--shard", "*.c_attn.weight=_,model", "--shard", "*.c_fc.weight=_,model"),
    *("--shard", "*.c_proj.weight=model,_", "--shard", "wte.weight=model,_"),
)

# The `size` of each case in tests: quick, and mostly no multiple of a vector or a tile.
SMALL_TRANSFORMER = TransformerSize(
    4, 72, 6, 200, batch=2, tokens=19, vocabulary=211, positions=40, kv_heads=2, cache=33
)
SMALL_SIZES = {
    "gpt2_prefill": SMALL_TRANSFORMER,
    "gpt2_decode": SMALL_TRANSFORMER,
    "minilm": SMALL_TRANSFORMER,
    "llama_block": SMALL_TRANSFORMER,
    "resnet18": ResNetSize(batch=2, pixels=45, channels=(16, 24, 32, 40), classes=10),
    "mlp_train_step": MlpSize(batch=13, widths=(50, 70, 33, 10)),
    "tiny_mlp": TINY_MLP,
    "matmul_1024": 203,
}


# Layers shared by the models.


def linear_weights(rng: Random, name: str, fan_in: int, fan_out: int) -> Params:
    return {
        f"{name}.weight": rng.normal(fan_out, fan_in, scale=fan_in**-0.5),
        f"{name}.bias": rng.normal(fan_out, scale=0.1),
    }


def norm_weights(rng: Random, name: str, width: int) -> Params:
    return {
        f"{name}.weight": rng.normal(width, scale=0.1, mean=1.0),
        f"{name}.bias": rng.normal(width, scale=0.1),
    }


def linear(params: Params, name: str, x: Array) -> Array:
    return x @ params[f"{name}.weight"].T + params[f"{name}.bias"]


def layer_norm(params: Params, name: str, x: Array, epsilon: float = 1e-5) -> Array:
    centred = x - x.mean(-1, keepdims=True)
    scale = lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + epsilon)
    return centred * scale * params[f"{name}.weight"] + params[f"{name}.bias"]


def split_heads(x: Array, heads: int) -> Array:
    """[batch, tokens, width] to [batch, heads, tokens, width / heads]."""
    return x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2)


def attend(q: Array, k: Array, v: Array, visible: Array) -> Array:
    """Attention over split heads, which are merged again in the result."""
    scores = q @ k.swapaxes(-1, -2) * q.shape[-1] ** -0.5
    weights = jax.nn.softmax(jnp.where(visible, scores, jnp.finfo(scores.dtype).min))
    return (weights @ v).swapaxes(1, 2).reshape(q.shape[0], q.shape[2], -1)


# GPT-2. Its checkpoints store matrices as [in, out].


def gpt2_weights(rng: Random, size: TransformerSize) -> Params:
    width = size.width
    matrices = {
        "attn.c_attn": (width, 3 * width),
        "attn.c_proj": (width, width),
        "mlp.c_fc": (width, size.hidden),
        "mlp.c_proj": (size.hidden, width),
    }
    params = norm_weights(rng, "ln_f", width)
    params["wte.weight"] = rng.normal(size.vocabulary, width, scale=0.1)
    params["wpe.weight"] = rng.normal(size.positions, width, scale=0.05)
    for layer in range(size.layers):
        params |= norm_weights(rng, f"h.{layer}.ln_1", width)
        params |= norm_weights(rng, f"h.{layer}.ln_2", width)
        for name, shape in matrices.items():
            params[f"h.{layer}.{name}.weight"] = rng.matrix(*shape)
            params[f"h.{layer}.{name}.bias"] = rng.normal(shape[1], scale=0.02)
    return params


def gpt2_dense(params: Params, name: str, x: Array) -> Array:
    return x @ params[f"{name}.weight"] + params[f"{name}.bias"]


def gpt2_qkv(params: Params, block: str, x: Array, heads: int) -> list[Array]:
    fused = gpt2_dense(params, f"{block}.attn.c_attn", layer_norm(params, f"{block}.ln_1", x))
    return [split_heads(part, heads) for part in jnp.split(fused, 3, axis=-1)]


def gpt2_finish_block(params: Params, block: str, x: Array, attended: Array) -> Array:
    x = x + gpt2_dense(params, f"{block}.attn.c_proj", attended)
    hidden = gpt2_dense(params, f"{block}.mlp.c_fc", layer_norm(params, f"{block}.ln_2", x))
    return x + gpt2_dense(params, f"{block}.mlp.c_proj", jax.nn.gelu(hidden))


def gpt2_logits(params: Params, x: Array) -> Array:
    return layer_norm(params, "ln_f", x[:, -1]) @ params["wte.weight"].T


@suite.add
def gpt2_prefill(rng: Random, size: TransformerSize = GPT2_SMALL) -> Case:
    def prefill(params: Params, input_ids: Array) -> Array:
        x = params["wte.weight"][input_ids] + params["wpe.weight"][: size.tokens]
        causal = jnp.tri(size.tokens, dtype=bool)
        for layer in range(size.layers):
            q, k, v = gpt2_qkv(params, f"h.{layer}", x, size.heads)
            x = gpt2_finish_block(params, f"h.{layer}", x, attend(q, k, v, causal))
        return gpt2_logits(params, x)

    params = gpt2_weights(rng, size)
    input_ids = rng.integers(size.batch, size.tokens, high=size.vocabulary)
    return Case(prefill, (input_ids,), params, rtol=1e-4, atol=2e-4)


@suite.add
def gpt2_decode(rng: Random, size: TransformerSize = GPT2_SMALL) -> Case:
    def decode(
        params: Params, input_ids: Array, position: Array, keys: Array, values: Array
    ) -> tuple[Array, Array, Array]:
        x = params["wte.weight"][input_ids] + params["wpe.weight"][position]
        visible = jnp.arange(size.cache) <= position
        for layer in range(size.layers):
            q, k, v = gpt2_qkv(params, f"h.{layer}", x, size.heads)
            slot = (layer, 0, 0, position, 0)
            keys = lax.dynamic_update_slice(keys, k[None], slot)
            values = lax.dynamic_update_slice(values, v[None], slot)
            attended = attend(q, keys[layer], values[layer], visible)
            x = gpt2_finish_block(params, f"h.{layer}", x, attended)
        return gpt2_logits(params, x), keys, values

    params = gpt2_weights(rng, size)
    cache = (size.layers, size.batch, size.heads, size.cache, size.head_width)
    input_ids = rng.integers(size.batch, 1, high=size.vocabulary)
    inputs = (input_ids, np.int32(size.tokens), rng.normal(*cache), rng.normal(*cache))
    return Case(decode, inputs, params, rtol=1e-4, atol=2e-4, donate=(3, 4))


# MiniLM, a BERT sentence encoder.


def bert_weights(rng: Random, size: TransformerSize) -> Params:
    width = size.width
    params = norm_weights(rng, "embeddings.LayerNorm", width)
    params |= linear_weights(rng, "pooler.dense", width, width)  # In the checkpoint, never used.
    for kind, rows in {
        "word": size.vocabulary,
        "position": size.positions,
        "token_type": 2,
    }.items():
        params[f"embeddings.{kind}_embeddings.weight"] = rng.normal(rows, width, scale=0.05)
    for layer in range(size.layers):
        block = f"encoder.layer.{layer}"
        for name in ("self.query", "self.key", "self.value", "output.dense"):
            params |= linear_weights(rng, f"{block}.attention.{name}", width, width)
        params |= norm_weights(rng, f"{block}.attention.output.LayerNorm", width)
        params |= linear_weights(rng, f"{block}.intermediate.dense", width, size.hidden)
        params |= linear_weights(rng, f"{block}.output.dense", size.hidden, width)
        params |= norm_weights(rng, f"{block}.output.LayerNorm", width)
    return params


def bert_block(params: Params, block: str, x: Array, visible: Array, heads: int) -> Array:
    q, k, v = (
        split_heads(linear(params, f"{block}.attention.self.{name}", x), heads)
        for name in ("query", "key", "value")
    )
    x = x + linear(params, f"{block}.attention.output.dense", attend(q, k, v, visible))
    x = layer_norm(params, f"{block}.attention.output.LayerNorm", x, 1e-12)
    hidden = linear(params, f"{block}.intermediate.dense", x)
    hidden = hidden * 0.5 * (1 + lax.erf(hidden * 0.5**0.5))
    x = x + linear(params, f"{block}.output.dense", hidden)
    return layer_norm(params, f"{block}.output.LayerNorm", x, 1e-12)


@suite.add
def minilm(rng: Random, size: TransformerSize = MINILM_L6) -> Case:
    def embed(params: Params, input_ids: Array, attention_mask: Array, token_types: Array) -> Array:
        x = (
            params["embeddings.word_embeddings.weight"][input_ids]
            + params["embeddings.position_embeddings.weight"][: input_ids.shape[1]]
            + params["embeddings.token_type_embeddings.weight"][token_types]
        )
        x = layer_norm(params, "embeddings.LayerNorm", x, 1e-12)
        visible = attention_mask[:, None, None, :] == 1
        for layer in range(size.layers):
            x = bert_block(params, f"encoder.layer.{layer}", x, visible, size.heads)
        return (x * attention_mask[..., None]).sum(1) / attention_mask.sum(1, keepdims=True)

    shape = (size.batch, size.tokens)
    lengths = rng.integers(size.batch, 1, low=4, high=size.tokens + 1)
    mask = (np.arange(size.tokens) < lengths).astype(np.int32)
    inputs = (rng.integers(*shape, high=size.vocabulary), mask, rng.integers(*shape, high=2))
    return Case(embed, inputs, bert_weights(rng, size), rtol=5e-5, atol=5e-5)


# ResNet-18, under the names that torchvision and timm use.


def conv_norm_weights(rng: Random, conv: str, norm: str, shape: tuple[int, ...]) -> Params:
    channels = shape[0]
    return norm_weights(rng, norm, channels) | {
        f"{conv}.weight": rng.normal(*shape, scale=np.prod(shape[1:]) ** -0.5),
        f"{norm}.running_mean": rng.normal(channels, scale=0.1),
        f"{norm}.running_var": rng.uniform(channels, low=0.5, high=1.5),
    }


def resnet_weights(rng: Random, size: ResNetSize) -> Params:
    previous = size.channels[0]
    params = conv_norm_weights(rng, "conv1", "bn1", (previous, 3, 7, 7))
    for stage, channels in enumerate(size.channels, start=1):
        for block in (f"layer{stage}.0", f"layer{stage}.1"):
            for index, fan_in in ((1, previous), (2, channels)):
                names = (f"{block}.conv{index}", f"{block}.bn{index}")
                params |= conv_norm_weights(rng, *names, (channels, fan_in, 3, 3))
            if channels != previous:
                names = (f"{block}.downsample.0", f"{block}.downsample.1")
                params |= conv_norm_weights(rng, *names, (channels, previous, 1, 1))
            previous = channels
    return params | linear_weights(rng, "fc", previous, size.classes)


def conv_norm(params: Params, conv: str, norm: str, x: Array, stride: int = 1) -> Array:
    kernel = params[f"{conv}.weight"]
    padding = [(extent // 2, extent // 2) for extent in kernel.shape[2:]]
    x = lax.conv_general_dilated(x, kernel, (stride, stride), padding)
    mean, variance, weight, bias = (
        params[f"{norm}.{name}"][:, None, None]
        for name in ("running_mean", "running_var", "weight", "bias")
    )
    return (x - mean) * lax.rsqrt(variance + 1e-5) * weight + bias


def resnet_block(params: Params, block: str, x: Array) -> Array:
    shortcut, stride = x, 1
    if f"{block}.downsample.0.weight" in params:
        stride = 2
        shortcut = conv_norm(params, f"{block}.downsample.0", f"{block}.downsample.1", x, stride)
    x = jax.nn.relu(conv_norm(params, f"{block}.conv1", f"{block}.bn1", x, stride))
    return jax.nn.relu(conv_norm(params, f"{block}.conv2", f"{block}.bn2", x) + shortcut)


@suite.add
def resnet18(rng: Random, size: ResNetSize = RESNET18) -> Case:
    def classify(params: Params, pixel_values: Array) -> Array:
        x = jax.nn.relu(conv_norm(params, "conv1", "bn1", pixel_values, stride=2))
        padding = ((0, 0), (0, 0), (1, 1), (1, 1))
        x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 1, 3, 3), (1, 1, 2, 2), padding)
        for stage in range(1, len(size.channels) + 1):
            x = resnet_block(params, f"layer{stage}.0", x)
            x = resnet_block(params, f"layer{stage}.1", x)
        return linear(params, "fc", x.mean((2, 3)))

    image = rng.normal(size.batch, 3, size.pixels, size.pixels)
    return Case(classify, (image,), resnet_weights(rng, size), rtol=5e-5, atol=5e-5)


# Llama. Each weight is stacked over the layers, under its name within a layer.


def llama_weights(rng: Random, size: TransformerSize) -> Params:
    width, kv_width = size.width, size.kv_heads * size.head_width
    matrices = {
        "self_attn.q_proj": (width, width),
        "self_attn.k_proj": (kv_width, width),
        "self_attn.v_proj": (kv_width, width),
        "self_attn.o_proj": (width, width),
        "mlp.gate_proj": (size.hidden, width),
        "mlp.up_proj": (size.hidden, width),
        "mlp.down_proj": (width, size.hidden),
    }
    return {
        f"{name}.weight": rng.normal(size.layers, *shape, scale=shape[1] ** -0.5)
        for name, shape in matrices.items()
    } | {
        f"{name}.weight": rng.normal(size.layers, width, scale=0.1, mean=1.0)
        for name in ("input_layernorm", "post_attention_layernorm")
    }


def rms_norm(x: Array, weight: Array) -> Array:
    return x * lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + 1e-5) * weight


def rotary(x: Array) -> Array:
    tokens, width = x.shape[-2:]
    angles = jnp.outer(jnp.arange(tokens), 10000.0 ** (-jnp.arange(0, width, 2) / width))
    cos, sin = jnp.cos(angles).astype(x.dtype), jnp.sin(angles).astype(x.dtype)
    low, high = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([low * cos - high * sin, high * cos + low * sin], axis=-1)


@suite.add
def llama_block(rng: Random, size: TransformerSize = SMOLLM_360M_SLICE) -> Case:
    def block(x: Array, layer: Params) -> tuple[Array, None]:
        def project(name: str, y: Array) -> Array:
            return y @ layer[f"{name}_proj.weight"].T

        y = rms_norm(x, layer["input_layernorm.weight"])
        q = rotary(split_heads(project("self_attn.q", y), size.heads))
        k = rotary(split_heads(project("self_attn.k", y), size.kv_heads))
        v = split_heads(project("self_attn.v", y), size.kv_heads)
        k, v = (jnp.repeat(part, size.heads // size.kv_heads, axis=1) for part in (k, v))
        x = x + project("self_attn.o", attend(q, k, v, jnp.tri(size.tokens, dtype=bool)))
        y = rms_norm(x, layer["post_attention_layernorm.weight"])
        gated = jax.nn.silu(project("mlp.gate", y)) * project("mlp.up", y)
        return x + project("mlp.down", gated), None

    def blocks(params: Params, hidden_states: Array) -> Array:
        return lax.scan(block, hidden_states, params)[0]

    hidden_states = rng.normal(size.batch, size.tokens, size.width)
    return Case(blocks, (hidden_states,), llama_weights(rng, size), rtol=1e-4, atol=1e-4)


# Perceptrons and a bare matrix product.


def mlp_weights(rng: Random, size: MlpSize) -> Params:
    params: Params = {}
    for layer, (fan_in, fan_out) in enumerate(pairwise(size.widths)):
        params |= linear_weights(rng, f"layers.{layer}", fan_in, fan_out)
    return params


def mlp(params: Params, x: Array) -> Array:
    """GELU has no kink, so a rounding difference cannot flip a gradient."""
    x = linear(params, "layers.0", x)
    for layer in range(1, len(params) // 2):
        x = linear(params, f"layers.{layer}", jax.nn.gelu(x))
    return x


@suite.add
def mlp_train_step(rng: Random, size: MlpSize = MNIST_MLP) -> Case:
    """One Adam step in the middle of training, with weights and moments donated."""
    rate, beta1, beta2 = 1e-3, 0.9, 0.999

    def cross_entropy(params: Params, x: Array, labels: Array) -> Array:
        log_probabilities = jax.nn.log_softmax(mlp(params, x))
        return -jnp.take_along_axis(log_probabilities, labels[:, None], axis=1).mean()

    def train_step(
        params: Params, m: Params, v: Params, step: Array, x: Array, labels: Array
    ) -> tuple[Params, Params, Params, Array]:
        def update(name: str) -> Array:
            mean, variance = m[name] / (1 - beta1**step), v[name] / (1 - beta2**step)
            return params[name] - rate * mean / (jnp.sqrt(variance) + 1e-8)

        loss, grads = jax.value_and_grad(cross_entropy)(params, x, labels)
        m = {name: beta1 * m[name] + (1 - beta1) * g for name, g in grads.items()}
        v = {name: beta2 * v[name] + (1 - beta2) * g * g for name, g in grads.items()}
        return {name: update(name) for name in params}, m, v, loss

    params = mlp_weights(rng, size)
    m = {name: rng.normal(*w.shape, scale=1e-3) for name, w in params.items()}
    v = {name: rng.uniform(*w.shape, low=1e-6, high=1e-5) for name, w in params.items()}
    x = rng.normal(size.batch, size.widths[0])
    labels = rng.integers(size.batch, high=size.widths[-1])
    inputs = (m, v, np.int32(100), x, labels)
    return Case(train_step, inputs, params, rtol=1e-5, atol=1e-7, donate=(0, 1, 2))


@suite.add
def tiny_mlp(rng: Random, size: MlpSize = TINY_MLP) -> Case:
    return Case(mlp, (rng.normal(size.batch, size.widths[0]),), mlp_weights(rng, size))


@suite.add
def matmul_1024(rng: Random, size: int = 1024) -> Case:
    def matmul(a: Array, b: Array) -> Array:
        return a @ b

    return Case(matmul, (rng.normal(size, size), rng.matrix(size, size)), atol=3e-5)

"""Each sample's command works, at a small size."""

import json
import os
import re
import subprocess
import sys
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer, pre_tokenizers
from tokenizers.models import WordLevel

from samples.common.checkpoints import fetch
from samples.gpt2.export import export
from samples.gpt2.run import FILES
from tests.e2e.cases import models
from tests.e2e.cases.case import Random
from tests.e2e.support.tools import ROOT, TIMEOUT_SECONDS

SMALL_GPT2 = replace(models.SMALL_TRANSFORMER, positions=48)
SMALL_LIMITS = ("--max-prompt", 12, "--context", 44)


def run_sample(weir, name, *arguments):
    command = [
        sys.executable,
        "-m",
        f"samples.{name}.run",
        "--bin",
        weir.bin,
        "--out",
        weir.scratch,
    ]
    words = [str(word) for word in (*command, *arguments)]
    return subprocess.run(words, cwd=ROOT, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)


def test_two_devices_computes_its_formula(weir):
    sample, output = ROOT / "samples" / "two_devices", weir.scratch / "y.npy"
    subprocess.run(
        [sample / "run.sh", "--device", weir.devices(2), "--output", output],
        env=os.environ | {"WEIR_BIN": str(weir.bin)},
        check=True,
        timeout=TIMEOUT_SECONDS,
    )
    x = np.load(sample / "x.npy")
    np.testing.assert_array_equal(np.load(output), (x @ x - x) + x * x)


def test_embed_prints_its_formula(weir):
    done = subprocess.run(
        [ROOT / "samples" / "embed" / "run.sh"],
        env=os.environ | {"WEIR_BIN": str(weir.bin)},
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )
    assert (done.stdout, done.stderr) == ("2 6 12 20\n", "")


@pytest.mark.parametrize("devices", [1, 3])
def test_pipeline_matches_jax(weir, devices):
    size = ("--layers", 6, "--width", 40, "--rows", 5, "--batches", 20)
    done = run_sample(weir, "pipeline", "--device", weir.devices(devices), *size)
    assert done.returncode == 0, done.stderr
    assert f"{devices + 1} in flight" in done.stdout
    assert float(re.search(r"difference from JAX: (\S+)", done.stdout)[1]) < 1e-4


@pytest.fixture(scope="module")
def seeded_checkpoint(tmp_path_factory):
    """A small GPT-2 whose words are the numbers of their tokens."""
    folder, size = tmp_path_factory.mktemp("gpt2"), SMALL_GPT2
    config = {
        "n_layer": size.layers,
        "n_head": size.heads,
        "n_embd": size.width,
        "n_positions": size.positions,
        "layer_norm_epsilon": 1e-5,
    }
    (folder / "config.json").write_text(json.dumps(config))
    params = models.gpt2_weights(Random(), size)
    for layer in range(size.layers):  # Sharp attention makes each choice depend on the cache.
        params[f"h.{layer}.attn.c_attn.weight"] *= 2
    save_file(params, folder / "model.safetensors")
    tokenizer = Tokenizer(WordLevel({str(token): token for token in range(size.vocabulary)}, "0"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def greedy_text(checkpoint, prompt, count):
    """Shares no code with the sample: one device, no cache, the whole text read at each step."""
    config = json.loads((checkpoint / "config.json").read_text())
    tokenizer = Tokenizer.from_file(str(checkpoint / "tokenizer.json")).compile()
    tokens = np.int32([tokenizer.encode(prompt).ids + [0] * count])
    length = tokens.shape[1]

    @jax.jit
    def choose(params, tokens, position):
        x = params["wte.weight"][tokens] + params["wpe.weight"][:length]
        for layer in range(config["n_layer"]):
            q, k, v = models.gpt2_qkv(params, f"h.{layer}", x, config["n_head"])
            attended = models.attend(q, k, v, jnp.tri(length, dtype=bool))
            x = models.gpt2_finish_block(params, f"h.{layer}", x, attended)
        return models.gpt2_logits(params, x[:, None, position - 1]).argmax()

    params = jax.device_put(load_file(checkpoint / "model.safetensors"))
    for position in range(length - count, length):
        tokens[0, position] = choose(params, tokens, position)
    assert len(set(tokens[0, -count:])) > 8, "so few distinct tokens would prove little"
    return tokenizer.decode(tokens[0])


def check_gpt2(weir, checkpoint, prompt, *flags, devices=None):
    devices = devices or weir.devices(2)
    done = run_sample(weir, "gpt2", prompt, "--checkpoint", checkpoint, "--device", devices, *flags)
    assert done.returncode == 0, done.stderr
    assert done.stdout == greedy_text(checkpoint, prompt, 32) + "\n"
    assert "tokens per second" in done.stderr


@pytest.mark.parametrize(("length", "devices"), [(1, 1), (12, 2)])
def test_gpt2_picks_the_same_tokens_as_jax(weir, seeded_checkpoint, length, devices):
    prompt = " ".join(str(17 * index + 3) for index in range(length))
    check_gpt2(weir, seeded_checkpoint, prompt, *SMALL_LIMITS, devices=weir.devices(devices))


def test_gpt2_picks_the_same_tokens_on_the_cpu_and_vulkan(weir, seeded_checkpoint):
    prompt = " ".join(str(17 * index + 3) for index in range(12))
    check_gpt2(weir, seeded_checkpoint, prompt, *SMALL_LIMITS, devices="cpu,vulkan")


def test_tensor_parallel_gpt2_picks_the_same_tokens_as_jax(weir, seeded_checkpoint):
    prompt = " ".join(str(17 * index + 3) for index in range(12))
    check_gpt2(weir, seeded_checkpoint, prompt, *SMALL_LIMITS, "--tensor-parallel")


@pytest.mark.download
@pytest.mark.parametrize("flags", [(), ("--tensor-parallel",)])
def test_gpt2_with_its_real_weights_picks_the_same_tokens_as_jax(weir, flags):
    check_gpt2(
        weir,
        fetch("openai-community/gpt2", *FILES),
        "Alan Turing theorized that computers would one day become",
        *flags,
    )


@pytest.mark.parametrize(
    ("length", "count", "message"),
    [
        (13, 1, "the prompt has 13 tokens, but the module takes at most 12"),
        (12, 33, "have 45 tokens, but the cache holds 44"),
    ],
)
def test_gpt2_refuses_text_that_does_not_fit(weir, seeded_checkpoint, length, count, message):
    flags = ("--checkpoint", seeded_checkpoint, "--count", count, *SMALL_LIMITS)
    done = run_sample(weir, "gpt2", "7 " * length, *flags)
    assert done.returncode == 1
    assert message in done.stderr


def test_gpt2_keeps_half_of_the_cache_on_each_device(weir, seeded_checkpoint):
    module = weir.compile(
        export(seeded_checkpoint, max_prompt=12, context=44),
        weights=load_file(seeded_checkpoint / "model.safetensors"),
    )
    decode, half = module.plan("decode"), SMALL_GPT2.layers  # Keys and values for each layer.
    for ports in (decode["inputs"], decode["outputs"], module.plan("prefill")["outputs"]):
        caches = [port for port in ports if port.get("state", "").startswith("state.1.")]
        assert [port["device"] for port in caches] == [0] * half + [1] * half
    moved = [t["bytes"] for partition in decode["partitions"] for t in partition["transfers"]]
    assert max(moved) == 4 * SMALL_GPT2.width  # One token's activations.

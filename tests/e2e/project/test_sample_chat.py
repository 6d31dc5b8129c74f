"""samples/chat gives a reference's tokens on any devices, and refuses what it cannot do."""

import io
import re
import sys

import jax
import numpy as np
import pytest
from scipy.special import softmax

from samples.chat import run
from samples.chat.config import read_config
from samples.chat.sampling import Sampling, sample
from samples.chat.session import Recipe, Session
from samples.chat.text import Text
from tests.e2e.cases.case import export
from tests.e2e.support.small_llama import END, SmallLlama

CHECKPOINT = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "Explain how a lighthouse works, and why ships need one."
ANSWER = (  # The 64 tokens that transformers 5.27 generates greedily in f32.
    "A lighthouse is a beacon that serves as a beacon for ships, providing a beacon of safety and "
    "guidance to sailors and ships navigating the ocean. The process of building and maintaining a "
    "lighthouse is quite complex, but it's essential for the safety and success of ships.\n\n"
    "A lighthouse is typically built on a rocky or sandy"
)


@pytest.fixture
def model(tmp_path):
    return SmallLlama(tmp_path / "checkpoint", "llama")


@pytest.fixture
def chat(weir, monkeypatch, capsys):
    """Runs the sample's command, and gives what it printed."""

    def call(*arguments):
        words = ("run", "--bin", weir.bin, "--out", weir.scratch, *arguments)
        monkeypatch.setattr(sys, "argv", list(map(str, words)))
        run.main()
        return capsys.readouterr()

    return call


def ask(session, prompt):
    return list(session.reply(prompt)), session.speed.prefill_tokens


@pytest.mark.parametrize(
    ("kind", "devices", "tensor_parallel"),
    [("llama", 1, False), ("qwen2", "cpu,vulkan", False), ("mistral", 2, True)],
)
def test_turns_share_a_cache_and_match_the_reference(weir, rng, kind, devices, tensor_parallel):
    model = SmallLlama(weir.scratch / kind, kind)
    device = devices if isinstance(devices, str) else weir.devices(devices)
    recipe = Recipe(model.folder, device, tensor_parallel, context=70, chunk=8)
    first, more = rng.integers(19, high=END).tolist(), rng.integers(17, high=END).tolist()
    answer = model.continue_greedily(first, 12)
    assert len(set(answer)) > 6, "so few distinct tokens would prove little"
    second, edited = first + answer + more, first[:5] + more
    with Session(
        weir.bin, recipe, recipe.compile(weir.bin, weir.scratch), ["--count=12"]
    ) as session:
        assert ask(session, first) == (answer, 19)
        assert ask(session, second) == (model.continue_greedily(second, 12), 1 + 17)
        assert ask(session, edited) == (model.continue_greedily(edited, 12), 17)
        assert ask(session, first[:5]) == (model.continue_greedily(first[:5], 12), 1)


def test_cache_is_filled_to_its_last_position_and_no_further(weir, model):
    recipe = Recipe(model.folder, weir.devices(1), context=20, chunk=8)
    module, prompt = recipe.compile(weir.bin, weir.scratch), list(range(17))
    expected = model.continue_greedily(prompt, 4)
    with Session(weir.bin, recipe, module, ["--count=4"]) as session:
        assert ask(session, prompt) == (expected, 17)
        with pytest.raises(ValueError, match="the prompt has 21 tokens, but the cache holds 20"):
            ask(session, prompt + expected)
    with Session(weir.bin, recipe, module, [f"--stop={expected[3]}"]) as session:
        assert ask(session, prompt) == (expected[:3], 17)
        with pytest.raises(ValueError, match="the prompt is empty"):
            ask(session, [])
    with Session(weir.bin, recipe, module, ["--count=5"]) as session:
        reply = session.reply(prompt)
        assert [next(reply) for _ in expected] == expected
        with pytest.raises(ValueError, match="the reply has filled the cache of 20 tokens"):
            next(reply)


def test_command_answers_each_line_through_the_chat_template(chat, model, monkeypatch):
    tokens, expected = [*b"s:Brief", END], ""
    for line in ("Grüß dich", "Why?"):
        tokens += [*b"u:", *line.encode(), END, *b"a:"]
        reply = bytes(model.continue_greedily(tokens, 10)).decode(errors="replace").rstrip("\ufffd")
        tokens += [*reply.encode(), END]
        expected += reply + "\n"
    monkeypatch.setattr(sys, "stdin", io.StringIO("Grüß dich\n\nWhy?\n"))
    printed = chat(model.folder, "--system=Brief", "--count=10", "--temperature=0")
    assert printed.out == expected
    assert re.match(r"prefill: 24 tokens, [\d.]+ a second; decode: 9 tokens, [\d.]+ a", printed.err)


def test_seed_decides_the_text(chat, model):
    flags = (model.folder, "Hello", "--raw", "--count=30", "--temperature=2", "--cache-type=f16")
    first, again, other = (chat(*flags, "--seed", seed).out for seed in (1, 1, 2))
    assert first == again != other


def test_characters_that_span_tokens_are_streamed_whole(model):
    pieces = Text(model.folder).stream("aé語🙂".encode(), before=[])
    assert list(pieces) == ["a", "é", "語", "🙂"]


@pytest.mark.parametrize("top_k", [0, 1, 12, 130])
def test_samples_follow_the_distribution(weir, rng, top_k):
    def draw(logits, temperature, top_p, uniforms):
        return jax.vmap(lambda u: sample(logits, Sampling(temperature, top_p, u), top_k))(uniforms)

    logits, uniforms = 2 * rng.normal(300), np.arange(4096, dtype=np.float32) / 4096
    settings = np.float32([(0.7, 1), (1.5, 0.6), (1, 1e-9), (1e-30, 1)])
    module = weir.compile(export(draw, logits, *settings[0], uniforms))
    for temperature, top_p in settings:
        order = np.argsort(-logits)[: top_k or None]
        chances = softmax(logits[order].astype(np.float64) / temperature)
        kept = 1 + np.searchsorted(chances.cumsum()[:-1], top_p)
        expected = np.zeros(len(logits))
        expected[order[:kept]] = len(uniforms) * chances[:kept] / chances[:kept].sum()
        (tokens,) = module.run(logits, temperature, top_p, uniforms)
        counts = np.bincount(tokens, minlength=len(logits))
        assert not counts[expected == 0].any()
        np.testing.assert_allclose(counts, expected, atol=1.01)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "gemma"}, 'model_type is "gemma", but must be "llama" or "mistral" or'),
        ({"architectures": ["LlamaModel"]}, 'is "LlamaModel", but must be "LlamaForCausalLM"'),
        ({"hidden_act": "gelu"}, 'hidden_act is "gelu", but must be "silu"'),
        ({"rope_scaling": {"type": "yarn"}}, 'rope_type is "yarn", but must be "default" or'),
        ({"rope_scaling": {"type": "linear"}}, "config.json has no 'factor'"),
        ({"quantization_config": {"bits": 4}}, "quantization_config is .* but must be null"),
        ({"mlp_bias": True}, "has no tensor 'model.layers.0.mlp.gate_proj.bias'"),
        ({"max_position_embeddings": 64}, "the context is 100, but the model has only 64"),
    ],
)
def test_refuses_a_model_that_it_would_compute_wrongly(chat, model, changes, message):
    model.write("config.json", model.config | changes)
    with pytest.raises(SystemExit, match=message):
        chat(model.folder, "Hello", "--context=100")


def test_reads_both_spellings_of_rope_and_of_qwen2s_windows(model):
    older = read_config(model.folder)
    rope = model.config.pop("rope_scaling") | {"rope_theta": model.config.pop("rope_theta")}
    model.write("config.json", model.config | {"rope_parameters": rope})
    assert read_config(model.folder) == older

    qwen2 = model.config | {"model_type": "qwen2", "use_sliding_window": True, "sliding_window": 9}
    for layers in (
        {"max_window_layers": 1},
        {"layer_types": ["full_attention", "sliding_attention"]},
    ):
        model.write("config.json", qwen2 | layers)
        assert read_config(model.folder).windows == (None, 9)


@pytest.mark.download
@pytest.mark.parametrize(
    "flags", ["--device cpu", "--device cpu,cpu", "--device cpu,cpu --tensor-parallel"]
)
def test_smollm2_picks_the_same_tokens_as_transformers(chat, flags):
    printed = chat(CHECKPOINT, QUESTION, "--count=64", "--temperature=0", *flags.split())
    assert printed.out == ANSWER + "\n"

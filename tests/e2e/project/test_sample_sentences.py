"""samples/sentences gives Hugging Face's tokens and JAX's vectors, at any batch and length."""

import json
import string
import subprocess
import sys
from dataclasses import replace

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer, normalizers, pre_tokenizers
from tokenizers.models import WordPiece

from samples.common.checkpoints import fetch
from samples.sentences.export import export
from samples.sentences.run import CHECKPOINT
from tests.e2e.cases import models
from tests.e2e.cases.case import Random
from tests.e2e.support.tools import ROOT, TIMEOUT_SECONDS

SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
LETTERS = [*string.ascii_lowercase, *"ßøσςοδиか\u1112\u1161\u11ab€"]
VOCABULARY = [
    *SPECIALS,
    *LETTERS,
    *(f"##{letter}" for letter in LETTERS),
    *string.punctuation,
    *"你好豈¿—。",
    *("the", "there", "cafe", "un", "##aff", "##able", "##ab"),
]
SIZE = replace(models.SMALL_TRANSFORMER, layers=2, vocabulary=len(VOCABULARY), positions=128)
HARD_TEXTS = [
    "",
    " \t ",
    "There, the UNAFFABLE thereab!",
    "Café cafe\u0301 ÅNGSTRÖM İstanbul Straße Øl",
    "ΟΔΟΣ Й が 한",
    "¿a—b? $a+b^c`d€e",
    "a你好b世\uf900。",
    "a\u00a0b\u3000c\u2028d\re\x0bf\x85g\0h\u200bi\ufffdj\ue000k\u00adl",
    "a😀b ab7 ﬁ",
    "[MASK] a[SEP]b [mask] [[CLS]] [UN",
    "é" * 100,
    "é" * 101 + " a",
]


def run_sample(tools, out, checkpoint, *arguments):
    command = [sys.executable, "-m", "samples.sentences.run", "--bin", tools, "--out", out]
    words = [str(word) for word in (*command, "--checkpoint", checkpoint, *arguments)]
    return subprocess.run(words, cwd=ROOT, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)


def run_program(weir, module, checkpoint, lines, *flags):
    """Runs the C++ program alone, on a module that the sample's script has made."""
    command = [weir.bin / "sample-sentences", "--module", module, "--device", weir.devices(1)]
    command += ["--weights", checkpoint / "model.safetensors"]
    command += ["--vocabulary", checkpoint / "vocab.txt", *flags]
    return subprocess.run(
        [str(word) for word in command],
        input="".join(f"{line}\n" for line in lines),
        capture_output=True,
        encoding="utf-8",
        errors="surrogateescape",
        timeout=TIMEOUT_SECONDS,
    )


def read_rows(done, number):
    assert done.returncode == 0, done.stderr
    return [[number(word) for word in line.split()] for line in done.stdout.splitlines()]


def hugging_face_tokens(checkpoint, texts):
    words = (checkpoint / "vocab.txt").read_text("utf-8").removesuffix("\n").split("\n")
    numbers = {word: number for number, word in enumerate(words)}
    tokenizer = Tokenizer(WordPiece(numbers, unk_token="[UNK]", max_input_chars_per_word=100))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.add_special_tokens(SPECIALS)
    encode = tokenizer.compile().encode
    return [[numbers["[CLS]"], *encode(text).ids, numbers["[SEP]"]] for text in texts]


def jax_vectors(checkpoint, size, texts):
    """Shares no code with the sample: one batch, in the texts' order, by the tests' own model."""
    rows = hugging_face_tokens(checkpoint, texts)
    tokens = np.int32([row + [0] * (max(map(len, rows)) - len(row)) for row in rows])
    mask = np.int32([np.arange(tokens.shape[1]) < len(row) for row in rows])
    embed = jax.jit(models.minilm(Random(), size).function)
    means = embed(load_file(checkpoint / "model.safetensors"), tokens, mask, 0 * mask)
    return means / np.linalg.norm(means, axis=1, keepdims=True)


def write_words(count):
    return " ".join(string.ascii_lowercase[(count + 7 * index) % 26] for index in range(count))


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bert")
    config = {
        "num_hidden_layers": SIZE.layers,
        "num_attention_heads": SIZE.heads,
        "max_position_embeddings": SIZE.positions,
        "layer_norm_eps": 1e-12,
    }
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "vocab.txt").write_text("".join(f"{word}\n" for word in VOCABULARY), "utf-8")
    weights = models.bert_weights(Random(1), SIZE)
    weights["embeddings.position_ids"] = np.arange(SIZE.positions)[None]  # As published.
    save_file(weights, folder / "model.safetensors")
    return folder


@pytest.fixture(scope="module")
def module(pytestconfig, tmp_path_factory, checkpoint):
    out, options = tmp_path_factory.mktemp("sentences"), pytestconfig.option
    done = run_sample(options.bin.resolve(), out, checkpoint, "--device", options.target, "a")
    assert (done.returncode, done.stdout) == (0, " 1.0000  a\n"), done.stderr
    return out / "model.weir"


def test_tokens_are_those_of_hugging_face(weir, module, checkpoint):
    done = run_program(weir, module, checkpoint, HARD_TEXTS, "--print", "tokens")
    assert read_rows(done, int) == hugging_face_tokens(checkpoint, HARD_TEXTS)


def test_vectors_of_several_batches_match_jax(weir, module, checkpoint):
    counts = [SIZE.positions - 2, *(11 * index % 37 for index in range(64))]  # Two batches and one.
    texts = [write_words(count) for count in counts]
    done = run_program(weir, module, checkpoint, texts, "--print", "embeddings")
    expected = jax_vectors(checkpoint, SIZE, texts)
    np.testing.assert_allclose(read_rows(done, float), expected, atol=1e-5)


def test_similarities_on_vulkan_match_jax(weir, checkpoint):
    texts = ["the cafe", "there, the unaffable cafe!", "你好"]
    done = run_sample(weir.bin, weir.scratch, checkpoint, "--device", "vulkan", *texts)
    assert done.returncode == 0, done.stderr
    scores, shown = zip(*(line.split(None, 1) for line in done.stdout.splitlines()), strict=True)
    assert list(shown) == texts
    vectors = jax_vectors(checkpoint, SIZE, texts)
    np.testing.assert_allclose(np.float32(scores), vectors @ vectors[0], atol=1e-4)


def test_truncation_keeps_the_last_token_and_says_what_it_cut(weir, module, checkpoint):
    flags = ("--truncate", 5, "--print", "tokens")
    done = run_program(weir, module, checkpoint, ["a b c", "a b c d"], *flags)
    assert read_rows(done, int) == hugging_face_tokens(checkpoint, ["a b c"] * 2)
    assert done.stderr == "warning: cut sentence 2 from 6 tokens to 5\n"


@pytest.mark.parametrize(
    ("lines", "flags", "message"),
    [
        (["a", "a " * 127], (), "sentence 2 has 129 tokens, but the module takes at most 128"),
        (["a"], ("--truncate", 129), "--truncate is 129, but the module takes at most 128"),
        (["a", "caf\udce9"], (), "sentence 2 is not valid UTF-8"),
        ([], (), "found no sentences"),
    ],
)
def test_refuses_text_that_it_cannot_embed(weir, module, checkpoint, lines, flags, message):
    done = run_program(weir, module, checkpoint, lines, *flags)
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr


def test_refuses_another_architecture(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "mpnet"}')
    with pytest.raises(ValueError, match="model_type is 'mpnet', but must be 'bert'"):
        export(tmp_path)


@pytest.mark.download
def test_real_checkpoint_matches_jax(weir):
    checkpoint = fetch(CHECKPOINT, "config.json", "vocab.txt", "model.safetensors")
    texts = [text.replace("\0", "") for text in HARD_TEXTS]  # No argument can hold a NUL.
    done = run_sample(weir.bin, weir.scratch, CHECKPOINT, "--print", "embeddings", *texts)
    expected = jax_vectors(checkpoint, models.MINILM_L6, texts)
    np.testing.assert_allclose(read_rows(done, float), expected, atol=1e-5)

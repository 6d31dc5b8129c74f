"""The language-model benchmark's own measures are right. These tests need no llama.cpp."""

import re

import numpy as np
import pytest

from build_tools.benchmark import chat as benchmark
from tests.e2e.support.small_llama import SmallLlama


def test_benchmark_measures_divergence_memory_and_caches(weir, tmp_path, capsys):
    model = SmallLlama(tmp_path / "checkpoint", "qwen2", intermediate_size=192)  # Worth quantizing.
    sizes = (
        "--parts cache --bits 4 --rounds 1 --tokens 40 --prompt 9 --steps 2 --held 4 --context 16"
    )
    options = benchmark.parse_options([*sizes.split(), "--cache", str(tmp_path)])
    measure = benchmark.Benchmark(weir, model.folder, options)
    reference = measure.find_reference()
    np.testing.assert_allclose(reference, model.find_logits(measure.tokens), atol=1e-3)
    wide, byte, nibble = (
        benchmark.compare_logits(reference, measure.find_logits(bits))[0] for bits in (16, 8, 4)
    )
    assert 0 < 10 * wide < byte < nibble / 10 < 0.1

    measure.memory()
    measure.cache()
    printed = capsys.readouterr().out
    for row in ("N | N | N | N", "Prefill of 4 | N | N | N", "Decode | N | N | N"):
        assert re.search(re.escape(f"| 4 | {row} |").replace("N", r"[\d.]+"), printed), row


def test_divergence_is_from_the_reference():
    reference, other = np.log([[0.9, 0.1], [0.4, 0.6]]), np.log([[0.25, 0.75], [0.4, 0.6]]) + 3
    expected = (0.9 * np.log(0.9 / 0.25) + 0.1 * np.log(0.1 / 0.75)) / 2
    assert benchmark.compare_logits(reference, other) == pytest.approx((expected, 0.5))

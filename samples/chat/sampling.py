"""Draws a token from logits, on the device and without sorting the vocabulary."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

MAX_SORTED = 128  # For a larger k, `lax.top_k` sorts the whole vocabulary.


class Sampling(NamedTuple):
    """The settings that a call takes. `top_k` is a shape, and so is fixed by the export."""

    temperature: Array  # Above zero.
    top_p: Array
    uniform: Array  # A random number, at least 0 and less than 1.


def keep_likeliest(odds: Array, weights: Array | float, total: Array | float) -> Array:
    """Zeroes all `odds` but the fewest large ones whose `weights` sum to `total`, and their ties.

    Odds are from 0 to 1. Such floats are ordered as their 30 low bits are, so a binary search
    over those bits finds the cutoff.
    """
    bits = jnp.int32(0)
    for bit in reversed(range(30)):
        trial = bits | (1 << bit)
        reached = jnp.where(odds >= trial.view(jnp.float32), weights, 0).sum()
        bits = jnp.where(reached >= total, trial, bits)
    return jnp.where(odds >= bits.view(jnp.float32), odds, 0)


def sample(logits: Array, sampling: Sampling, top_k: int) -> Array:
    """Applies the temperature, then `top_k` unless it is 0, then `top_p`, as transformers does."""
    tokens, is_sorted = jnp.arange(len(logits)), 0 < top_k <= MAX_SORTED
    if is_sorted:
        logits, tokens = lax.top_k(logits, min(top_k, len(logits)))
    odds = jnp.exp((logits - logits.max()) / sampling.temperature)
    if is_sorted:
        odds = jnp.where(jnp.cumsum(odds) - odds < sampling.top_p * odds.sum(), odds, 0)
    else:
        odds = keep_likeliest(odds, 1.0, top_k) if top_k else odds
        odds = keep_likeliest(odds, odds, sampling.top_p * odds.sum())

    # A running sum may be rounded unevenly, so the tokens that must not be drawn are marked.
    sums = jnp.where(odds > 0, jnp.cumsum(odds), -1)
    return tokens[jnp.argmax(sums >= sampling.uniform * sums.max())]

"""Chats with a Llama, Mistral or Qwen2 checkpoint on the devices named: compiles, and generates."""

import argparse
import secrets
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from samples.chat.config import read_config
from samples.chat.session import Recipe, Session, Speed
from samples.chat.text import Message, Text
from samples.common.checkpoints import fetch_matching
from samples.common.commands import BUILD, make_parser

FILES = ("*config.json", "tokenizer.json", "chat_template.jinja", "model*.safetensors*")


def bounded(kind: type[float], low: float, high: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not low <= kind(text) <= high:
            raise argparse.ArgumentTypeError(f"{text} is not within {low} to {high}")
        return kind(text)

    return number


def parse_options() -> argparse.Namespace:
    parser, size = make_parser(__doc__), bounded(int, 1, 2**31 - 1)
    add = parser.add_argument
    add("checkpoint", help="a name on Hugging Face's hub, or a folder")
    add("prompts", nargs="*", help="one for each turn; if none, the lines of standard input")
    add("--system", help="a system message")
    add("--raw", action="store_true", help="continue each prompt, with no chat template")
    add("--count", type=size, default=512, help="the most tokens in a reply")
    add("--temperature", type=bounded(float, 0, 1000), default=0.7, help="0 is greedy")
    add("--top-k", type=bounded(int, 0, 2**31 - 1), default=40, help="0 keeps all tokens")
    add("--top-p", type=bounded(float, 0, 1), default=0.95, help="1 keeps all tokens")
    add("--seed", type=bounded(int, 0, 2**32 - 1), help="a random one, if none")
    add("--bits", type=int, choices=(16, 8, 4), default=16, help="16 is the weights as published")
    add("--device", default="cpu", help="the layers are spread over these")
    add("--tensor-parallel", action="store_true", help="shard each layer instead")
    add("--context", type=size, help="the cache's size; if none, up to 4096 tokens")
    add("--cache-type", choices=("f32", "f16", "bf16"), default="f32", help="of keys and values")
    add("--chunk", type=size, default=Recipe.chunk, help="the most tokens in one call of prefill")
    add("--out", type=Path, default=BUILD / "chat", help="where the module goes")
    return parser.parse_intermixed_args()


def read_prompts() -> Iterator[str]:
    while True:
        if sys.stdin.isatty():
            print("> ", end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline()):
            return
        if line.strip():
            yield line.rstrip("\n")


def show(pieces: Iterator[str]) -> str:
    shown = ""
    try:
        for piece in pieces:
            print(piece, end="", flush=True)
            shown += piece
    finally:
        print(flush=True)
    return shown


def report(speed: Speed) -> None:
    print(
        f"prefill: {speed.prefill_tokens} tokens, {speed.prefill_rate:.1f} a second; "
        f"decode: {speed.decode_tokens} tokens, {speed.decode_rate:.1f} a second",
        file=sys.stderr,
    )


def chat(options: argparse.Namespace) -> None:
    # A model that cannot run is refused before its weights are downloaded.
    config = read_config(fetch_matching(options.checkpoint, "config.json"))
    checkpoint = fetch_matching(options.checkpoint, *FILES)
    text = Text(checkpoint)
    is_raw = options.raw or text.template is None
    if is_raw and options.system:
        raise ValueError("--system needs a checkpoint with a chat template, and no --raw")
    is_greedy = min(options.temperature, options.top_p) < 1e-30  # Or zero, as an f32.
    recipe = Recipe(
        checkpoint,
        options.device,
        options.tensor_parallel,
        options.bits,
        options.context,
        options.cache_type,
        options.chunk,
        1 if is_greedy else options.top_k,
    )
    flags = [
        *("--count", options.count, *(f"--stop={token}" for token in text.stops)),
        *(() if is_greedy else ("--temperature", options.temperature, "--top-p", options.top_p)),
        *("--seed", secrets.randbits(32) if options.seed is None else options.seed),
    ]

    messages: list[Message] = []
    if options.system:
        messages.append({"role": "system", "content": options.system})
    with Session(options.bin, recipe, recipe.compile(options.bin, options.out), flags) as session:
        for prompt in options.prompts or read_prompts():
            messages.append({"role": "user", "content": prompt})
            tokens = text.encode(prompt) if is_raw else text.encode_chat(messages)
            if max(tokens, default=0) >= config.vocabulary:
                raise ValueError(f"the tokenizer gave {max(tokens)}, a token that the model lacks")
            reply = show(text.stream(session.reply(tokens), tokens if is_raw else []))
            messages.append({"role": "assistant", "content": reply})
            report(session.speed)


def main() -> None:
    try:
        chat(parse_options())
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()

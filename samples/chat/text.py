"""From messages to tokens and back, by the checkpoint's own tokenizer and chat template."""

import json
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NoReturn, TypeAlias

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer

Message: TypeAlias = dict[str, str]  # A "role" and its "content".


def read_optional(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_text("utf-8"))) if path.exists() else {}


def refuse(reason: str) -> NoReturn:
    raise jinja2.TemplateError(reason)


class Text:
    def __init__(self, checkpoint: Path) -> None:
        definition = (checkpoint / "tokenizer.json").read_text("utf-8")
        self.tokenizer = Tokenizer.from_str(definition).compile()
        settings = read_optional(checkpoint / "tokenizer_config.json")
        self.special_tokens = {
            name: token["content"] if isinstance(token, dict) else token
            for name, token in settings.items()
            if name.endswith("_token") and isinstance(token, str | dict)
        }

        file, template = checkpoint / "chat_template.jinja", settings.get("chat_template")
        if isinstance(template, list):
            template = {entry["name"]: entry["template"] for entry in template}.get("default")
        self.template: str | None = file.read_text("utf-8") if file.exists() else template

        stops = [self.tokenizer.token_to_id(self.special_tokens.get("eos_token", ""))]
        for name in ("config.json", "generation_config.json"):
            ends = read_optional(checkpoint / name).get("eos_token_id")
            stops += ends if isinstance(ends, list) else [ends]
        self.stops = {token for token in stops if token is not None}

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        encoding = self.tokenizer.encode(
            text, add_special_tokens=add_special_tokens, padding=None, truncation=None
        )
        return list(encoding.ids)

    def encode_chat(self, messages: list[Message]) -> list[int]:
        """The tokens after which the assistant speaks."""
        assert self.template is not None
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.globals.update(raise_exception=refuse, strftime_now=time.strftime)
        try:
            text = environment.from_string(self.template).render(
                self.special_tokens, messages=messages, add_generation_prompt=True, tools=None
            )
        except jinja2.TemplateError as error:
            raise ValueError(f"the checkpoint's chat template failed: {error}") from None
        return self.encode(text, add_special_tokens=False)

    def stream(self, tokens: Iterable[int], before: list[int]) -> Iterator[str]:
        """The text of `tokens` as they come. Part of a character waits for the rest."""
        stream = self.tokenizer.decode_stream(before, skip_special_tokens=True)
        return filter(None, map(stream.step, tokens))

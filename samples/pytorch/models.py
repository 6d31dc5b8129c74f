"""Five models from Hugging Face, each with seeded inputs of a usual size."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import transformers


def tokens(length: int) -> torch.Tensor:
    return torch.randint(1000, 30000, (1, length))


def mask(length: int) -> torch.Tensor:
    """The last quarter is padding."""
    return (torch.arange(length) < length * 3 // 4).long()[None]


@dataclass(frozen=True)
class Recipe:
    checkpoint: str
    loader: str  # The class in `transformers` that loads it.
    output: str
    make_inputs: Callable[[], dict[str, torch.Tensor]]


RECIPES = {
    "minilm": Recipe(
        "sentence-transformers/all-MiniLM-L6-v2",
        "AutoModel",
        "last_hidden_state",
        lambda: {"input_ids": tokens(128), "attention_mask": mask(128)},
    ),
    "resnet50": Recipe(
        "microsoft/resnet-50",
        "AutoModelForImageClassification",
        "logits",
        lambda: {"pixel_values": torch.randn(1, 3, 224, 224)},
    ),
    "vit": Recipe(
        "google/vit-base-patch16-224",
        "AutoModelForImageClassification",
        "logits",
        lambda: {"pixel_values": torch.randn(1, 3, 224, 224)},
    ),
    "whisper": Recipe(
        "openai/whisper-tiny",
        "AutoModelForSpeechSeq2Seq",
        "logits",
        lambda: {"input_features": torch.randn(1, 80, 3000), "decoder_input_ids": tokens(16)},
    ),
    "t5": Recipe(
        "google-t5/t5-small",
        "AutoModelForSeq2SeqLM",
        "logits",
        lambda: {
            "input_ids": tokens(64),
            "attention_mask": mask(64),
            "decoder_input_ids": tokens(16),
        },
    ),
}


class Positional(torch.nn.Module):  # type: ignore[misc]
    """A model of `transformers` as a function of plain tensors, with one result and no cache."""

    def __init__(self, recipe: Recipe, input_names: list[str]) -> None:
        super().__init__()
        self.model = getattr(transformers, recipe.loader).from_pretrained(recipe.checkpoint)
        self.model.config.use_cache = False
        self.input_names, self.output = input_names, recipe.output

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(**dict(zip(self.input_names, inputs, strict=True)))[self.output]

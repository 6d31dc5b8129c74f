"""Finds a checkpoint by its name on Hugging Face's hub, or by its folder."""

from pathlib import Path

from huggingface_hub import hf_hub_download, snapshot_download


def fetch(checkpoint: str, *names: str) -> Path:
    """The folder with the checkpoint's files, downloaded if it is not a local one."""
    if Path(checkpoint).is_dir():
        return Path(checkpoint)
    paths = [hf_hub_download(checkpoint, name) for name in names]
    return Path(paths[0]).parent


def fetch_matching(checkpoint: str, *globs: str) -> Path:
    """As `fetch`, for files whose names differ from one checkpoint to the next."""
    if Path(checkpoint).is_dir():
        return Path(checkpoint)
    try:
        return Path(snapshot_download(checkpoint, allow_patterns=list(globs)))
    except (OSError, ValueError) as error:
        raise ValueError(f"'{checkpoint}' is not a folder, and the hub says: {error}") from None

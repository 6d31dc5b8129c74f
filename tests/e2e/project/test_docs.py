"""The manual's links lead somewhere, and its commands and snippets work.

A page's blocks run in order, in one folder, against an installed Weir. Python blocks share their
variables. A C++ block is saved under the name in its first line. A block is left out if the line
before it is `<!-- not run: REASON -->`, or if it calls the tree's own scripts, which CI and
test_samples.py run, or weir-opt, which is not installed. Even then,
the options that it gives to Weir's tools must exist.
"""

import re
import shutil
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy

from tests.e2e.cases.case import Random, export
from tests.e2e.support.tools import ROOT

MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = [*MANUAL, *sorted(ROOT.glob("samples/*/README.md"))]
RUNNABLE_PAGES = {
    "README.md",
    "devices.md",
    "embedding.md",
    "python.md",
    "state.md",
    "tools.md",
    "varying-sizes.md",
}
BLOCK = re.compile(r"^(<!-- not run: .+ -->\n)?```(\w*)\n((?s:.*?))^```$", re.M)


def name(page):
    return str(page.relative_to(ROOT))


def find_linked_files(page):
    prose = re.sub(r"`[^`]*`", "", BLOCK.sub("", page.read_text()))
    return {page.parent / link for link in re.findall(r"\]\(([^)#:]+)[)#]", prose)}


def test_readme_links_to_every_page():
    assert set(MANUAL[1:]) - find_linked_files(MANUAL[0]) == set()


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_to_files(page):
    assert [file for file in find_linked_files(page) if not file.exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_options_exist(weir, page):
    scripts = [code for _, language, code in BLOCK.findall(page.read_text()) if language == "sh"]
    text = "".join(scripts).replace("\\\n", " ")
    for tool, words in re.findall(r"\b(weir-(?:compile|run|inspect|topology)) ([^|&#\n]*)", text):
        known = re.findall(r"--[\w-]+", weir.call(tool, "--help"))
        assert set(re.findall(r" (--[\w-]+)", f" {words}")) <= set(known), f"{tool} {words}"


def test_the_architecture_page_shows_real_ir(weir, rng):
    def layer(params, x):
        return jnp.tanh(x @ params["w"].T + params["b"])

    params = {"w": rng.matrix(128, 1024), "b": rng.normal(128)}
    source, weights = weir.scratch / "model.mlir", weir.scratch / "model.safetensors"
    source.write_text(export(layer, params, rng.matrix(48, 1024)))
    safetensors.numpy.save_file(params, weights)
    blocks = BLOCK.findall((ROOT / "docs" / "architecture.md").read_text())
    assert len(blocks) == 7
    for _, _, block in blocks:
        flags, shown = block.removeprefix("// ").split("\n", 1)
        arguments = [source, "--weights", weights, "--cpu", "x86-64-v3", *flags.split()]
        rest = " ".join(weir.call("weir-compile", *arguments).split())
        for piece in " ".join(shown.split()).split("..."):
            assert piece.strip() in rest, flags
            rest = rest.split(piece.strip(), 1)[1] if piece.strip() else rest


def half(params, x, key):
    return jnp.tanh(x @ params[key])


def model(params, x):
    return half(params, half(params, x, "first"), "second")


def write_prerequisites(page, folder):
    """Writes the files that a page takes for granted, and gives such variables."""
    if page.name == "embedding.md":
        shutil.copytree(ROOT / "samples" / "embed", folder, dirs_exist_ok=True)
    if page.name in ("embedding.md", "python.md", "state.md"):
        return {}
    rng = Random()
    params, x = {"first": rng.matrix(8, 8), "second": rng.matrix(8, 8)}, rng.matrix(4, 8)
    for file in ("model.mlir", "a.mlir", "b.mlir"):
        (folder / file).write_text(export(model, params, x))
    safetensors.numpy.save_file(params, folder / "model.safetensors")
    np.save(folder / "x.npy", x)
    libraries = {"jax": jax, "jnp": jnp, "lax": jax.lax, "np": np, "safetensors": safetensors}
    return libraries | {"Path": Path, "partial": partial, "model": model, "params": params, "x": x}


@pytest.mark.parametrize("page", [page for page in MANUAL if page.name in RUNNABLE_PAGES], ids=name)
def test_blocks_run(sdk, page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    variables = write_prerequisites(page, tmp_path)
    blocks = BLOCK.findall(page.read_text())
    assert len(blocks) * 2 == len(re.findall(r"^```", page.read_text(), re.M)) > 0
    for is_left_out, language, code in blocks:
        if is_left_out or re.search(r"\b(build_tools/|samples/|weir-opt )", code):
            continue
        if language == "sh":
            sdk.run(code, tmp_path)
        elif language == "python":
            if "import weir" in code:
                pytest.importorskip("weir", reason="the build has no WEIR_BUILD_PYTHON")
            exec(compile(code, f"a block of {name(page)}", "exec"), variables)
        elif language == "cpp" and (file := re.match(r"// (\w+\.cpp)\n", code)):
            Path(file[1]).write_text(code)

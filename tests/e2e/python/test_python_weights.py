"""Which argument the Python package binds weights to, and how it holds on to files."""

import json
import os
import shutil
import tempfile

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tests.e2e.cases.case import Random
from tests.e2e.support.python_package import assert_matches, run_script, weir

random = Random()
STUDENT, TEACHER = ({"w": random.normal(3, 3), "b": random.normal(3)} for _ in range(2))
X = random.normal(2, 3)
SHAPES = jax.eval_shape(lambda: TEACHER)


def layer(params, x):
    return x @ params["w"] + params["b"]


def distill(student, teacher, x):
    return layer(student, x) - 2 * layer(teacher, x)


@pytest.mark.parametrize(
    "weights", [TEACHER, dict(TEACHER), {"teacher": TEACHER}], ids=["itself", "arrays", "named"]
)
def test_binds_the_argument_that_was_given(weights, tmp_path):
    module = weir.compile(distill, STUDENT, TEACHER, X, weights=weights)
    assert_matches(module(STUDENT, X), distill(STUDENT, TEACHER, X))
    module.save(tmp_path / "m.weir", weights=tmp_path / "w")
    loaded = weir.load(tmp_path / "m.weir", weights=tmp_path / "w")
    assert_matches(loaded(student=STUDENT, x=X), distill(STUDENT, TEACHER, X))


def test_file_binds_the_argument_whose_example_it_holds(tmp_path):
    save_file(TEACHER, file := tmp_path / "w")
    for examples, weights in [((STUDENT, TEACHER), file), ((SHAPES, SHAPES), f"teacher={file}")]:
        module = weir.compile(distill, *examples, X, weights=weights)
        assert_matches(module(STUDENT, X), distill(STUDENT, TEACHER, X))
    for examples in [(STUDENT, STUDENT), (TEACHER, SHAPES)]:
        with pytest.raises(ValueError, match="match both student and teacher"):
            weir.compile(distill, *examples, X, weights=file)


def test_binds_by_shapes_where_the_examples_are_not_the_weights():
    narrow = {"w": STUDENT["w"][:, :1], "b": STUDENT["b"][:1]}
    module = weir.compile(distill, narrow, SHAPES, X, weights=TEACHER)
    assert_matches(module(narrow, X), distill(narrow, TEACHER, X))


@pytest.mark.parametrize("kind", ["shapes", "twice", "exported", "text"])
def test_refuses_weights_that_two_arguments_match(kind):
    program = {
        "shapes": lambda: (distill, SHAPES, SHAPES, X),
        "twice": lambda: (distill, TEACHER, TEACHER, X),
        "exported": lambda: (jax.export.export(jax.jit(distill))(STUDENT, TEACHER, X),),
        "text": lambda: (weir.export(distill, STUDENT, TEACHER, X),),
    }[kind]()
    with pytest.raises(ValueError, match=r"match both .* and teacher"):
        weir.compile(*program, weights=TEACHER)
    module = weir.compile(*program, weights={"teacher": TEACHER})
    assert_matches(module(STUDENT, X), distill(STUDENT, TEACHER, X))


def test_text_refuses_a_file_that_two_arguments_match(tmp_path):
    save_file(TEACHER, file := tmp_path / "w")
    text = weir.export(distill, STUDENT, TEACHER, X)
    with pytest.raises(ValueError, match=r"match both .* and teacher"):
        weir.compile(text, weights=file)
    module = weir.compile(text, weights=f"teacher={file}")
    assert_matches(module(STUDENT, X), distill(STUDENT, TEACHER, X))


def test_prefix_does_not_hide_which_argument_the_weights_are(tmp_path):
    save_file({f"net.{key}": array for key, array in TEACHER.items()}, tmp_path / "w")
    for weights, flags in [
        (tmp_path / "w", ["--weights-prefix", "net."]),
        ({"net": TEACHER}, ["--weights-prefix=net."]),
    ]:
        module = weir.compile(distill, STUDENT, TEACHER, X, weights=weights, flags=flags)
        assert_matches(module(STUDENT, X), distill(STUDENT, TEACHER, X))


def test_whole_names_bind_examples_and_other_arrays_alike():
    def function(w, b, x):
        return x @ w + b

    weights = {"w": STUDENT["w"], "b": TEACHER["b"]}
    module = weir.compile(function, STUDENT["w"], STUDENT["b"], X, weights=weights)
    assert_matches(module(X), layer(weights, X))


def test_export_has_no_values_to_tell_arguments_apart_by():
    exported = jax.export.export(jax.jit(distill))(STUDENT, TEACHER, X)
    with pytest.raises(ValueError, match="match both student and teacher"):
        weir.compile(exported, weights=jax.tree.map(np.zeros_like, TEACHER))


@pytest.mark.parametrize("shared", [2.0, np.zeros(3, np.float32)], ids=["number", "array"])
@pytest.mark.parametrize("is_exported", [False, True])
def test_argument_that_shares_one_leaf_does_not_take_the_weights(shared, is_exported):
    def function(extra, params, x):
        return layer(params, x) - 3 * extra["b"]

    examples = {"b": shared}, {"w": STUDENT["w"], "b": shared}, X
    program = [function, *examples]
    program = [jax.export.export(jax.jit(function))(*examples)] if is_exported else program
    weights, extra = {"w": TEACHER["w"], "b": shared}, {"b": shared + 1}
    assert_matches(weir.compile(*program, weights=weights)(extra, X), function(extra, weights, X))


@pytest.mark.parametrize("key", ["params", "mlp/linear"])
@pytest.mark.parametrize("from_file", [False, True])
def test_call_gives_the_ignored_rest_of_an_argument(key, from_file, tmp_path):
    save_file(TEACHER, file := tmp_path / "w")
    weights = f"state['{key}']={file}" if from_file else TEACHER
    state = {key: TEACHER, "step": X}
    module = weir.compile(lambda state, x: layer(state[key], x), state, X, weights=weights)
    module.save(tmp_path / "m.weir")
    for each in (module, weir.load(tmp_path / "m.weir", weights=file)):
        assert_matches(each({"step": X}, X), layer(TEACHER, X))


def test_binds_part_of_an_argument():
    models = {"student": STUDENT, "teacher": TEACHER}
    module = weir.compile(lambda models, x: distill(**models, x=x), models, X, weights=TEACHER)
    assert_matches(module({"student": STUDENT}, X), distill(STUDENT, TEACHER, X))
    with pytest.raises(TypeError, match=r"models\['teacher'\].* weights are not passed"):
        module(models, X)


def test_calls_leave_out_weights_that_a_function_ignores():
    functions = {"both": distill, "student": lambda student, teacher, x: layer(student, x)}
    module = weir.compile(functions, STUDENT, TEACHER, X, weights=TEACHER)
    assert_matches(module["both"](STUDENT, X), distill(STUDENT, TEACHER, X))
    assert_matches(module["student"](STUDENT, X), layer(STUDENT, X))
    alone = weir.compile(functions["student"], STUDENT, TEACHER, X, weights=TEACHER)
    assert_matches(alone(STUDENT, X), layer(STUDENT, X))


def test_refuses_functions_whose_names_for_the_weights_cross():
    functions = {"a": distill, "b": lambda teacher, student, x: distill(teacher, student, x)}
    with pytest.raises(ValueError, match="cannot be bound to the right argument"):
        weir.compile(functions, STUDENT, TEACHER, X, weights=TEACHER)


@pytest.fixture(scope="module")
def compiled():
    return weir.compile(layer, TEACHER, X, weights=TEACHER)


def test_refuses_colliding_keys(compiled, tmp_path):
    def add(params):
        return params["a.b"] - params["a"]["b"]

    params = {"a.b": X, "a": {"b": 2 * X}}
    save_file({"a.b": X}, tmp_path / "w")
    with pytest.raises(ValueError, match=r"both have the key 'a\.b'"):
        weir.compile(add, params, weights=params)
    with pytest.raises(weir.CompileError, match=r"both have the key 'a\.b'"):
        weir.compile(add, params, weights=tmp_path / "w")
    with pytest.raises(ValueError, match="both have the key '0'"):
        compiled.to(weights=TEACHER | {0: X, "0": X})


def test_loaded_module_narrows_weights_as_compiling_does(compiled, tmp_path):
    compiled.save(tmp_path / "m.weir")
    loaded = weir.load(tmp_path / "m.weir", weights=jax.tree.map(np.float64, STUDENT))
    assert_matches(loaded(X), layer(STUDENT, X))


def write_checkpoint(form, folder, params):
    """Gives what to pass as `weights`, from within `folder`."""
    if form == "file":
        save_file(params, folder / "all.safetensors")
        return "all.safetensors"
    for key, array in params.items():
        save_file({key: array}, folder / f"{key}.safetensors")
    shards = {key: f"{key}.safetensors" for key in params}
    if form in ("index", "indexed_folder"):
        save_file({"w": params["w"], "b": 0 * params["b"]}, folder / "w.safetensors")
        shards |= {"b": str(folder / "b.safetensors"), "unneeded": "absent.safetensors"}
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    return {"list": [*shards.values()], "index": "model.safetensors.index.json"}.get(form, ".")


CHANGES = {
    "removed": lambda path: path.unlink(),
    "replaced": lambda path: (path.unlink(), path.write_bytes(b"other")),
    "rewritten": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "truncated": lambda path: os.truncate(path, 0),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("form", ["file", "list", "index", "folder", "indexed_folder"])
def test_load_and_save_hold_on_to_what_was_opened(compiled, form, change, tmp_path, monkeypatch):
    (folder := tmp_path / "first").mkdir()
    monkeypatch.chdir(folder)
    compiled.save("m.weir")
    contents = (folder / "m.weir").read_bytes()
    module = weir.load("m.weir", weights=write_checkpoint(form, folder, STUDENT))
    for path in list(folder.iterdir()):
        CHANGES[change](path)
    monkeypatch.chdir(tmp_path)
    assert_matches(module(X), layer(STUDENT, X))
    assert_matches(module.to("cpu:threads=1")(X), layer(STUDENT, X))
    module.save("again.weir", weights="again.safetensors")
    assert (tmp_path / "again.weir").read_bytes() == contents
    np.testing.assert_equal(load_file("again.safetensors"), STUDENT)


@pytest.mark.parametrize("change", ["removed", "replaced", "overwritten", "truncated"])
def test_large_checkpoint_is_held_open_and_not_copied(compiled, change, tmp_path):
    compiled.save(tmp_path / "m.weir")
    path = tmp_path / "large.safetensors"
    save_file(STUDENT, path)
    contents = path.read_bytes()
    end = 8 + int.from_bytes(contents[:8], "little")
    offsets = [len(contents) - end, len(contents) - end + (2 << 30)]
    unused = {"unused": {"dtype": "U8", "shape": [2 << 30], "data_offsets": offsets}}
    header = json.dumps(json.loads(contents[8:end]) | unused).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header + contents[end:])
    os.truncate(path, 8 + len(header) + offsets[1])  # The rest is a hole.
    module = weir.load(tmp_path / "m.weir", weights=path)
    if change == "overwritten":
        with path.open("r+b") as file:
            file.write(bytes(1000))
    else:
        CHANGES[change](path)
    if change in ("removed", "replaced"):
        assert_matches(module(X), layer(STUDENT, X))
    else:
        with pytest.raises(weir.Error, match=r"large\.safetensors.*rewritten in place"):
            module(X)


def test_compile_holds_on_to_a_folder_with_tied_weights(tmp_path):
    (folder := tmp_path / "first").mkdir()
    save_file({"kept": X}, folder / "1.safetensors", {"dropped": "kept"})
    save_file({"other": 3 * X}, folder / "2.safetensors")
    params = {"kept": X, "dropped": X, "other": 3 * X}
    module = weir.compile(lambda p: p["kept"] * p["dropped"] - p["other"], params, weights=folder)
    shutil.rmtree(folder)
    module.save(tmp_path / "m.weir", weights=tmp_path / "w")
    for each in (module, weir.load(tmp_path / "m.weir", weights=tmp_path / "w")):
        assert_matches(each(), X * X - 3 * X)


def test_saved_weights_are_what_the_safetensors_package_reads(compiled, tmp_path):
    others = {
        'é"': np.int8([1, 2, 3]),
        "scalar": np.array(2.5),
        "empty": np.zeros((0, 2), "f2"),
    }
    compiled.to(weights=STUDENT | others).save(tmp_path / "m.weir", weights=tmp_path / "w")
    narrowed = STUDENT | others | {"scalar": np.array(2.5, np.float32)}
    np.testing.assert_equal(load_file(tmp_path / "w"), narrowed, strict=True)
    with pytest.raises(TypeError, match="weight 'z' is of complex256, which safetensors cannot"):
        compiled.to(weights=STUDENT | {"z": np.zeros(2, np.clongdouble)})


def test_folder_with_two_copies_of_a_weight_names_both_files(compiled, tmp_path):
    for name in ("a.safetensors", "a.fp16.safetensors"):
        save_file(STUDENT, tmp_path / name)
    with pytest.raises(weir.Error, match=r"'b' is in both \S+/a\.fp16\.safetensors and \S+/a\.s"):
        compiled.to("cpu", weights=tmp_path)


@pytest.mark.parametrize("name", ["lr=0.1", os.fsdecode(b"not utf-8 \xff")])
def test_checkpoint_may_have_any_name(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("first")
    write_checkpoint("folder", tmp_path / "first", STUDENT)
    with pytest.raises(weir.Error, match="cannot open"):
        weir.compile(layer, TEACHER, X, weights=name)
    os.rename("first", name)
    for weights in (name, f"params={name}"):
        assert_matches(weir.compile(layer, TEACHER, X, weights=weights)(X), layer(STUDENT, X))


def test_pipe_is_refused_without_reading_it(compiled, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(weir.Error, match="pipe: found a pipe or a device, expected a file"):
        compiled.to(weights=tmp_path / "pipe")


def test_save_may_replace_its_own_files_but_not_put_both_in_one(compiled, tmp_path):
    path, weights = tmp_path / "m.weir", tmp_path / "w"
    compiled.save(path, weights=weights)
    weir.load(path, weights=weights).save(path, weights=weights)
    with pytest.raises(ValueError, match="expected two files"):
        compiled.save(path, weights=path)
    with pytest.raises(FileNotFoundError, match=r"absent/m\.weir"):
        compiled.to(weights=STUDENT).save(tmp_path / "absent/m.weir", weights=weights)
    assert_matches(weir.load(path, weights=weights)(X), layer(TEACHER, X))
    assert sorted(os.listdir(tmp_path)) == ["m.weir", "w"]


@pytest.mark.parametrize("form", ["file", "list", "index", "folder"])
def test_no_output_replaces_or_hides_the_checkpoint(form, compiled, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    weights = write_checkpoint(form, tmp_path, STUDENT)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    module = compiled.to(weights=weights)
    paths = ["all.safetensors" if form == "file" else "w.safetensors"]
    for path in paths + ["model.safetensors"] * (form in ("index", "folder")):
        for options in ({"save_weights": path}, {"flags": ["--save-weights", path]}):
            with pytest.raises(weir.Error, match="also an input"):
                weir.compile(layer, STUDENT, X, weights=weights, quantize="w=int4", **options)
        with pytest.raises(weir.Error, match="also an input"):
            module.save(path)
        if form != "file":
            with pytest.raises(weir.Error, match="also an input"):
                module.save("m.weir", weights=path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_weights_may_have_types_that_safetensors_lacks(tmp_path):
    def products(params, x):
        return {name: x @ w.astype(np.float32) for name, w in params.items()}

    names = ["int4", "uint4", "int2", "uint2", "float4_e2m1fn", "float8_e3m4"]
    params = {name: random.integers(32, 8, low=-8, high=8).astype(name) for name in names}
    x = random.normal(2, 32)
    module = weir.compile(products, params, x, weights=params, save_weights=tmp_path / "w")
    for each in (module, module.to(weights=tmp_path / "w"), module.to(weights=params)):
        assert_matches(each(x), products(params, x))


@pytest.mark.parametrize("form", ["file", "index", "folder"])
def test_save_refuses_to_write_weights_with_one_missing(compiled, form, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    weights = write_checkpoint(form, tmp_path, STUDENT)
    damaged = tmp_path / ("all.safetensors" if form == "file" else "b.safetensors")
    os.truncate(damaged, damaged.stat().st_size - 4)
    with pytest.raises(weir.Error, match=f"{damaged.name}|'b' is missing"):
        compiled.to(weights=weights).save("m.weir", weights="out")
    assert not {"m.weir", "out"} & set(os.listdir())


@pytest.mark.parametrize("form", ["file", "index", "folder"])
def test_load_needs_no_temporary_folder(compiled, form, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    compiled.save("m.weir")
    weights = write_checkpoint(form, tmp_path, STUDENT)
    with monkeypatch.context() as patch:
        patch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
        assert_matches(weir.load("m.weir", weights=weights)(X), layer(STUDENT, X))


def test_errors_name_the_original_files(compiled, tmp_path):
    (tmp_path / "pointer").write_text("version https://git-lfs")
    with pytest.raises(weir.Error, match=r"pointer: found a Git LFS pointer"):
        compiled.to("cpu", weights=tmp_path / "pointer")
    with pytest.raises(weir.Error, match=r"pointer: found a Git LFS pointer"):
        weir.compile(layer, TEACHER, X, weights=tmp_path / "pointer")
    with pytest.raises(weir.Error, match=r"cannot open .*absent': No such file"):
        compiled.to(weights=tmp_path / "absent")
    with pytest.raises(weir.Error, match=r"pointer: found .* expected a Weir module"):
        weir.load(tmp_path / "pointer")


PROLOGUE = """
        import os, sys, threading, warnings, numpy as np, weir
        warnings.simplefilter("ignore", DeprecationWarning)  # Of forking with threads.
        params = {"w": np.eye(3, dtype=np.float32), "b": np.arange(3, dtype=np.float32)}
        module = weir.load("m.weir", weights=params)
        x = np.ones((2, 3), np.float32)"""


def test_forked_child_leaves_its_parent_the_weights_and_no_file_stays(compiled, tmp_path):
    compiled.save(tmp_path / "m.weir")
    (temporary := tmp_path / "tmp").mkdir()
    script = f"""{PROLOGUE}
        if not os.fork():
            del module
            sys.exit()
        os.wait()
        print(module(x)[0], os.listdir("tmp"))"""
    assert run_script(script, tmp_path, TMPDIR=str(temporary)) == "[1. 2. 3.] []\n"
    assert not os.listdir(temporary)


def test_child_can_call_a_module_that_another_thread_was_placing(compiled, tmp_path):
    compiled.save(tmp_path / "m.weir")
    script = f"""{PROLOGUE}
        create, entered, forked = weir._native.Instance, threading.Event(), threading.Event()
        weir._native.Instance = lambda *args: (entered.set(), forked.wait(), create(*args))[2]
        threading.Thread(target=module, args=[x]).start()
        entered.wait()
        weir._native.Instance = create
        if not os.fork():
            print(module(x)[0], flush=True)
            os._exit(0)
        os.wait()
        forked.set()"""
    assert run_script(script, tmp_path) == "[1. 2. 3.]\n"


def test_closed_descriptor_is_neither_read_nor_closed_again(compiled, tmp_path):
    compiled.save(tmp_path / "m.weir")
    script = f"""{PROLOGUE}
        os.closerange(3, 256)
        other = weir.load("m.weir", weights=params | {{"b": -params["b"]}})
        try:
            module(x)
        except weir.Error as error:
            print("has closed descriptor" in str(error))
        del module
        print(other(x)[0])"""
    assert run_script(script, tmp_path) == "True\n[ 1.  0. -1.]\n"

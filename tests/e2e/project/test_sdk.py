"""What `cmake --install` gives. build_tools/check_packages.sh checks the packages themselves."""

import re
import subprocess

from tests.e2e.support.tools import ROOT

EMBED = ROOT / "samples" / "embed"


def test_library_exports_exactly_what_its_header_declares(sdk):
    library = sdk.prefix / "lib" / "libweir.so"
    exported = sdk.run(f"nm --dynamic --defined-only --just-symbols {library}").split()
    header = (sdk.prefix / "include" / "weir" / "weir.h").read_text()
    assert sorted(exported) == sorted(re.findall(r"^WEIR_API[^(;]*?(weir_\w+)\(", header, re.M))


def test_library_is_small_and_links_only_system_libraries(sdk):
    library = sdk.prefix / "lib" / "libweir.so"
    assert library.stat().st_size < 900_000
    section = sdk.run(f"readelf --dynamic {library}")
    assert re.search(r"soname: \[libweir\.so\.\d", section)
    needed = set(re.findall(r"Shared library: \[(?:lib([^.]+))?", section))
    assert {"c", "stdc++"} <= needed <= {"c", "m", "stdc++", "gcc_s", ""}  # "" is the loader.


def test_every_part_has_one_version(sdk):
    version = sdk.run("pkg-config --modversion weir").strip()
    assert f'WEIR_VERSION "{version}"' in (sdk.prefix / "include" / "weir" / "weir.h").read_text()
    tools = [tool.name for tool in (sdk.prefix / "bin").iterdir()]
    assert {"weir-compile", "weir-run", "weir-inspect"} <= set(tools)
    for tool in tools:
        assert sdk.run(f"{tool} --version") == f"{tool} {version}\n"
        assert f"Examples:\n  {tool}" in sdk.run(f"{tool} --help")


def test_plain_c_links_the_static_library(sdk, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(
        f"""cmake_minimum_required(VERSION 3.25)
        project(Static C)
        find_package(Weir REQUIRED)
        add_executable(by-cmake {EMBED}/main.c)
        target_link_libraries(by-cmake Weir::weir_static)"""
    )
    sdk.run(
        f"""weir-compile {EMBED}/model.mlir -o model.weir
        cmake -G Ninja -B . && ninja
        cc -std=c99 -pedantic-errors {EMBED}/main.c -o by-pkg-config \\
          $(pkg-config --static --cflags --libs weir | sed s/-lweir/-l:libweir.a/)""",
        tmp_path,
    )
    for program in ("./by-cmake", "./by-pkg-config"):
        assert subprocess.check_output(program, cwd=tmp_path, env={}) == b"2 6 12 20\n"

"""The CUDA test double's counters, and the report's reading of machine code, on known answers."""

import math

import pytest

from build_tools.benchmark.gpu_counts import assembly, double, nvidia
from build_tools.benchmark.gpu_counts.program import Binding, Kernel
from tests.e2e.support.tools import ToolError

WARPS = 2
# `%a` and `%s` are a thread's addresses in global and in shared memory.
KERNEL = """.version 7.0
.target sm_80
.address_size 64
.visible .entry probe(.param .u64 buffer) {{
  .reg .pred %p;
  .reg .b32 %t, %i, %s, %r<4>;
  .reg .b64 %a, %o;
  .shared .align 128 .b8 tile[16384];
  ld.param.u64 %a, [buffer];
  mov.u32 %t, %tid.x;
  setp.lt.u32 %p, %t, 8;
  shr.u32 %i, %t, {shift};
  mad.lo.u32 %i, %i, {stride}, {offset};
  cvt.u64.u32 %o, %i;
  add.u64 %a, %a, %o;
  mov.u32 %s, tile;
  add.u32 %s, %s, %i;
  {statement};
  ret;
}}
"""
VECTOR = "{%r0, %r1, %r2, %r3}"


@pytest.fixture
def profile(weir, cuda_double):
    def count(statement, stride=0, offset=0, shift=0, grid=(1, 1, 1), first_word=0, size=1 << 30):
        """Of the last line of `statement`. Thread t is at offset + (t >> shift) * stride."""
        ptx = KERNEL.format(statement=statement, stride=stride, offset=offset, shift=shift)
        buffers = (Binding("input", size, first_word),)
        kernel = Kernel("probe", "loop", "loop", grid, 32 * WARPS, 0, 0, buffers, 1)
        return double.scale(ptx, kernel, double.sample(weir, ptx, kernel))[-4]

    return count


@pytest.mark.parametrize(
    ("statement", "stride", "offset", "sectors", "share"),
    [
        ("ld.global.u32 %r0, [%a]", 4, 0, 4, 1),
        ("ld.global.u32 %r0, [%a]", 4, 4, 5, 0.8),
        ("ld.global.u32 %r0, [%a]", 8, 0, 8, 0.5),
        ("ld.global.u32 %r0, [%a]", 0, 0, 1, 0.125),
        ("ld.u8 %r0, [%a]", 256, 0, 32, 1 / 32),
        (f"ld.global.nc.v4.u32 {VECTOR}, [%a]", 16, 0, 16, 1),
        ("st.global.u16 [%a], 1", 2, 0, 2, 1),
        ("cp.async.cg.shared.global [%s], [%a], 16", 32, 0, 32, 0.5),
    ],
)
def test_counts_the_sectors_of_each_warp(profile, statement, stride, offset, sectors, share):
    line = profile(statement, stride, offset)
    assert (line.requests, line.sectors) == (WARPS, WARPS * sectors)
    assert double.share_of_sectors([line]) == share
    assert line.is_store == statement.startswith("st")


@pytest.mark.parametrize(
    ("statement", "stride", "shift", "wavefronts", "conflicts"),
    [
        ("ld.shared.u32 %r0, [%s]", 4, 0, 1, 0),
        ("ld.shared.u32 %r0, [%s]", 0, 0, 1, 0),
        ("ld.shared.u8 %r0, [%s]", 1, 0, 1, 0),
        ("ld.shared.u32 %r0, [%s]", 8, 0, 2, 1),
        ("st.shared.u32 [%s], 1", 128, 0, 32, 31),
        ("st.shared.u32 [%s], 1", 132, 0, 1, 0),
        ("ld.shared.u64 %o, [%s]", 8, 0, 2, 0),
        ("ld.shared.u64 %o, [%s]", 8, 1, 1, 0),
        (f"ld.shared.v4.u32 {VECTOR}, [%s]", 16, 0, 4, 0),
        (f"ld.shared.v4.u32 {VECTOR}, [%s]", 16, 1, 2, 0),
        (f"ld.shared.v4.u32 {VECTOR}, [%s]", 32, 0, 8, 4),
        (f"ldmatrix.sync.aligned.m8n8.x4.shared.b16 {VECTOR}, [%s]", 128, 0, 32, 28),
        (f"ldmatrix.sync.aligned.m8n8.x4.shared.b16 {VECTOR}, [%s]", 144, 0, 4, 0),
        ("cp.async.cg.shared.global [%s], [%a], 16", 64, 0, 16, 12),
    ],
)
def test_counts_bank_conflicts(profile, statement, stride, shift, wavefronts, conflicts):
    line = profile(statement, stride, shift=shift)
    assert (line.wavefronts, line.bank_conflicts) == (WARPS * wavefronts, WARPS * conflicts)


def test_lanes_that_are_switched_off_move_nothing(profile):
    line = profile("@%p ld.global.u32 %r0, [%a]", stride=32)
    assert (line.requests, line.sectors) == (WARPS, 8)


def test_scales_a_few_blocks_to_the_grid(profile):
    grid = (1 << 20, 300, 5)
    line = profile("ld.global.u32 %r0, [%a]", stride=4, grid=grid)
    assert (line.sectors, line.buffer_bytes) == (4 * WARPS * math.prod(grid), 1 << 30)


def test_a_loop_runs_as_often_as_its_input_says(profile):
    loop = "ld.global.u32 %r0, [%a];\nL: sub.u32 %r0, %r0, 1; setp.ne.u32 %p, %r0, 0;\n@%p bra L"
    assert profile(loop, first_word=37).requests == 37 * WARPS


def test_a_fault_names_its_instruction(profile):
    with pytest.raises(ToolError, match=r"out-of-bounds access .* at: ld\.global\.u32"):
        profile("ld.global.u32 %r0, [%a]", stride=4, size=100)


def test_finds_nested_loops_and_no_loop_in_cold_code():
    listing = """
 /*00*/ MOV R0, RZ ;
 /*10*/ @P2 BRA `(.L_x_3) ;
.L_x_0:
 /*20*/ LDG.E.128 R4, desc[UR4][R2.64] ;
.L_x_1:
 /*30*/ HMMA.16816.F32.BF16 R8, R4, R6, R8 ;
 /*40*/ @P0 BRA `(.L_x_1) ;
 /*50*/ @!P1 BRA `(.L_x_0) ;
.L_x_2:
 /*60*/ EXIT ;
.L_x_3:
 /*70*/ HFMA2.MMA R3, -RZ, RZ, 0, 0 ;
 /*80*/ BRA `(.L_x_2) ;
.L_x_4:
 /*90*/ BRA `(.L_x_4);
"""
    code = nvidia.parse(listing, first_line=0)
    assert assembly.find_loops(code) == [[3, 4], [2, 3, 4, 5]]
    assert [nvidia.count_multiply_adds(it) for it in code] == [0, 0, 0, 16 * 8 * 16, 0, 0, 0, 0, 0]
    assert nvidia.count_loaded_bytes(code[2]) == 16


@pytest.mark.parametrize(
    ("registers", "threads", "shared_bytes", "warps"),
    [(128, 256, 0, 16), (129, 256, 0, 8), (32, 32, 0, 32), (32, 128, 48 << 10, 12)],
)
def test_occupancy_is_that_of_the_scarcest_resource(registers, threads, shared_bytes, warps):
    kernel = Kernel("probe", "loop", "loop", (1, 1, 1), threads, 0, 0, (), 1)
    sass = nvidia.Sass(None, kernel, nvidia.GPUS["sm_80"], registers, 0, shared_bytes, [])
    assert sass.resident_warps == warps

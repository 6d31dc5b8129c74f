// RUN: weir-compile %s --emit bufferize | FileCheck %s --check-prefix=BUFFERIZE
// RUN: weir-compile %s --emit coalesce-buffers | FileCheck %s --check-prefix=COALESCE
// RUN: weir-compile %s --emit lay-out-arenas | FileCheck %s --check-prefix=ARENAS
// The plan can be printed after any of its passes.

// BUFFERIZE:      dispatch input0[0:256] -> [[A:temp[0-9]+]][0:256]
// BUFFERIZE:      dispatch [[A]][0:256] -> [[B:temp[0-9]+]][0:256]
// BUFFERIZE:      copy [[B]][0:256] -> output0[0:256]

// COALESCE:       dispatch input0[0:256] -> [[A:temp[0-9]+]][0:256]
// COALESCE:       dispatch [[A]][0:256] -> output0[0:256]

// ARENAS:         arena0: 256 bytes, 256 live at once
// ARENAS:         dispatch input0[0:256] -> arena0[0:256]
// ARENAS:         dispatch arena0[0:256] -> output0[0:256]
// ARENAS-NEXT:    return output0[0:256], waits 0
!t = tensor<8x8xf32>
func.func public @main(%x: !t) -> !t {
  %a = stablehlo.dot_general %x, %x, contracting_dims = [1] x [0] : (!t, !t) -> !t
  %b = stablehlo.dot_general %a, %a, contracting_dims = [1] x [0] : (!t, !t) -> !t
  return %b : !t
}

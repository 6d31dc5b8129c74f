// C = A B for f16 matrices of 16x16 and 16x8, whose fragments are laid out by
// MLIR's own lowering to ldmatrix and mma.sync. So the double is not checked
// against Weir's reading of the PTX ISA alone.

#shared = #gpu.address_space<workgroup>
#product = {iterator_types = ["parallel", "parallel", "reduction"],
    indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>,
                     affine_map<(m, n, k) -> (m, n)>]}

gpu.module @kernels {

memref.global "private" @left : memref<16x16xf16, #shared> = uninitialized {alignment = 16}
memref.global "private" @right : memref<16x8xf16, #shared> = uninitialized {alignment = 16}
memref.global "private" @sums : memref<16x8xf32, #shared> = uninitialized {alignment = 16}

llvm.func @fragments(%a: !llvm.ptr<1>, %b: !llvm.ptr<1>, %c: !llvm.ptr<1>)
    attributes {nvvm.kernel, nvvm.maxntid = array<i32: 32>} {
  %left = memref.get_global @left : memref<16x16xf16, #shared>
  %right = memref.get_global @right : memref<16x8xf16, #shared>
  %sums = memref.get_global @sums : memref<16x8xf32, #shared>
  %thread = nvvm.read.ptx.sreg.tid.x : i32
  %lane = arith.index_cast %thread : i32 to index
  %c0 = arith.constant 0 : index
  %row = affine.apply affine_map<(l) -> (l floordiv 2)>(%lane)
  %by8 = affine.apply affine_map<(l) -> (l mod 2 * 8)>(%lane)
  %by4 = affine.apply affine_map<(l) -> (l mod 2 * 4)>(%lane)

  %aAt = llvm.getelementptr %a[%thread] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, vector<8xf16>
  %aPart = llvm.load %aAt : !llvm.ptr<1> -> vector<8xf16>
  vector.store %aPart, %left[%row, %by8] : memref<16x16xf16, #shared>, vector<8xf16>
  %bAt = llvm.getelementptr %b[%thread] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, vector<4xf16>
  %bPart = llvm.load %bAt : !llvm.ptr<1> -> vector<4xf16>
  vector.store %bPart, %right[%row, %by4] : memref<16x8xf16, #shared>, vector<4xf16>
  nvvm.barrier0

  %pad = arith.constant 0.0 : f16
  %zero = arith.constant dense<0.0> : vector<16x8xf32>
  %x = vector.transfer_read %left[%c0, %c0], %pad {in_bounds = [true, true]}
      : memref<16x16xf16, #shared>, vector<16x16xf16>
  %y = vector.transfer_read %right[%c0, %c0], %pad
      {in_bounds = [true, true], permutation_map = affine_map<(k, n) -> (n, k)>}
      : memref<16x8xf16, #shared>, vector<8x16xf16>
  %z = vector.contract #product %x, %y, %zero
      : vector<16x16xf16>, vector<8x16xf16> into vector<16x8xf32>
  vector.transfer_write %z, %sums[%c0, %c0] {in_bounds = [true, true]}
      : vector<16x8xf32>, memref<16x8xf32, #shared>
  nvvm.barrier0

  %cPart = vector.load %sums[%row, %by4] : memref<16x8xf32, #shared>, vector<4xf32>
  %cAt = llvm.getelementptr %c[%thread] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, vector<4xf32>
  llvm.store %cPart, %cAt : vector<4xf32>, !llvm.ptr<1>
  llvm.return
}

// The same for other types, with both operands along K and in global memory.

gpu.func @byteFragments(%a: memref<16x32xi8, 1>, %b: memref<8x32xi8, 1>, %c: memref<16x8xi32, 1>)
    kernel attributes {known_block_size = array<i32: 32, 1, 1>} {
  %c0 = arith.constant 0 : index
  %pad = arith.constant 0 : i8
  %zero = arith.constant dense<0> : vector<16x8xi32>
  %x = vector.transfer_read %a[%c0, %c0], %pad {in_bounds = [true, true]}
      : memref<16x32xi8, 1>, vector<16x32xi8>
  %y = vector.transfer_read %b[%c0, %c0], %pad {in_bounds = [true, true]}
      : memref<8x32xi8, 1>, vector<8x32xi8>
  %z = vector.contract #product %x, %y, %zero : vector<16x32xi8>, vector<8x32xi8> into vector<16x8xi32>
  vector.transfer_write %z, %c[%c0, %c0] {in_bounds = [true, true]}
      : vector<16x8xi32>, memref<16x8xi32, 1>
  gpu.return
}

gpu.func @tf32Fragments(%a: memref<16x8xf32, 1>, %b: memref<8x8xf32, 1>, %c: memref<16x8xf32, 1>)
    kernel attributes {known_block_size = array<i32: 32, 1, 1>} {
  %c0 = arith.constant 0 : index
  %pad = arith.constant 0.0 : f32
  %zero = arith.constant dense<0.0> : vector<16x8xf32>
  %x = vector.transfer_read %a[%c0, %c0], %pad {in_bounds = [true, true]}
      : memref<16x8xf32, 1>, vector<16x8xf32>
  %y = vector.transfer_read %b[%c0, %c0], %pad {in_bounds = [true, true]}
      : memref<8x8xf32, 1>, vector<8x8xf32>
  %z = vector.contract #product %x, %y, %zero : vector<16x8xf32>, vector<8x8xf32> into vector<16x8xf32>
  vector.transfer_write %z, %c[%c0, %c0] {in_bounds = [true, true]}
      : vector<16x8xf32>, memref<16x8xf32, 1>
  gpu.return
}

}

//===- VectorLoops.cpp - Cover a shape or a matrix with vectors -----------===//

#include "compiler/Codegen/Cpu/Kernels.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/Support/FormatVariadic.h"

namespace weir::codegen::cpu {

void clobberRegisters(KernelBuilder &b, const Machine &machine) {
  std::string clobbers;
  for (int64_t i : llvm::seq(machine.vectorRegisters))
    clobbers +=
        llvm::formatv("{0}~{{{1}{2}}", i ? "," : "",
                      machine.architecture == "x86_64" ? "xmm" : "v", i);
  LLVM::InlineAsmOp::create(b, TypeRange(), ValueRange(), "", clobbers,
                            /*has_side_effects=*/true, /*is_align_stack=*/false,
                            LLVM::TailCallKind::None, nullptr, nullptr);
}

void forEachVector(KernelBuilder &b, const Span &rows, const Span &columns,
                   int64_t lanes, function_ref<void(Index, Index)> body) {
  b.forEach(rows, [&](const Index &row) {
    b.forEachChunk(columns, lanes, [&](const Index &first, int64_t count) {
      body(row, first + b.lane(count));
    });
  });
}

SmallVector<Vectorization> listVectorizations(const Box &box, int64_t width,
                                              int64_t wideLanes) {
  // Vectors would also run over the padding between rows.
  ArrayRef<int64_t> shape = box.shape;
  while (!box.takeBack(shape.size()).isPrefix())
    shape = shape.drop_front();
  SmallVector<Vectorization> candidates;
  int64_t previous = 1;
  for (int64_t dims = 1; dims <= std::ssize(shape); ++dims) {
    int64_t length = product(shape.take_back(dims));
    if (length == previous)
      continue;
    if (wideLanes != 0 && length >= 2 * wideLanes)
      candidates.push_back({dims, wideLanes});
    // Two registers at a time give the processor independent chains of work.
    if (length > width)
      candidates.push_back({dims, 2 * width});
    if (length % (2 * width) != 0 || previous != 1)
      candidates.push_back({dims, width});
    previous = length;
  }
  candidates.push_back({std::ssize(shape), 1});
  return candidates;
}

void Vectorization::emit(KernelBuilder &b, const Box &box, const Span &rows,
                         const Span &columns,
                         function_ref<void(Point)> body) const {
  Box outer = box.dropBack(dims);
  b.forEach(rows, [&](const Index &row) {
    Point start = delinearize(b.locate(outer, row), outer.shape);
    b.forEachChunk(columns, lanes, [&](const Index &first, int64_t count) {
      Point point = start;
      point.append(
          delinearize(first + b.lane(count), box.takeBack(dims).shape));
      body(point);
    });
  });
}

void vectorLoop(KernelBuilder &b, const Box &box,
                function_ref<void(Point)> body) {
  auto emit = [&](Vectorization vectors) {
    auto [rows, columns] = vectors.collapse(b, box);
    vectors.emit(b, box, rows, columns, body);
  };
  int64_t width = b.getWidth(b.getF32Type());
  emit(b.findCheapest(listVectorizations(box, width), emit));
}

/// Transposes a square of vectors, by interleaving its halves again and again.
static void transposeInPlace(KernelBuilder &b, const Buffer &square,
                             int64_t width) {
  SmallVector<Value> rows;
  SmallVector<int64_t> low, high;
  for (int64_t i = 0; i < width; ++i) {
    rows.push_back(b.load(square, i * width + b.lane(width)));
    low.push_back(i / 2 + i % 2 * width);
    high.push_back(low.back() + width / 2);
  }
  for (int64_t round = 1; round < width; round *= 2) {
    SmallVector<Value> next;
    for (int64_t i = 0; i < width / 2; ++i)
      for (ArrayRef<int64_t> mask : {ArrayRef(low), ArrayRef(high)})
        next.push_back(
            vector::ShuffleOp::create(b, rows[i], rows[i + width / 2], mask));
    rows = next;
  }
  for (int64_t i = 0; i < width; ++i)
    b.store(square, i * width + b.lane(width), rows[i]);
}

void copyMatrix(KernelBuilder &b, const Span &rows, const Span &columns,
                function_ref<Value(Index, Index)> get, const Matrix &target) {
  Type type = target.buffer.type;
  int64_t width = b.getWidth(type);
  auto copyRows = [&](const Span &someRows, const Span &someColumns,
                      function_ref<Value(Index, Index)> source) {
    forEachVector(b, someRows, someColumns, width,
                  [&](const Index &row, const Index &column) {
                    target.store(b, row, column, source(row, column));
                  });
  };
  auto copySquare = [&](const Buffer &square, const Span &someRows,
                        const Span &someColumns) {
    b.forEach(someColumns, [&](const Index &column) {
      b.forEachChunk(someRows, width, [&](const Index &first, int64_t count) {
        Value elements = b.splat(get(first + b.lane(count), column), count);
        b.store(square, (column - someColumns.begin) * width + b.lane(width),
                b.widen(elements, width, b.zero(type)));
      });
    });
    transposeInPlace(b, square, width);
    copyRows(someRows, someColumns, [&](const Index &row, const Index &column) {
      return b.load(square, (row - someRows.begin) * width +
                                (column - someColumns.begin));
    });
  };
  auto emit = [&](bool transpose) {
    if (!transpose)
      return copyRows(rows, columns, get);
    Buffer square = b.allocate(type, width * width);
    b.forEachPiece(columns, width, [&](const Span &someColumns) {
      b.forEachPiece(rows, width, [&](const Span &someRows) {
        copySquare(square, someRows, someColumns);
      });
    });
  };
  emit(b.findCheapest(std::array{false, true}, emit));
}

} // namespace weir::codegen::cpu

//===- Multiplier.h - The inner loops of every product --------------------===//

#pragma once

#include "compiler/Codegen/Cpu/Product.h"

namespace weir::codegen::cpu {

/// Multiplies a block of rows by a panel of the right matrix. A panel is as
/// wide as a register tile, and is read in pieces that stay in the second cache
/// while every tile of rows goes past.
class Multiplier {
public:
  Multiplier(Evaluator &evaluator, const Product &product);

  /// Whether panels are read where they lie, and so cost a block nothing.
  bool readsRightInPlace() const { return way != Way::Copied; }
  /// Whether the sums of a tile of rows are whole before the next one starts.
  bool takesOnePass() const {
    return way == Way::AlongDepth || p.getDepth() <= kPanelDepth;
  }

  /// Gets a tile of rows, and a function that makes their sums whole.
  using Finish = function_ref<void(Span, function_ref<void()>)>;

  /// Stores a whole panel's width in `sums`, whose columns count from the
  /// panel's first.
  void multiply(const Index &batch, const Matrix &left, const Span &rows,
                const Index &panel, const Matrix &sums, Finish finish = {});

private:
  enum class Way : uint8_t {
    Copied,
    InPlace,
    /// Each panel is contiguous, and the next one follows it.
    Packed,
    /// For a few rows, if the depth is contiguous: vectors run along it.
    AlongDepth,
  };

  /// A piece of a panel.
  struct Piece {
    Span runs;
    Buffer buffer;
    /// What the buffer holds, which may be narrower than the sums.
    Type element;
    /// The offset of the first column at a step.
    std::function<Index(Index)> locate;
  };

  Way chooseWay() const;
  /// Whether a panel is read once, in order, which the processor foresees.
  bool isStreamed() const {
    return way == Way::Packed && rows.getMaxLength() <= p.tileRows;
  }
  void chooseRuns();
  Piece getPiece(const Index &panel, const Span &runs);
  void multiplyTile(const Piece &right, const Index &firstRow, int64_t height);
  void prefetch(const Piece &right, const Index &firstRow, const Index &step);
  void multiplyAlongDepth(const Index &row, const Index &panel);

  Evaluator &evaluator;
  KernelBuilder &b;
  const Product &p;
  int64_t width;
  Type type;
  Way way;

  // The arguments of `multiply`.
  Index batch;
  Matrix left, sums;
  Span rows = 0;
  /// The depth is taken in runs of steps that move evenly through both sides.
  int64_t runSteps = 0, pieceRuns = 0;
};

} // namespace weir::codegen::cpu

//===- BoundShapes.h - What the parts of `bound-shapes` share -------------===//

#pragma once

#include "compiler/Dialects/Stablehlo/CompoundOps.h"
#include "compiler/Import/Shapes/Dimensions.h"
#include "compiler/Import/Shapes/FoldSizes.h"
#include "compiler/Import/Shapes/SizedBuilder.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace weir::importer {

// NameDimensions.cpp

struct ArgumentShapes {
  /// The true shape of each argument, which is empty for a tuple.
  SmallVector<Extents> shapes;
  SmallVector<NamedDimension> dimensions;
};
FailureOr<ArgumentShapes> nameDimensions(func::FuncOp entry,
                                         SymbolTable &symbols,
                                         Dimensions &dimensions);

/// What a `shape_assertion` says: `larger >= smaller`, or that they are equal.
struct Assertion {
  Size larger, smaller;
  bool isEquality;
};
std::optional<Assertion> getAssertion(Operation *op, const SizeFolder &folder);

/// The name under which JAX passes a function a symbol, or null.
StringAttr getGlobalConstantName(BlockArgument argument);

/// Empty unless `op` is a custom call.
inline StringRef getCustomCallName(Operation *op) {
  auto call = dyn_cast<stablehlo::CustomCallOp>(op);
  return call && call.getCallTargetNameAttr() ? call.getCallTargetName() : "";
}

/// Says which dimension does most to make `size` too large.
void blameDimension(InFlightDiagnostic &error, Size size);

/// The tensors that replace an op's results, or nothing after an error.
using Results = std::optional<SmallVector<Sized, 1>>;

/// Rewrites one op, whose operands are already static. The op has the operands
/// and attributes that its definition lists, but its rules are not verified.
class OpLowering {
public:
  OpLowering(Operation *op, SizedBuilder &b, const SizeFolder &folder,
             const DenseMap<Value, Extents> &shapes)
      : op(op), b(b), folder(folder), shapes(shapes) {}

  /// Any op but a call, a loop or a branch (LowerOps.cpp).
  Results run();
  /// `lowerBody` is given the true shapes of the body's arguments.
  Results lowerManualComputation(
      function_ref<LogicalResult(ArrayRef<Extents>)> lowerBody);

  Sized get(Value tensor) const;

private:
  /// A window whose parameters may vary. See `Window`.
  struct SizedWindow {
    Extents sizes, strides, dilations, inputDilations, low, high;
  };

  // LowerOps.cpp
  std::nullopt_t refuse(const Twine &reason) const;
  std::nullopt_t refuseMisfit() const;
  std::nullopt_t refuseDataDependent() const;
  Sized in(unsigned operand) const { return get(op->getOperand(operand)); }
  /// The tensors, with the true shape of the first. Nothing if ranks differ.
  Results getAlike(ValueRange tensors);
  /// `count` sizes from `vector`, or with a `count` of -1, the result's shape.
  std::optional<Extents> getSizes(Value vector, int64_t count = -1) const;
  Scalar getElement(Value vector, int64_t position, int depth = 0);
  /// A copy of the op, on `operands`, whose results all have `shape`.
  Operation *copy(ValueRange operands, ArrayRef<int64_t> shape);
  Results keep(ValueRange operands, const Extents &extents);
  static Results give(ValueRange tensors, const Extents &extents,
                      SizedBuilder &b);
  static bool areDims(ArrayRef<int64_t> dims, int64_t rank);
  Results lowerElementwise();
  Results lowerIdentity();
  Results lowerBroadcast(ArrayRef<int64_t> dims,
                         const std::optional<Extents> &extents);
  Results lowerConcatenate(int64_t dim);
  Results lowerPad(const std::optional<Extents> &low,
                   const std::optional<Extents> &high,
                   const std::optional<Extents> &interior);
  Results lowerCustomCall(StringRef name);
  Results lowerRandomBits();
  Results lowerBatched(int64_t innerRank);

  // LowerIndexing.cpp
  Results lowerSlice(stablehlo::SliceOp slice);
  Results lowerSlice(stablehlo::DynamicSliceOp slice);
  Results lowerSlice(stablehlo::RealDynamicSliceOp slice);
  Results lowerUpdate(stablehlo::DynamicUpdateSliceOp update);
  Results lowerGather(stablehlo::GatherDimensionNumbersAttr dims,
                      const std::optional<Extents> &window);
  Results lowerScatter(stablehlo::ScatterOp scatter);
  SmallVector<Expr> splitIndices(const Sized &indices, int64_t vectorDim);

  // LowerManual.cpp
  Results lowerShapeCall(bool enters, Value shape);
  Results lowerCollective();

  // LowerReductions.cpp
  Results lowerReduce(stablehlo::ReduceOp reduce);
  Results lowerDot(stablehlo::DotDimensionNumbersAttr dims);
  Results lowerSort(ArrayRef<Sized> inputs, int64_t dim, bool isStable,
                    Region &comparator);
  Results lowerTopK(Size k);
  Results lowerApproxTopK();
  std::optional<SizedWindow> getStaticWindow(int64_t rank, Attribute padding);
  Size fitWindow(MutableArrayRef<Sized> inputs, ValueRange fillers, int64_t dim,
                 const SizedWindow &window, size_t index, Window &fitted);
  Results lowerWindow(ValueRange operands, SizedWindow window, Region &body);
  Results lowerDynamicWindow();
  Results lowerSelectAndScatter(stablehlo::SelectAndScatterOp select);
  Results lowerConvolution(Value padding);
  /// A scalar body that calls the custom call's computation.
  bool callComputation(Region &body, TypeRange arguments, TypeRange results);

  Operation *op;
  SizedBuilder &b;
  const SizeFolder &folder;
  const DenseMap<Value, Extents> &shapes;
};

} // namespace weir::importer

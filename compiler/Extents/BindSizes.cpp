//===- BindSizes.cpp - Give each dispatch the sizes that it needs ---------===//
// The runtime writes the dimensions' values into a small table for each call,
// and a kernel works out its extents from those. So grids, strides and recorded
// commands never change.
// Expects: dispatches. Ensures: one that uses any size has the table of its
// device as an operand, and its dominant op's extents cover its epilogue's.

#include "compiler/Analysis/Box.h"
#include "compiler/Analysis/OpKinds.h"
#include "compiler/Dialects/Spmd/SpmdOps.h"
#include "compiler/Dialects/Weir/Counts.h"
#include "compiler/Dialects/Weir/Devices.h"
#include "compiler/Dialects/Weir/Extents.h"
#include "compiler/Extents/Passes.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <map>

namespace weir::extents {
namespace {

using fusion::DispatchOp;

bool usesSizes(DispatchOp dispatch) {
  return llvm::any_of(dispatch.getOps(), [](Operation &op) {
    return isa<SizeOp, RegroupOp>(op) || op.hasAttr(kExtentsAttr) ||
           op.hasAttr(kOperandExtentsAttr);
  });
}

/// An epilogue may need more than its dominant op's live elements, as when it
/// fills the padding.
void coverEpilogue(DispatchOp dispatch) {
  using enum fusion::Kind;
  if (llvm::is_contained({Columns, Window, Contraction, Attention},
                         dispatch.getKind()))
    setExtents(dispatch.getDominantOp(),
               getLoopExtents(dispatch,
                              shapeOf(dispatch.getDominantOp()->getResult(0))));
}

fusion::GlobalOp createTable(SymbolTable &symbols, RankedTensorType type,
                             int64_t device) {
  auto module = cast<ModuleOp>(symbols.getOp());
  ImplicitLocOpBuilder b(module.getLoc(), module.getContext());
  auto table = fusion::GlobalOp::create(b, "sizes");
  setDevice(table, device);
  symbols.insert(table, module.begin());
  b.createBlock(&table.getBody());
  fusion::YieldOp::create(
      b, stablehlo::ConstantOp::create(b, DenseElementsAttr::get(type, 0))
             .getResult());
  return table;
}

} // namespace

LogicalResult bindSizes(ModuleOp module) {
  int64_t slots = 1;
  for (auto function : module.getOps<func::FuncOp>())
    for (const NamedDimension &dimension : NamedDimension::readAll(function))
      slots = std::max(slots, dimension.size.getSlot() + 1);
  RankedTensorType type = getSizeTableType(module.getContext(), slots);
  SymbolTable symbols(module);
  std::map<int64_t, fusion::GlobalOp> tables;

  for (auto function : module.getOps<func::FuncOp>()) {
    if (!function->hasAttr(kDimensionsAttr))
      continue;
    auto b = OpBuilder::atBlockBegin(&function.front());
    DenseMap<int64_t, Value> loads;
    // The combiner of a collective is made later, and loads the table itself.
    function.walk([&](spmd::CollectiveOp op) {
      if (op->hasAttr(kLiveCountAttr) && !tables[0])
        tables[0] = createTable(symbols, type, 0);
    });
    function.walk([&](DispatchOp dispatch) {
      coverEpilogue(dispatch);
      if (!usesSizes(dispatch))
        return;
      int64_t device = getDevice(dispatch);
      fusion::GlobalOp &table = tables[device];
      Value &load = loads[device];
      if (!table)
        table = createTable(symbols, type, device);
      if (!load) {
        load = fusion::LoadOp::create(b, function.getLoc(), type,
                                      table.getSymName());
        setDevice(load.getDefiningOp(), device);
      }
      dispatch.getInputsMutable().append(load);
      dispatch.getBody().addArgument(type.dropEncoding(), dispatch.getLoc());
    });
  }
  return success();
}

} // namespace weir::extents

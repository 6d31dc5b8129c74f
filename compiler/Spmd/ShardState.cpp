//===- ShardState.cpp - One sharding for each piece of state --------------===//
// Functions propagate their shardings one by one, so two of them could disagree
// about a cache, and each call would then reshard it.
// Ensures: where functions share a piece, each of its ports has a constraint.
// That is the user's own if there is one, or else the finest that any function
// would choose for its argument.

#include "compiler/Dialects/Weir/Signature.h"
#include "compiler/Spmd/Propagation.h"
#include "llvm/ADT/MapVector.h"

namespace weir::spmd {
namespace {

struct Piece {
  SmallVector<BlockArgument> arguments;
  SmallVector<OpOperand *> results;
  SmallPtrSet<Operation *, 2> functions;
  /// Whether the user chose `tiling`, and its number of tiles.
  std::pair<bool, int64_t> priority;
  TilingAttr tiling;
};

bool isClosed(ConstrainOp constraint) {
  return constraint && constraint.getTiling().getOpen().empty();
}

Value constrain(OpBuilder &builder, Value value, TilingAttr tiling) {
  return ConstrainOp::create(builder, value.getLoc(), value, tiling);
}

} // namespace

void shardState(ModuleOp module, const Mesh &mesh) {
  // Functions may donate unrelated arguments of one name.
  llvm::MapVector<std::pair<Attribute, int64_t>, Piece> pieces;
  auto functions = module.getOps<func::FuncOp>();
  for (func::FuncOp function : functions) {
    auto find = [&](Attribute name, Value value) -> Piece & {
      Piece &piece = pieces[{name, rankOf(value)}];
      piece.functions.insert(function);
      return piece;
    };
    for (BlockArgument argument : function.getArguments())
      if (auto name = function.getArgAttr(argument.getArgNumber(), kStateAttr))
        find(name, argument).arguments.push_back(argument);
    for (OpOperand &result : function.front().back().getOpOperands())
      if (auto name =
              function.getResultAttr(result.getOperandNumber(), kStateAttr))
        find(name, result.get()).results.push_back(&result);
  }
  pieces.remove_if([](const auto &entry) {
    return entry.second.functions.size() < 2 || entry.second.arguments.empty();
  });
  if (pieces.empty())
    return;

  for (func::FuncOp function : functions) {
    CutAnalysis cuts(function, mesh);
    Propagation propagation(function, mesh, cuts);
    for (Piece &piece : llvm::make_second_range(pieces))
      for (BlockArgument argument : piece.arguments) {
        if (argument.getOwner() != &function.front())
          continue;
        ConstrainOp own = getOnlyConstraint(argument);
        TilingAttr tiling = isClosed(own)
                                ? own.getTiling()
                                : mesh.getTiling(propagation.get(argument));
        std::pair priority(isClosed(own), llvm::product_of(tiling.getTiles()));
        if (priority > piece.priority) {
          piece.priority = priority;
          piece.tiling = tiling;
        }
      }
  }

  OpBuilder builder(module.getContext());
  for (const Piece &piece : llvm::make_second_range(pieces)) {
    for (BlockArgument argument : piece.arguments)
      if (!isClosed(getOnlyConstraint(argument))) {
        builder.setInsertionPointAfterValue(argument);
        Value constrained = constrain(builder, argument, piece.tiling);
        argument.replaceAllUsesExcept(constrained, constrained.getDefiningOp());
      }
    for (OpOperand *result : piece.results)
      if (!isClosed(result->get().getDefiningOp<ConstrainOp>())) {
        builder.setInsertionPoint(result->getOwner());
        result->set(constrain(builder, result->get(), piece.tiling));
      }
  }
}

} // namespace weir::spmd

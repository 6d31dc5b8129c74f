//===- AssignLayouts.cpp - Prepack weights as their kernels read them -----===//
// Stored panel by panel, a weight is read from front to back, and never packed
// in a call. A weight has one copy, in the layout that its first reader asks
// for, and its other readers adapt. Only Winograd's filters get more copies:
// no other kernel can read them, and they save arithmetic, not just packing.
// Expects: configured dispatches. Ensures: such globals are repacked at load,
// and every dispatch's configuration fits its operands' layouts.

#include "compiler/Codegen/Cpu/Gemm.h"
#include "llvm/ADT/MapVector.h"

namespace weir::codegen::cpu {
namespace {

using fusion::GlobalOp;
using fusion::LayoutAttr;
using fusion::LoadOp;

/// The layout that the configuration of a dispatch asks for at `use`, if any.
LayoutAttr getRequestedLayout(OpOperand &use, const Machine &machine) {
  CpuConfigAttr config = getConfig(use.getOwner());
  if (!config || !config.getPrepack())
    return {};
  SmallVector<LayoutRequest, 1> requests;
  int64_t tileN = config.getTile().back(), window = config.getWindow();
  for (Operation &op : use.getOwner()->getRegion(0).front())
    if (auto convolution = dyn_cast<stablehlo::ConvolutionOp>(op);
        convolution && config.getEmitter() != CpuEmitter::ImplicitGemm)
      requests = {getFilterLayout(convolution, window ? tileN : 1, window)};
    else if (fusion::getKind(&op) == fusion::Kind::Contraction)
      requests = Gemm(&op, machine, config.getSwap()).getPanelLayouts(tileN);
  for (auto [input, layout] : requests)
    if (input && input.getArgNumber() == use.getOperandNumber())
      return layout;
  return {};
}

/// Only the loads of a kernel know about layouts; copies and views do not.
bool acceptsLayout(OpOperand *use) {
  auto dispatch = dyn_cast<DispatchOp>(use->getOwner());
  return dispatch && use->getOperandNumber() >= dispatch.getTied().size();
}

/// Ends `global` with a dispatch that gives its value `layout`.
void repack(GlobalOp global, LayoutAttr layout) {
  Value plain = global.getValue();
  // Words that are packed at load go straight into their panels, so that a
  // device never holds a third copy.
  if (auto maker = plain.getDefiningOp<DispatchOp>();
      maker && maker.getKind() == fusion::Kind::Columns &&
      maker.getNumResults() == 1 && plain.hasOneUse() &&
      elementTypeOf(plain).isUnsignedInteger(32)) {
    maker.setKind(fusion::Kind::Repack);
    maker.setReusable({});
    maker.removeConfigAttr();
    plain.setType(typeOf(plain).cloneWithEncoding(layout));
    return;
  }
  Operation *yield = global.getBody().front().getTerminator();
  ImplicitLocOpBuilder b(global.getLoc(), yield);
  auto copy = DispatchOp::create(
      b, fusion::Kind::Repack, typeOf(plain).cloneWithEncoding(layout), plain);
  yield->setOperand(0, copy.getResult(0));
  b.setInsertionPointToEnd(&copy.getBody().front());
  fusion::YieldOp::create(b, copy.getBody().getArguments());
}

/// Adds to `outdated` the readers that do not get the layout they expected.
void assignLayout(GlobalOp global, ArrayRef<OpOperand *> uses,
                  SymbolTable &symbols, const Machine &machine,
                  DenseSet<Operation *> &outdated) {
  DenseMap<OpOperand *, LayoutAttr> requests;
  // The readers of each Winograd layout, and under null all other readers.
  llvm::MapVector<LayoutAttr, SmallVector<OpOperand *>> copies;
  copies[nullptr] = {};
  LayoutAttr shared;
  for (OpOperand *use : uses) {
    LayoutAttr layout = requests[use] = getRequestedLayout(*use, machine);
    bool isWinograd = layout && layout.getWindow() != 0;
    copies[isWinograd ? layout : nullptr].push_back(use);
    if (!isWinograd && !shared)
      shared = layout;
  }
  copies.remove_if([](auto &copy) { return copy.second.empty(); });
  // The first copy is the original global, which later globals may read. That
  // one is repacked last, as the others are cloned from it.
  for (auto &[layout, readers] : llvm::reverse(copies)) {
    GlobalOp copy = global;
    if (layout != copies.front().first) {
      symbols.insert(copy = global.clone(), std::next(global->getIterator()));
      outdated.insert_range(llvm::make_pointer_range(copy.getBody().front()));
    }
    if (!layout && llvm::all_of(readers, acceptsLayout))
      layout = shared;
    if (layout)
      repack(copy, layout);

    for (OpOperand *use : readers) {
      if (requests[use] != layout)
        outdated.insert(use->getOwner());
      auto load = use->get().getDefiningOp<LoadOp>();
      if (copies.size() > 1 && !load->hasOneUse())
        use->set(load = cast<LoadOp>(OpBuilder(load).clone(*load)));
      load.setGlobal(copy.getSymName());
      load.getResult().setType(typeOf(copy.getValue()));
    }
  }
}

} // namespace

LogicalResult assignLayouts(Target &target) {
  ModuleOp module = *target.program;
  llvm::MapVector<StringAttr, SmallVector<OpOperand *>> uses;
  module.walk([&](Operation *op) {
    for (OpOperand &use : op->getOpOperands())
      if (auto load = use.get().getDefiningOp<LoadOp>())
        uses[load.getGlobalAttr().getAttr()].push_back(&use);
  });
  SymbolTable symbols(module);
  DenseSet<Operation *> outdated;
  for (auto &[name, readers] : uses)
    assignLayout(symbols.lookup<GlobalOp>(name), readers, symbols,
                 target.machine, outdated);
  // Winograd's kernel always gets its filters, and reads any other layout.
  for (Operation *op : outdated)
    if (CpuConfigAttr config = getConfig(op); config && !config.getWindow())
      cast<DispatchOp>(op).removeConfigAttr();
  configureDispatches(target, /*mayPrepack=*/false);
  return success();
}

} // namespace weir::codegen::cpu

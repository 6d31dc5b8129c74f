//===- PackWeights.cpp - Lay weights out as products read them ------------===//
// A product streams through panels of its right matrix. Stored panel by panel,
// a weight is read from front to back and never copied in a call.
// Expects: dispatches. Ensures: each such global is repacked when it is made.

#include "compiler/Codegen/Cpu/Product.h"
#include "llvm/ADT/MapVector.h"

namespace weir::codegen::cpu {
namespace {

using fusion::DispatchOp;
using fusion::LayoutAttr;
using fusion::LoadOp;

/// An input of a dispatch, and the layout that suits it.
using Proposal = std::pair<BlockArgument, LayoutAttr>;

Proposal proposePanels(const Product &product) {
  IndexPool pool;
  Point steps = pool.getPoint(product.depthShape);
  Index column = pool.getVariable(product.columns);
  std::optional<Access> access = traceAccess(
      product.right,
      product.getRightPoint(pool.getVariable(product.batches),
                            linearize(steps, product.depthShape), column),
      pool);
  if (!access)
    return {};
  auto findDims = [&](const Index &variable) {
    return llvm::filter_to_vector(
        llvm::seq(std::ssize(access->point)), [&](int64_t dim) {
          return access->point[dim].getStride(variable) != 0;
        });
  };
  SmallVector<int64_t> columnDims = findDims(column);
  int64_t block = product.getPanelColumns();
  if (columnDims.size() != 1 ||
      (access->point[columnDims[0]] - column) % block != 0)
    return {};

  llvm::SetVector<int64_t> inner(llvm::from_range, columnDims);
  for (const Index &step : steps)
    inner.insert_range(findDims(step));
  SmallVector<int64_t> order =
      getOtherDims(std::ssize(access->point), inner.getArrayRef());
  llvm::append_range(order, inner);
  return {access->input, LayoutAttr::get(product.sumType.getContext(), order,
                                         columnDims[0], block, /*window=*/0)};
}

Proposal proposeLayout(DispatchOp dispatch, const Machine &machine) {
  auto convolution =
      dyn_cast_or_null<stablehlo::ConvolutionOp>(dispatch.getDominantOp());
  auto filters =
      convolution ? dyn_cast<BlockArgument>(convolution.getRhs()) : nullptr;
  std::unique_ptr<Contraction> product = matchContraction(dispatch, machine);
  if (!filters)
    return product ? proposePanels(*product) : Proposal();

  auto dims = convolution.getDimensionNumbers();
  int64_t features = dims.getKernelOutputFeatureDimension();
  SmallVector<int64_t> order(dims.getKernelSpatialDimensions());
  order.push_back(dims.getKernelInputFeatureDimension());
  if (!product) {
    // A plain loop wants the features adjacent.
    order.push_back(features);
    return {filters,
            LayoutAttr::get(dispatch.getContext(), order, features, 1, 0)};
  }
  int64_t window = filters.hasOneUse() ? chooseWinogradWindow(convolution) : 0;
  if (window == 0)
    return proposePanels(*product);
  order.insert(order.begin(), features);
  return {filters, LayoutAttr::get(dispatch.getContext(), order, features,
                                   product->getPanelColumns(), window)};
}

/// Only a kernel's loads know about layouts.
bool isOnlyReadByKernels(LoadOp load) {
  return llvm::all_of(load->getUses(), [](OpOperand &use) {
    auto dispatch = dyn_cast<DispatchOp>(use.getOwner());
    return dispatch && use.getOperandNumber() >= dispatch.getTied().size();
  });
}

Type repack(fusion::GlobalOp global, LayoutAttr layout) {
  Value plain = global.getValue();
  Type type = typeOf(plain).cloneWithEncoding(layout);
  Operation *yield = global.getBody().front().getTerminator();
  ImplicitLocOpBuilder b(global.getLoc(), yield);
  auto copy = DispatchOp::create(b, fusion::Kind::Repack, type, plain);
  yield->setOperand(0, copy.getResult(0));
  b.setInsertionPointToEnd(&copy.getBody().front());
  fusion::YieldOp::create(b, copy.getBody().getArguments());
  return type;
}

} // namespace

void packWeights(ModuleOp module, const Machine &machine) {
  llvm::MapVector<StringRef, SmallVector<LayoutAttr, 1>> proposals;
  DenseMap<StringRef, SmallVector<LoadOp, 1>> loads;
  module.walk([&](LoadOp load) { loads[load.getGlobal()].push_back(load); });
  module.walk([&](DispatchOp dispatch) {
    // What runs once, at load, reads whatever layout suits the calls.
    if (isa<fusion::GlobalOp>(dispatch->getParentOp()))
      return;
    auto [input, layout] = proposeLayout(dispatch, machine);
    if (!input)
      return;
    if (auto load =
            dispatch.getOperand(input.getArgNumber()).getDefiningOp<LoadOp>())
      proposals[load.getGlobal()].push_back(layout);
  });

  SymbolTable symbols(module);
  for (auto &[name, layouts] : proposals) {
    if (!llvm::all_of(loads[name], isOnlyReadByKernels))
      continue;
    // Transformed filters are of use only to those who asked for them.
    size_t uses = 0;
    for (LoadOp load : loads[name])
      uses += load.getResult().getNumUses();
    LayoutAttr layout = layouts.front();
    if (layouts.size() != uses || !llvm::all_equal(layouts))
      layout = LayoutAttr::get(module.getContext(), layout.getOrder(),
                               layout.getDim(), layout.getBlock(), 0);
    Type type = repack(symbols.lookup<fusion::GlobalOp>(name), layout);
    for (LoadOp load : loads[name])
      load.getResult().setType(cast<RankedTensorType>(type));
  }
}

} // namespace weir::codegen::cpu

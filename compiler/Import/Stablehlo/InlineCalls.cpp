//===- InlineCalls.cpp - One function for each input ----------------------===//
// Fusion and placement need to see across calls. Inlining adds no kernels,
// since equal dispatches are compiled once.
// Expects: a valid module. Ensures: the module holds only its entry function,
// which has one block, and no calls or composites.

#include "compiler/Dialects/Stablehlo/CompoundOps.h"
#include "compiler/Dialects/Weir/Locations.h"
#include "compiler/Import/Stablehlo/Passes.h"
#include "mlir/IR/IRMapping.h"

namespace weir::importer {

/// Nested calls can expand a few lines of text into more ops than memory holds.
constexpr uint64_t kMaxInlinedOps = 5'000'000;
constexpr size_t kMaxCallDepth = 500;
/// Passes recurse into regions, which inlining nests more deeply.
constexpr uint64_t kMaxRegionDepth = 600;

/// Null unless `op` is a call or a composite.
static FlatSymbolRefAttr getCalleeName(Operation *op) {
  if (auto call = dyn_cast<func::CallOp>(op))
    return call.getCalleeAttr();
  if (auto composite = dyn_cast<stablehlo::CompositeOp>(op))
    return composite.getDecompositionAttr();
  return nullptr;
}

namespace {

/// The size of a function once its calls are inlined.
struct Size {
  uint64_t ops = 0;
  /// How many ops with regions enclose the most deeply nested op.
  uint64_t depth = 0;
};

class Inliner {
public:
  explicit Inliner(ModuleOp module) : symbols(module) {}

  /// Checks `function` and all that it calls, and gives its inlined size.
  FailureOr<Size> measure(func::FuncOp function);
  /// Replaces `call` by a copy of its callee's body, and appends the calls in
  /// that copy to `calls`.
  void inlineCall(Operation *call, SmallVectorImpl<Operation *> &calls);

private:
  func::FuncOp getCallee(Operation *call) {
    return symbols.lookup<func::FuncOp>(getCalleeName(call).getAttr());
  }
  FailureOr<Size> measureCall(Operation *call);

  SymbolTable symbols;
  DenseMap<Operation *, Size> sizes;
  DenseSet<Operation *> callStack;
};

} // namespace

FailureOr<Size> Inliner::measureCall(Operation *call) {
  func::FuncOp callee = getCallee(call);
  auto fail = [&] {
    return call->emitError() << "the call of " << getCalleeName(call) << " ";
  };
  if (!callee)
    return fail() << "names no function";
  auto type = FunctionType::get(call->getContext(), call->getOperandTypes(),
                                call->getResultTypes());
  if (type != callee.getFunctionType())
    return fail() << "has type " << type << ", expected "
                  << callee.getFunctionType();
  if (callStack.contains(callee))
    return fail() << "is recursive, which is not supported; use a while loop";
  if (callStack.size() > kMaxCallDepth)
    return fail() << "is more than " << kMaxCallDepth << " calls deep";
  return measure(callee);
}

FailureOr<Size> Inliner::measure(func::FuncOp function) {
  if (auto known = sizes.find(function); known != sizes.end())
    return known->second;
  if (!function.getBody().hasOneBlock() || function.front().empty() ||
      !isa<func::ReturnOp, stablehlo::ReturnOp>(function.front().back()))
    return function.emitError()
           << "@" << function.getName()
           << " must have a body of one block that ends in a return";

  if (!llvm::equal(function.front().back().getOperandTypes(),
                   function.getResultTypes()))
    return function.emitError() << "@" << function.getName() << " returns "
                                << function.front().back().getOperandTypes()
                                << ", expected " << function.getResultTypes();

  Size size;
  SmallVector<std::pair<Operation *, uint64_t>> calls;
  uint64_t depth = 0;
  function.walk([&](Operation *op, const WalkStage &stage) {
    if (stage.isBeforeAllRegions()) {
      ++size.ops;
      size.depth = std::max(size.depth, depth);
      if (getCalleeName(op))
        calls.emplace_back(op, depth);
      depth += op != function;
    }
    if (stage.isAfterAllRegions())
      depth -= op != function;
  });
  callStack.insert(function);
  for (auto [call, depthOfCall] : calls) {
    FailureOr<Size> inlined = measureCall(call);
    if (failed(inlined))
      return failure();
    size.ops += inlined->ops;
    size.depth = std::max(size.depth, depthOfCall + inlined->depth);
  }
  callStack.erase(function);
  if (size.ops > kMaxInlinedOps)
    return function.emitError()
           << "@" << function.getName() << " has " << size.ops
           << " ops once its calls are inlined, expected at most "
           << kMaxInlinedOps << "; use a loop";
  if (size.depth > kMaxRegionDepth)
    return function.emitError()
           << "@" << function.getName() << " has loops and branches nested "
           << size.depth
           << " deep once its calls are inlined, expected at most "
           << kMaxRegionDepth;
  return sizes[function] = size;
}

void Inliner::inlineCall(Operation *call, SmallVectorImpl<Operation *> &calls) {
  Block &body = getCallee(call).front();
  IRMapping copies;
  copies.map(body.getArguments(), call->getOperands());
  OpBuilder builder(call);
  for (Operation &op : body.without_terminator()) {
    builder.clone(op, copies)->walk([&](Operation *copy) {
      copy->setLoc(chooseLocation(copy->getLoc(), call->getLoc()));
      if (getCalleeName(copy))
        calls.push_back(copy);
    });
  }
  for (auto [result, returned] :
       llvm::zip_equal(call->getResults(), body.back().getOperands()))
    result.replaceAllUsesWith(copies.lookup(returned));
  call->erase();
}

func::FuncOp findEntry(ModuleOp module) {
  if (auto main = module.lookupSymbol<func::FuncOp>("main"))
    return main;
  auto exported = llvm::filter_to_vector(module.getOps<func::FuncOp>(),
                                         [](auto f) { return f.isPublic(); });
  if (exported.size() == 1)
    return exported.front();
  module.emitError() << "found " << exported.size()
                     << " public functions, expected one, or one named @main";
  return nullptr;
}

LogicalResult inlineCalls(ModuleOp module) {
  Inliner inliner(module);
  func::FuncOp entry = findEntry(module);
  if (!entry || failed(inliner.measure(entry)))
    return failure();
  // JAX ends some functions in stablehlo.return, which no verifier checks.
  if (!isa<func::ReturnOp>(entry.front().back()))
    return entry.emitError("the entry function must end in func.return");
  SmallVector<Operation *> calls;
  entry.walk([&](Operation *op) {
    if (getCalleeName(op))
      calls.push_back(op);
  });
  while (!calls.empty())
    inliner.inlineCall(calls.pop_back_val(), calls);
  entry->remove();
  module.getBody()->clear();
  module.push_back(entry);
  return success();
}

} // namespace weir::importer

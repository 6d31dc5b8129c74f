//===- InlineCalls.cpp - One function for each input ----------------------===//
// Fusion and placement need to see across calls. Nothing is lost, since equal
// dispatches are compiled once.
// Expects: a valid module. Ensures: the entry has one block and calls nothing.

#include "compiler/Import/CompoundOps.h"
#include "compiler/Import/Steps.h"
#include "mlir/IR/IRMapping.h"

namespace weir::importer {

/// A few lines of text can call for more ops than memory holds.
constexpr uint64_t kMaxInlinedOps = 5'000'000;
constexpr size_t kMaxCallDepth = 500;

/// Null unless `op` is a call or a composite.
static FlatSymbolRefAttr getCalleeName(Operation *op) {
  if (auto call = dyn_cast<func::CallOp>(op))
    return call.getCalleeAttr();
  if (auto composite = dyn_cast<stablehlo::CompositeOp>(op))
    return composite.getDecompositionAttr();
  return nullptr;
}

namespace {

class Inliner {
public:
  explicit Inliner(func::FuncOp entry) : symbols(entry->getParentOp()) {}

  /// Checks `function` and all that it calls, and counts its ops once inlined.
  FailureOr<uint64_t> measure(func::FuncOp function);
  /// Replaces `call` by a copy of its callee's body, whose calls join `calls`.
  void inlineCall(Operation *call, SmallVectorImpl<Operation *> &calls);

private:
  func::FuncOp getCallee(Operation *call) {
    return symbols.lookup<func::FuncOp>(getCalleeName(call).getAttr());
  }
  FailureOr<uint64_t> measureCall(Operation *call);

  SymbolTable symbols;
  DenseMap<Operation *, uint64_t> sizes;
  DenseSet<Operation *> active;
};

} // namespace

FailureOr<uint64_t> Inliner::measureCall(Operation *call) {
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
  if (active.contains(callee))
    return fail() << "is recursive, which is not supported; use a while loop";
  if (active.size() > kMaxCallDepth)
    return fail() << "is more than " << kMaxCallDepth << " calls deep";
  return measure(callee);
}

FailureOr<uint64_t> Inliner::measure(func::FuncOp function) {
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

  uint64_t size = 0;
  SmallVector<Operation *> calls;
  function.walk([&](Operation *op) {
    ++size;
    if (getCalleeName(op))
      calls.push_back(op);
  });
  active.insert(function);
  for (Operation *call : calls) {
    FailureOr<uint64_t> inlined = measureCall(call);
    if (failed(inlined))
      return failure();
    size += *inlined;
  }
  active.erase(function);
  if (size > kMaxInlinedOps)
    return function.emitError()
           << "@" << function.getName() << " has " << size
           << " ops once its calls are inlined, expected at most "
           << kMaxInlinedOps << "; use a loop";
  return sizes[function] = size;
}

void Inliner::inlineCall(Operation *call, SmallVectorImpl<Operation *> &calls) {
  Block &body = getCallee(call).front();
  IRMapping copies;
  copies.map(body.getArguments(), call->getOperands());
  OpBuilder builder(call);
  for (Operation &op : body.without_terminator()) {
    builder.clone(op, copies)->walk([&](Operation *copy) {
      copy->setLoc(CallSiteLoc::get(copy->getLoc(), call->getLoc()));
      if (getCalleeName(copy))
        calls.push_back(copy);
    });
  }
  for (auto [result, returned] :
       llvm::zip_equal(call->getResults(), body.back().getOperands()))
    result.replaceAllUsesWith(copies.lookup(returned));
  call->erase();
}

LogicalResult inlineCalls(func::FuncOp entry) {
  Inliner inliner(entry);
  if (failed(inliner.measure(entry)))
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
  return success();
}

} // namespace weir::importer

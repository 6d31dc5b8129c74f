//===- BoundShapes.cpp - From varying sizes to capacities and masks -------===//
// Gives each value the static shape that holds it in every call, and rewrites
// each op so that what lies in the padding changes no live element:
//   mean(x: ?xf32)  =>  sum(mask(x: 8xf32, to n, with 0)) / size(n)
// All later passes then see a static program. A function is copied for each set
// of sizes that it is called with.
// Expects: checked types, but unverified ops. Ensures: types are static; the
// entry has the attributes of `Extents.h`; no op computes or asserts a shape.

#include "compiler/Import/Shapes/BoundShapes.h"

#include "compiler/Dialects/Weir/Experts.h"
#include "compiler/Dialects/Weir/Signature.h"
#include "compiler/Import/Import.h"
#include "compiler/Import/Stablehlo/Passes.h"
#include "mlir/IR/IRMapping.h"

#include <map>

namespace weir::importer {
using namespace stablehlo;
namespace {

/// As for inlining, which would follow.
constexpr size_t kMaxOps = 5'000'000, kMaxCallDepth = 200;

bool isDynamic(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor && !tensor.hasStaticShape();
}

bool isTensor(Type type) { return isa<RankedTensorType>(type); }

/// Checks all that the definition of `op` demands but for its numbered rules,
/// which are about static shapes. For that, each size is taken to be 1.
LogicalResult checkStructure(Operation *op) {
  auto shrink = [](Type type) -> Type {
    return isTensor(type) ? RankedTensorType::get(
                                Shape(cast<ShapedType>(type).getRank(), 1),
                                cast<ShapedType>(type).getElementType())
                          : type;
  };
  Block stand;
  Values operands(op->getOperands());
  SmallVector<Type> types(op->getResultTypes());
  for (OpOperand &use : op->getOpOperands())
    use.set(stand.addArgument(shrink(use.get().getType()), op->getLoc()));
  for (Value result : op->getResults())
    result.setType(shrink(result.getType()));
  bool isBroken = false;
  ScopedDiagnosticHandler skipRules(op->getContext(), [&](Diagnostic &error) {
    StringRef rule = "' op V";
    isBroken = !StringRef(error.str()).contains(rule);
    return success(!isBroken);
  });
  (void)op->getName().verifyInvariants(op);
  op->setOperands(operands);
  for (auto [result, type] : llvm::zip(op->getResults(), types))
    result.setType(type);
  return failure(isBroken);
}

/// Replaces each call of `jnp.where` on scalars, so that the folder sees the
/// whole of a division that rounds down.
void inlineSelects(ModuleOp module, SymbolTable &symbols) {
  module.walk([&](func::CallOp call) {
    auto callee = call.getCalleeAttr()
                      ? symbols.lookup<func::FuncOp>(call.getCallee())
                      : nullptr;
    Block *body = callee ? getOnlyBlock(callee) : nullptr;
    if (!body || !llvm::hasNItems(*body, 2) || call.getNumResults() != 1)
      return;
    Operation &select = body->front();
    auto isScalarArgument = [&](Value operand) {
      return llvm::is_contained(body->getArguments(), operand) &&
             isTensor(operand.getType()) && rankOf(operand) == 0;
    };
    if (!isa<SelectOp>(select) || select.getNumRegions() != 0 ||
        !llvm::all_of(select.getOperands(), isScalarArgument) ||
        !llvm::equal(body->back().getOperands(), select.getResults()) ||
        !llvm::equal(body->getArgumentTypes(), call.getOperandTypes()) ||
        !llvm::equal(select.getResultTypes(), call.getResultTypes()))
      return;
    IRMapping operands;
    operands.map(body->getArguments(), call.getOperands());
    call.replaceAllUsesWith(OpBuilder(call).clone(select, operands));
    call.erase();
  });
}

class Bounder {
public:
  explicit Bounder(ModuleOp module)
      : module(module), symbols(module),
        b(module.getLoc(), module.getContext()) {}

  LogicalResult run(Dimensions &dimensions);

private:
  /// What is known of a value that crosses the edge of a function or a region.
  struct Facts {
    Type type;
    Extents extents;
    Elements elements;
  };

  Sized get(Value tensor) {
    return OpLowering({}, b, folder, shapes).get(tensor);
  }
  Facts describe(Value value);
  LogicalResult define(Value value, const Facts &facts);
  LogicalResult replace(Value old, Sized x);
  void replaceBySizes(func::FuncOp function);
  LogicalResult lowerBlock(Operation *owner, Region &region,
                           ArrayRef<Facts> arguments);
  LogicalResult lowerOp(Operation *op);
  LogicalResult lowerCall(Operation *call, StringAttr attribute);
  LogicalResult lowerControlFlow(Operation *op);
  Size findCostliest(ArrayRef<Size> dimensions) const;
  void eraseUnusedFunctions(func::FuncOp entry);

  ModuleOp module;
  SymbolTable symbols;
  SizedBuilder b;
  SizeFolder folder{/*hasRanges=*/true};
  /// The true shape of each value whose type was dynamic.
  DenseMap<Value, Extents> shapes;
  /// The copy of a function, by its name and the facts about its arguments.
  std::map<std::vector<const void *>, func::FuncOp> copies;
  SmallVector<Operation *> callStack;
  size_t opCount = 0;
};

Bounder::Facts Bounder::describe(Value value) {
  if (!isTensor(value.getType()))
    return {value.getType()};
  return {value.getType(), get(value).extents, folder.get(value)};
}

/// Gives an argument, or the result of a call or of control flow, its type.
LogicalResult Bounder::define(Value value, const Facts &facts) {
  if (failed(verifyCompatibleShape(value.getType(), facts.type)) ||
      getElementTypeOrSelf(value) != getElementTypeOrSelf(facts.type))
    return emitError(b.getLoc())
           << "found " << facts.type << " for a value of " << value.getType();
  if (isDynamic(value.getType()))
    shapes[value] = facts.extents;
  value.setType(facts.type);
  if (!isTensor(facts.type))
    return success();
  if (!isSaneShape(shapeOf(value))) {
    InFlightDiagnostic error = emitError(b.getLoc());
    error << "at its largest this is " << facts.type << ", which is too large";
    blameDimension(error, product(facts.extents));
    return error;
  }
  folder.set(value, facts.elements);
  return success();
}

LogicalResult Bounder::replace(Value old, Sized x) {
  if (x.rank() != rankOf(old))
    return emitError(b.getLoc()) << "found a result of " << old.getType()
                                 << ", expected " << x.rank() << " dimensions";
  Extents extents = x.extents;
  for (auto [extent, declared] : llvm::zip(extents, shapeOf(old))) {
    b.requireAtLeast(extent, 0);
    if (ShapedType::isStatic(declared))
      extent = declared;
    if (extent.getCost() > kMaxSizeCost)
      return emitError(b.getLoc(), "the formula for this size is too long");
  }
  if (isSaneShape(getCapacity(extents)))
    x = b.conform(x, extents);
  if (failed(define(old, {x.tensor.type(), extents})))
    return failure();
  if (shapes.erase(old))
    shapes[x.tensor] = extents;
  old.replaceAllUsesWith(x.tensor);
  return success();
}

/// Makes the users of each known scalar take it from a `weir.size` or a
/// constant.
void Bounder::replaceBySizes(func::FuncOp function) {
  SmallVector<Value> values;
  function.walk([&](Block *block) {
    llvm::append_range(values, block->getArguments());
    for (Operation &op : *block)
      if (!isa<ConstantOp>(op))
        llvm::append_range(values, op.getResults());
  });
  for (Value value : values) {
    std::optional<Size> size = folder.get(value, 0);
    if (!size || rankOf(value) != 0 || value.use_empty())
      continue;
    b.setLoc(value.getLoc());
    b.setInsertionPointAfterValue(value);
    value.replaceAllUsesWith(b.toTensor(*size, elementTypeOf(value)));
  }
}

LogicalResult Bounder::lowerBlock(Operation *owner, Region &region,
                                  ArrayRef<Facts> arguments) {
  if (!region.hasOneBlock() || region.front().empty() ||
      region.front().back().getNumResults() != 0 ||
      region.getNumArguments() != arguments.size())
    return owner->emitOpError("needs a body of one block that takes ")
           << arguments.size() << " arguments, and ends in a return";
  auto ops = llvm::to_vector(llvm::make_pointer_range(region.front()));
  opCount += ops.size();
  if (opCount > kMaxOps)
    return owner->emitError("the program has too many ops; use a loop");
  for (auto [argument, facts] : llvm::zip(region.getArguments(), arguments))
    if (failed(define(argument, facts)))
      return failure();
  for (Operation *op : ops) {
    if (llvm::any_of(op->getOperandTypes(), isDynamic))
      return op->emitOpError("uses a value before it is defined");
    b.setLoc(op->getLoc());
    b.setInsertionPoint(op);
    if ((op != ops.back() && failed(lowerOp(op))) || b.hasFailed)
      return failure();
  }
  return success();
}

LogicalResult Bounder::lowerOp(Operation *op) {
  if (std::optional<Assertion> assertion = getAssertion(op, folder)) {
    auto [larger, smaller, isEquality] = *assertion;
    isEquality ? b.requireEqual(larger, smaller)
               : b.requireAtLeast(larger, smaller);
    op->erase();
    return success();
  }
  auto hasSize = [&](Value value) { return shapes.contains(value); };
  bool isManual = op->getName().getStringRef() == "sdy.manual_computation";
  bool varies = llvm::any_of(op->getOperands(), hasSize) || isManual ||
                llvm::any_of(op->getResultTypes(), isDynamic) ||
                isa<DynamicConvOp, DynamicPadOp, RealDynamicSliceOp>(op) ||
                getCustomCallName(op).starts_with("stablehlo.dynamic_");
  if ((varies || isa<func::CallOp, CompositeOp, WhileOp, CaseOp, IfOp>(op)) &&
      failed(checkStructure(op)))
    return failure();
  if (auto call = dyn_cast<func::CallOp>(op))
    return lowerCall(op, call.getCalleeAttrName());
  if (auto composite = dyn_cast<CompositeOp>(op);
      composite && !(varies && composite.getName() == "chlo.top_k")) {
    // Its own lowering would take a scan's carry from the padding.
    if (varies && composite.getName() == "chlo.scan")
      composite.setName("scan");
    // A ragged dot's own lowering lets only its rows vary.
    if (composite.getName() == "chlo.ragged_dot" &&
        (op->getNumOperands() == 0 || op->getNumResults() != 1 ||
         llvm::any_of(op->getOperands().drop_front(), hasSize)))
      composite.setName("ragged_dot");
    if (failed(lowerCall(op, composite.getDecompositionAttrName())))
      return failure();
    if (composite.getName() == "chlo.ragged_dot" && hasSize(op->getResult(0)))
      setExtents(op, shapes[op->getResult(0)]);
    return success();
  }
  if (isa<WhileOp, CaseOp, IfOp>(op))
    return lowerControlFlow(op);
  if (!varies || isa<GetDimensionSizeOp>(op)) {
    folder.fold(op, [&](Value tensor) { return describe(tensor).extents; });
    return success();
  }

  if (!llvm::all_of(op->getOperandTypes(), isTensor) ||
      !llvm::all_of(op->getResultTypes(), isTensor))
    return op->emitOpError("mixes tuples with varying sizes, which is not "
                           "supported");
  OpLowering lowering(op, b, folder, shapes);
  auto lowerBody = [&](ArrayRef<Extents> parts) {
    SmallVector<Facts> arguments;
    for (auto [whole, part] : llvm::zip(op->getOperands(), parts)) {
      Type type = typeOf(whole).clone(getCapacity(part));
      arguments.push_back(
          {type, part,
           type == whole.getType() ? folder.get(whole) : Elements()});
    }
    return lowerBlock(op, op->getRegion(0), arguments);
  };
  Results results =
      isManual ? lowering.lowerManualComputation(lowerBody) : lowering.run();
  if (!results || b.hasFailed)
    return failure();
  if (results->size() != op->getNumResults())
    return op->emitOpError("should have ") << results->size() << " results";
  for (auto [old, x] : llvm::zip(op->getResults(), *results))
    if (failed(replace(old, x)))
      return failure();
  op->erase();
  return success();
}

LogicalResult Bounder::lowerCall(Operation *call, StringAttr attribute) {
  auto name = call->getAttrOfType<FlatSymbolRefAttr>(attribute);
  auto callee = symbols.lookup<func::FuncOp>(name.getAttr());
  if (!callee)
    return call->emitError() << "the call of " << name << " names no function";
  if (llvm::is_contained(callStack, callee) || callStack.size() > kMaxCallDepth)
    return call->emitError() << "the call of " << name
                             << " is recursive or too deep; use a while loop";
  SmallVector<Facts> arguments;
  std::vector<const void *> key = {callee};
  for (Value operand : call->getOperands()) {
    const Facts &facts = arguments.emplace_back(describe(operand));
    Extents sizes = facts.extents;
    for (std::optional<Size> element : facts.elements)
      sizes.push_back(element.value_or(INT64_MIN));
    key.push_back(toAttribute(b.getContext(), sizes).getAsOpaquePointer());
  }

  func::FuncOp &copy = copies[key];
  if (!copy) {
    symbols.insert(copy = callee.clone());
    copy.setPrivate();
    callStack.push_back(callee);
    if (failed(lowerBlock(copy, copy.getBody(), arguments)))
      return failure();
    callStack.pop_back();
    copy.setFunctionType(
        b.getFunctionType(copy.front().getArgumentTypes(),
                          copy.front().back().getOperandTypes()));
  }
  call->setAttr(attribute, FlatSymbolRefAttr::get(copy));
  b.setLoc(call->getLoc());
  for (auto [result, returned] :
       llvm::zip(call->getResults(), copy.front().back().getOperands()))
    if (failed(define(result, describe(returned))))
      return failure();
  return success();
}

/// Carried values keep the sizes that they start with, and all branches give
/// the sizes that the first does.
LogicalResult Bounder::lowerControlFlow(Operation *op) {
  bool isLoop = isa<WhileOp>(op);
  SmallVector<Facts> results;
  for (size_t i = 0; isLoop && i < op->getNumOperands(); ++i) {
    Value init = op->getOperand(i);
    Facts &facts = results.emplace_back(describe(init));
    Block &body = op->getRegion(1).front();
    if (body.empty() || i >= body.back().getNumOperands() ||
        i >= body.getNumArguments() ||
        body.back().getOperand(i) != body.getArgument(i))
      facts.elements.clear();
    if (shapes.contains(init))
      op->setOperand(i, b.mark(get(init)));
  }
  for (Region &region : op->getRegions()) {
    if (failed(lowerBlock(op, region, isLoop ? results : ArrayRef<Facts>())))
      return failure();
    if (isLoop && region.getRegionNumber() == 0)
      continue;
    for (auto [i, yielded] :
         llvm::enumerate(region.front().back().getOpOperands())) {
      Facts facts = describe(yielded.get());
      if (i == results.size() && !isLoop)
        results.push_back({facts.type, facts.extents});
      else if (i < results.size() && !facts.extents.empty() &&
               facts.extents.size() == results[i].extents.size())
        yielded.set(b.conform(get(yielded.get()), results[i].extents).tensor);
    }
    if (b.hasFailed)
      return op->emitOpError(isLoop
                                 ? "must keep the sizes of what it carries"
                                 : "must give the same sizes in all branches");
  }
  b.setLoc(op->getLoc());
  if (results.size() != op->getNumResults())
    return op->emitOpError("should have ") << results.size() << " results";
  for (auto [result, facts] : llvm::zip(op->getResults(), results))
    if (failed(define(result, facts)))
      return failure();
  return success();
}

/// The dimension that saves the most bytes, over all values, at its least.
Size Bounder::findCostliest(ArrayRef<Size> dimensions) const {
  auto costs = llvm::map_to_vector(dimensions, [&](Size shrunk) {
    auto valueOf = [&](Size of) {
      return of == shrunk ? of.getMin() : of.getMax();
    };
    __int128 bytes = 0;
    for (const auto &[value, extents] : shapes) {
      int64_t elements = 1;
      for (Size extent : extents)
        elements *= std::max<int64_t>(extent.evaluate(valueOf), 0);
      bytes += elements * getElementBytes(elementTypeOf(value));
    }
    return bytes;
  });
  return dimensions[llvm::min_element(costs) - costs.begin()];
}

void Bounder::eraseUnusedFunctions(func::FuncOp entry) {
  SetVector<Operation *> used;
  used.insert(entry);
  for (size_t i = 0; i < used.size(); ++i)
    used[i]->walk([&](Operation *op) {
      op->getAttrDictionary().walk([&](FlatSymbolRefAttr name) {
        if (Operation *symbol = symbols.lookup(name.getAttr()))
          used.insert(symbol);
      });
    });
  for (auto function :
       llvm::make_early_inc_range(module.getOps<func::FuncOp>()))
    if (!used.contains(function))
      function.erase();
}

LogicalResult Bounder::run(Dimensions &dimensions) {
  func::FuncOp entry = findEntry(module);
  if (!entry)
    return failure();
  if (!getOnlyBlock(entry))
    return entry.emitError("the entry must have a body of one block");
  inlineSelects(module, symbols);
  FailureOr<ArgumentShapes> named = nameDimensions(entry, symbols, dimensions);
  if (failed(named))
    return failure();
  SmallVector<Facts> arguments;
  b.setLoc(entry.getLoc());
  for (auto [argument, shape] :
       llvm::zip(entry.getArguments(), named->shapes)) {
    Type type = argument.getType();
    if (isDynamic(type))
      type = RankedTensorType::get(getCapacity(shape), elementTypeOf(argument));
    arguments.push_back({type, shape});
    for (Size size : shape)
      b.requireAtLeast(size, 0);
  }
  callStack.push_back(entry);
  if (failed(lowerBlock(entry, entry.getBody(), arguments)))
    return failure();

  Operation &end = entry.front().back();
  if (end.getNumOperands() != entry.getNumResults())
    return entry.emitError() << "the entry returns " << end.getNumOperands()
                             << " values, expected " << entry.getNumResults();
  for (auto [found, declared] :
       llvm::zip(end.getOperandTypes(), entry.getResultTypes()))
    if (failed(verifyCompatibleShape(found, declared)) ||
        getElementTypeOrSelf(found) != getElementTypeOrSelf(declared))
      return end.emitError() << "the entry returns " << found
                             << " at its largest, expected " << declared;
  entry.setFunctionType(b.getFunctionType(entry.front().getArgumentTypes(),
                                          end.getOperandTypes()));
  PortAttributes ports(entry);
  auto record = [&](Value port, NamedAttrList &attributes) {
    if (shapes.contains(port) && !isWhole(shapes[port], shapeOf(port)))
      attributes.set(kExtentsAttr, toAttribute(b.getContext(), shapes[port]));
  };
  for (auto [argument, own] : llvm::zip(entry.getArguments(), ports.arguments))
    record(argument, own);
  for (auto [returned, own] : llvm::zip(end.getOperands(), ports.results))
    record(returned, own);
  ports.writeTo(entry);
  if (!named->dimensions.empty()) {
    NamedDimension::writeAll(entry, named->dimensions);
    entry->setAttr(kConstraintsAttr,
                   b.constraints.getDictionary(b.getContext()));
    entry->setAttr(
        kCostliestAttr,
        findCostliest(llvm::map_to_vector(named->dimensions,
                                          std::mem_fn(&NamedDimension::size)))
            .toAttribute(b.getContext()));
  }
  eraseUnusedFunctions(entry);
  for (auto function : module.getOps<func::FuncOp>())
    replaceBySizes(function);
  return success();
}

} // namespace

void blameDimension(InFlightDiagnostic &error, Size size) {
  SmallVector<Size, 4> dimensions = size.getDimensions();
  if (dimensions.empty())
    return;
  Size worst = *llvm::max_element(
      dimensions, [](Size a, Size b) { return a.getMax() < b.getMax(); });
  error.attachNote() << "the dimension that costs most is " << worst.getName()
                     << ", up to " << worst.getMax()
                     << "; give it a smaller range with --dim";
}

LogicalResult boundShapes(ModuleOp module, Dimensions &dimensions) {
  bool varies = false;
  WalkResult walk = module.walk([&](Operation *op) -> WalkResult {
    // Later passes trust these ops and attributes, so only this one makes them.
    bool hasSizes = isa<SizeOp, MaskOp, ShiftOp, RegroupOp>(op) ||
                    llvm::any_of(op->getDiscardableAttrs(), isAboutExtents);
    if (isa<func::FuncOp>(op))
      op->getAttrDictionary().walk([&](DictionaryAttr port) {
        hasSizes |= llvm::any_of(port, isAboutExtents);
      });
    if (hasSizes)
      return op->emitOpError("has extents, which only the compiler may give");
    if (isa<ExpertDotOp, LiveRowsOp>(op))
      return op->emitOpError("is one that only the compiler may make");
    for (Value operand : op->getOperands())
      if (!operand.getParentRegion()->isAncestor(op->getParentRegion()))
        return op->emitOpError("uses a value that is defined out of its reach");
    varies |= llvm::any_of(op->getResultTypes(), isDynamic);
    for (Region &region : op->getRegions())
      varies |= !region.empty() &&
                llvm::any_of(region.front().getArgumentTypes(), isDynamic);
    return success();
  });
  if (walk.wasInterrupted() || !varies)
    return failure(walk.wasInterrupted());
  // The table of symbols, and the ports' attributes, must be sound.
  DenseSet<Attribute> names;
  for (Operation &op : *module.getBody())
    if ((isa<func::FuncOp>(op) &&
         !cast<func::FuncOp>(op).getFunctionTypeAttr()) ||
        (op.hasAttr("sym_name") &&
         !names.insert(op.getAttr("sym_name")).second))
      return op.emitOpError("lacks a type, or has the name of another symbol");
  return Bounder(module).run(dimensions);
}

} // namespace weir::importer

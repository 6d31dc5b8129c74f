//===- BindWeights.cpp - Turn arguments into weights ----------------------===//
// JAX names an argument by its path, as in `params['h'][0]['w']`. The first
// step is the root. The other steps, joined by dots, are the argument's key in
// a safetensors file: `h.0.w`.
// Expects: arguments have `weir.name`. Ensures: each argument under a bound
// root is a `weir.weight` that some file holds with the same type, or
// holds quantized. A type that safetensors lacks is converted from a wider one.

#include "compiler/Dialects/Stablehlo/StablehloOps.h"
#include "compiler/Dialects/Weir/Extents.h"
#include "compiler/Dialects/Weir/Quantization.h"
#include "compiler/Dialects/Weir/Signature.h"
#include "compiler/Import/Import.h"
#include "runtime/io/Safetensors.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringSet.h"

namespace weir::importer {
namespace {

/// The key of the argument `name`, or empty if it is not under `root`.
std::string getKey(StringRef name, StringRef root, StringRef prefix) {
  std::string dotted = llvm::join(splitName(name), ".");
  StringRef key = dotted;
  if (!key.consume_front(llvm::join(splitName(root), ".") + "."))
    return "";
  return (prefix + key).str();
}

bool holds(const io::Checkpoint &checkpoint, StringRef key) {
  return checkpoint.contains(key) || Quantization::findStored(checkpoint, key);
}

StringRef getName(Value argument) {
  auto function = cast<func::FuncOp>(argument.getParentBlock()->getParentOp());
  return function.getArgAttrOfType<StringAttr>(
      cast<BlockArgument>(argument).getArgNumber(), kNameAttr);
}

/// The roots of the arguments that have a key, in order.
SmallVector<StringRef> getRoots(func::FuncOp function) {
  SmallVector<StringRef> roots;
  for (Value argument : function.getArguments()) {
    SmallVector<StringRef> path = splitName(getName(argument));
    if (path.size() > 1 && !llvm::is_contained(roots, path.front()))
      roots.push_back(path.front());
  }
  return roots;
}

/// The arguments that are weights, and their keys.
using Keys = llvm::MapVector<Value, std::string>;

Keys getKeys(func::FuncOp function, StringRef root, StringRef prefix) {
  Keys keys;
  for (BlockArgument argument : function.getArguments()) {
    std::string key = getKey(getName(argument), root, prefix);
    if (!key.empty() && isa<RankedTensorType>(argument.getType()))
      keys[argument] = std::move(key);
  }
  return keys;
}

/// For a file whose keys include the root, such as `w` or `state.mean`: the
/// arguments under every root that has a key in the file.
Keys matchWholeNames(func::FuncOp function, StringRef prefix,
                     const io::Checkpoint &checkpoint) {
  Keys keys;
  llvm::StringSet<> roots;
  for (Value argument : function.getArguments()) {
    SmallVector<StringRef> path = splitName(getName(argument));
    if (path.empty() || !isa<RankedTensorType>(argument.getType()))
      continue;
    keys[argument] = prefix.str() + llvm::join(path, ".");
    if (holds(checkpoint, keys[argument]))
      roots.insert(path.front());
  }
  keys.remove_if([&](const auto &entry) {
    return !roots.contains(splitName(getName(entry.first)).front());
  });
  return keys;
}

/// The arguments under the root that `file` binds in `function`, if any.
Keys matchRoot(func::FuncOp function, const WeightsFile &file,
               const io::Checkpoint &checkpoint) {
  for (StringRef root : file.root.empty() ? getRoots(function)
                                          : SmallVector<StringRef>{file.root}) {
    Keys keys = getKeys(function, root, file.prefix);
    for (const auto &[argument, key] : keys)
      if (holds(checkpoint, key))
        return keys;
  }
  return file.root.empty() ? matchWholeNames(function, file.prefix, checkpoint)
                           : Keys();
}

/// Refuses two arguments with one key, as `p['a.b']` and `p['a']['b']` have.
LogicalResult checkKeysDiffer(func::FuncOp function, const Keys &keys) {
  llvm::StringMap<StringRef> names;
  for (const auto &[argument, key] : keys)
    if (auto [first, isNew] = names.try_emplace(key, getName(argument)); !isNew)
      return function.emitError()
             << first->second << " and " << getName(argument)
             << " both have the key '" << key << "'; rename one";
  return success();
}

LogicalResult checkStatic(func::FuncOp function, const Keys &keys) {
  for (Value argument : llvm::make_first_range(keys))
    for (Size size : readExtents(function.getArgAttr(
             cast<BlockArgument>(argument).getArgNumber(), kExtentsAttr)))
      if (!size.isConstant())
        return function.emitError()
               << "the weight " << getName(argument) << " has the dynamic size "
               << size.str() << "; give it one value, as in --dim "
               << size.getDimensions()[0].getName() << "=N";
  return success();
}

/// Suggests the flag to pass if the checkpoint's keys and the keys of the
/// arguments under `root` differ only by a prefix.
void adviseOnPrefix(InFlightDiagnostic &error, func::FuncOp function,
                    StringRef root, const io::Checkpoint &checkpoint) {
  for (const auto &[argument, wanted] : getKeys(function, root, "")) {
    for (StringRef found : llvm::make_first_range(checkpoint.tensors)) {
      StringRef extra = found, lacking = wanted;
      bool isLonger = extra.consume_back("." + wanted);
      if (!isLonger && !lacking.consume_back("." + found.str()))
        continue;
      Diagnostic &note = error.attachNote();
      note << "found '" << found.str() << "', expected '" << wanted
           << "', which differs by a prefix; pass ";
      if (isLonger)
        note << "--weights-prefix " << extra.str() << ".";
      else
        note << "--weights " << root.str() << "." << lacking.str() << "="
             << checkpoint.path;
      return;
    }
  }
}

LogicalResult reportNoMatch(ModuleOp module, const WeightsFile &file,
                            const io::Checkpoint &checkpoint) {
  InFlightDiagnostic error =
      emitError(FileLineColLoc::get(module.getContext(), file.path, 0, 0));
  error << "no argument ";
  if (!file.root.empty())
    error << "under the root '" << file.root << "' ";
  error << "matches a key in this file";

  for (auto function : module.getOps<func::FuncOp>()) {
    SmallVector<StringRef> roots = getRoots(function);
    if (roots.empty())
      continue;
    error.attachNote() << "the roots in @" << function.getName() << " are "
                       << llvm::join(roots, ", ");
    Keys keys = getKeys(function, file.root.empty() ? roots.front() : file.root,
                        file.prefix);
    if (!keys.empty() && !checkpoint.tensors.empty())
      error.attachNote() << "found keys such as '"
                         << checkpoint.tensors.begin()->first
                         << "', expected some such as '" << keys.front().second
                         << "'";
    for (StringRef root : roots)
      adviseOnPrefix(error, function, root, checkpoint);
    return error;
  }
  error.attachNote()
      << "expected an argument such as w or params['w'] for a key 'w'; "
         "jax.export gives arguments their names, and so does "
         "lower(...).as_text(debug_info=True)";
  return error;
}

/// Safetensors has no `i4`, and lacks several narrow floats.
RankedTensorType getStoredType(RankedTensorType type) {
  Type element = type.getElementType();
  if (!element.isIntOrFloat() || element.getIntOrFloatBitWidth() > 8 ||
      !io::getSafetensorsDtype(getRuntimeType(type).element).empty())
    return type;
  Builder b(type.getContext());
  if (element.isFloat())
    return type.clone(b.getBF16Type());
  return type.clone(element.isUnsignedInteger() ? b.getIntegerType(8, false)
                                                : b.getI8Type());
}

/// Whether a stored element, given by its bits, is a value of `narrow`.
bool fits(unsigned bits, Type narrow) {
  auto real = dyn_cast<FloatType>(narrow);
  if (!real) {
    unsigned width = narrow.getIntOrFloatBitWidth();
    return narrow.isUnsignedInteger()
               ? llvm::isUIntN(width, bits)
               : llvm::isIntN(width, llvm::SignExtend64<8>(bits));
  }
  APFloat number(APFloat::BFloat(), APInt(16, bits));
  if (number.isNaN())
    return APFloat::semanticsHasNaN(real.getFloatSemantics());
  if (number.isInfinity())
    return APFloat::semanticsHasInf(real.getFloatSemantics());
  bool losesInfo = false;
  number.convert(real.getFloatSemantics(), APFloat::rmNearestTiesToEven,
                 &losesInfo);
  return !losesInfo;
}

/// Refuses a weight that its conversion to the program's type would change.
LogicalResult checkFits(stablehlo::ConvertOp op,
                        ArrayRef<io::Checkpoint> checkpoints) {
  auto weight = op.getOperand().getDefiningOp<WeightOp>();
  io::WantedWeight wanted{weight.getKey().str(),
                          getRuntimeType(weight.getType())};
  auto found = io::findWeights(checkpoints, {&wanted, 1});
  if (!found.ok())
    return op.emitError(found.status().message());
  const io::HostTensor &tensor = found->front();
  size_t size = io::elementBytes(wanted.type.element);
  BitVector seen(1U << 8 * size);
  for (size_t at = 0; at < tensor.bytes.size(); at += size)
    seen.set(std::to_integer<unsigned>(tensor.bytes[at]) |
             std::to_integer<unsigned>(tensor.bytes[at + size - 1])
                 << 8 * (size - 1));
  tensor.file->release(tensor.bytes);
  Type narrow = op.getType().getElementType();
  for (unsigned bits : seen.set_bits())
    if (!fits(bits, narrow))
      return op.emitError()
             << "weight '" << wanted.key << "' has an element that " << narrow
             << " cannot hold, expected one value of that type in each element "
                "of "
             << wanted.type.str();
  return success();
}

void replaceArguments(func::FuncOp function, const Keys &keys,
                      SmallVectorImpl<stablehlo::ConvertOp> &conversions) {
  auto builder = OpBuilder::atBlockBegin(&function.front());
  BitVector bound(function.getNumArguments());
  for (BlockArgument argument : function.getArguments()) {
    auto key = keys.find(argument);
    if (key == keys.end())
      continue;
    auto type = cast<RankedTensorType>(argument.getType());
    Value weight = WeightOp::create(builder, argument.getLoc(),
                                    getStoredType(type), key->second);
    if (weight.getType() != type)
      weight = conversions.emplace_back(stablehlo::ConvertOp::create(
          builder, argument.getLoc(), TypeRange{type}, ValueRange{weight}));
    argument.replaceAllUsesWith(weight);
    bound.set(argument.getArgNumber());
  }
  (void)function.eraseArguments(bound);
}

/// A weight that some file has wide is taken wide.
BoundWeights::Weight describe(WeightOp op,
                              ArrayRef<io::Checkpoint> checkpoints) {
  BoundWeights::Weight weight{getRuntimeType(op.getType())};
  for (const io::Checkpoint &checkpoint : checkpoints) {
    if (checkpoint.contains(op.getKey()))
      return {weight.type};
    auto format = Quantization::findStored(checkpoint, op.getKey());
    if (format && format->axis < weight.type.shape.size() &&
        op.getType().getNumElements() > 0 &&
        isa<Float16Type, BFloat16Type, Float32Type>(
            op.getType().getElementType())) {
      weight.quantization = {op.getKey().str(), op.getType(), *format};
      weight.isStoredNarrow = true;
    }
  }
  return weight;
}

/// Lists each weight once. Functions share weights, so they must agree on
/// types.
FailureOr<std::vector<io::WantedWeight>> listWeights(ModuleOp module,
                                                     BoundWeights &weights) {
  std::vector<io::WantedWeight> wanted;
  llvm::StringMap<Type> types;
  WalkResult walk = module.walk([&](WeightOp op) -> WalkResult {
    auto [known, isNew] = types.try_emplace(op.getKey(), op.getType());
    if (std::string key = op.getKey().str(); isNew) {
      weights.byKey[key] = describe(op, weights.checkpoints);
      llvm::append_range(wanted, weights.byKey[key].getStored(key));
    }
    if (known->second == op.getType())
      return success();
    return op.emitError() << "weight '" << op.getKey() << "' is "
                          << op.getType() << " in @"
                          << op->getParentOfType<func::FuncOp>().getName()
                          << ", but " << known->second << " before";
  });
  if (walk.wasInterrupted())
    return failure();
  return wanted;
}

} // namespace

LogicalResult bindWeights(ModuleOp module, ArrayRef<WeightsFile> files,
                          BoundWeights &weights) {
  std::vector<io::Checkpoint> &checkpoints = weights.checkpoints;
  Keys keys;
  for (const WeightsFile &file : files) {
    Result<io::Checkpoint> checkpoint = io::Checkpoint::open(file.path);
    if (!checkpoint.ok())
      return module.emitError(checkpoint.status().message());
    bool matches = false;
    for (auto function : module.getOps<func::FuncOp>()) {
      Keys found = matchRoot(function, file, *checkpoint);
      if (failed(checkKeysDiffer(function, found)) ||
          failed(checkStatic(function, found)))
        return failure();
      matches |= !found.empty();
      for (const auto &entry : found)
        keys.insert(entry);
    }
    if (!matches)
      return reportNoMatch(module, file, *checkpoint);
    checkpoints.push_back(*std::move(checkpoint));
  }
  SmallVector<stablehlo::ConvertOp> conversions;
  for (auto function : module.getOps<func::FuncOp>())
    replaceArguments(function, keys, conversions);

  FailureOr<std::vector<io::WantedWeight>> wanted =
      listWeights(module, weights);
  if (failed(wanted) || files.empty())
    return wanted;
  Status status = io::findWeights(checkpoints, *wanted).status();
  if (!status.ok())
    return module.emitError(status.message());
  return success(llvm::all_of(conversions, [&](stablehlo::ConvertOp op) {
    return succeeded(checkFits(op, checkpoints));
  }));
}

} // namespace weir::importer

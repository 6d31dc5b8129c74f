//===- ShardArguments.cpp - Shardings from the command line ---------------===//
// For people who cannot edit the model: a few arguments are enough, since
// propagation works out the rest.
// Expects: an imported module. Ensures: each argument or weight that a rule
// names has a constraint as its only use.

#include "compiler/Dialects/Spmd/SpmdOps.h"
#include "compiler/Dialects/Stablehlo/Shapes.h"
#include "compiler/Dialects/Weir/Globs.h"
#include "compiler/Spmd/Passes.h"
#include "llvm/ADT/MapVector.h"

namespace weir::spmd {
namespace {

struct Argument {
  Value value;
  SmallVector<std::string> names;
  bool isSharded = false;
};

std::vector<Argument> listArguments(ModuleOp module) {
  std::vector<Argument> arguments;
  for (auto function : module.getOps<func::FuncOp>()) {
    for (BlockArgument argument : function.getArguments())
      arguments.push_back(
          {argument, getSpellings(function
                                      .getArgAttrOfType<StringAttr>(
                                          argument.getArgNumber(), kNameAttr)
                                      .getValue())});
    for (auto weight : function.getOps<WeightOp>())
      arguments.push_back({weight, getSpellings(weight)});
  }
  return arguments;
}

class Sharder {
public:
  explicit Sharder(ModuleOp module)
      : module(module), arguments(listArguments(module)) {}

  LogicalResult readMesh(StringRef text) {
    for (StringRef entry : llvm::split(text, ',')) {
      auto [name, number] = entry.split('=');
      name = name.trim();
      int64_t size = 0;
      if (name.empty() || name == "_" || name.contains('+') ||
          number.trim().getAsInteger(10, size) || size < 1)
        return fail("--mesh", text)
               << "found '" << entry << "', expected an axis as in data=2";
      if (size > kMaxMeshSize / deviceCount)
        return fail("--mesh", text)
               << "expected at most " << kMaxMeshSize << " devices";
      for (MeshAxis &major : llvm::make_second_range(axes))
        major.stride *= size;
      if (!axes.insert({name, {1, size}}).second)
        return fail("--mesh", text) << "the axis '" << name << "' is repeated";
      deviceCount *= size;
    }
    return success();
  }

  LogicalResult apply(StringRef rule) {
    if (!rule.contains('='))
      return fail("--shard", rule) << "expected GLOB=SPEC, as in '*.w=data,_'";
    auto [glob, spec] = rule.rsplit('=');
    FailureOr<TilingAttr> tiling = readSpec(rule, spec.trim());
    if (failed(tiling))
      return failure();
    auto matches = [&](const std::string &name) {
      return matchesGlob(glob, name);
    };
    bool matchesAny = false, isUsed = false;
    for (auto &[value, names, isSharded] : arguments) {
      if (llvm::none_of(names, matches))
        continue;
      matchesAny = true;
      if (std::exchange(isSharded, true))
        continue;
      isUsed = true;
      auto type = dyn_cast<RankedTensorType>(value.getType());
      if (!type || type.getRank() != std::ssize(tiling->getTiles()))
        return fail("--shard", rule)
               << "the spec has rank " << tiling->getTiles().size() << ", but "
               << names[0] << " is " << value.getType();
      if (deviceCount == 1)
        continue;
      OpBuilder builder(module.getContext());
      builder.setInsertionPointAfterValue(value);
      auto constraint =
          ConstrainOp::create(builder, value.getLoc(), value, *tiling);
      value.replaceAllUsesExcept(constraint, constraint);
    }
    if (matchesAny && !isUsed)
      emitWarning(UnknownLoc::get(module.getContext()))
          << "--shard '" << rule
          << "' has no effect: earlier rules match all that it does";
    if (matchesAny)
      return success();
    constexpr size_t kMaxExamples = 8;
    InFlightDiagnostic error = fail("--shard", rule);
    error << "the glob matches no argument";
    Diagnostic &note = error.attachNote() << "the arguments are";
    for (const Argument &argument :
         ArrayRef(arguments).take_front(kMaxExamples))
      note << " " << argument.names[1];
    if (arguments.size() > kMaxExamples)
      note << " and " << arguments.size() - kMaxExamples << " more";
    return error;
  }

  int64_t deviceCount = 1;

private:
  InFlightDiagnostic fail(StringRef flag, StringRef text) {
    return emitError(module.getLoc()) << flag << " '" << text << "': ";
  }

  FailureOr<TilingAttr> readSpec(StringRef rule, StringRef spec) {
    SmallVector<SmallVector<MeshAxis>> dims;
    SmallVector<StringRef> entries, used;
    if (!spec.empty())
      spec.split(entries, ',');
    for (StringRef entry : entries) {
      dims.emplace_back();
      if (entry.trim() == "_")
        continue;
      for (StringRef written : llvm::split(entry, '+')) {
        StringRef name = written.trim();
        if (!axes.contains(name))
          return fail("--shard", rule)
                 << "unknown axis '" << name << "'; expected _ or one of "
                 << llvm::join(llvm::make_first_range(axes), ", ");
        if (llvm::is_contained(used, name))
          return fail("--shard", rule)
                 << "the axis '" << name << "' is repeated";
        used.push_back(name);
        dims.back().push_back(axes[name]);
      }
    }
    return getTiling(module.getContext(), dims,
                     llvm::to_vector(llvm::seq(deviceCount)));
  }

  ModuleOp module;
  std::vector<Argument> arguments;
  llvm::MapVector<StringRef, MeshAxis> axes;
};

} // namespace

LogicalResult shardArguments(ModuleOp module, StringRef mesh,
                             ArrayRef<std::string> rules) {
  if (mesh.empty() && rules.empty())
    return success();
  if (int64_t size = getMeshSize(module); size > 1)
    return emitError(module.getLoc())
           << "--mesh needs a program for one device, but this one is already "
              "sharded over "
           << size;
  Sharder sharder(module);
  if (failed(sharder.readMesh(mesh)))
    return failure();
  if (rules.empty() && sharder.deviceCount > 1)
    emitWarning(UnknownLoc::get(module.getContext()))
        << "--mesh has no --shard, so every device does all of the work";
  for (StringRef rule : rules)
    if (failed(sharder.apply(rule)))
      return failure();
  if (sharder.deviceCount > 1)
    module->setAttr(kMeshSizeAttr,
                    Builder(module).getI64IntegerAttr(sharder.deviceCount));
  return success();
}

} // namespace weir::spmd

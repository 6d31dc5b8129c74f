//===- CheckTypes.cpp - Refuse values that Weir cannot hold ---------------===//
// The ops' verifiers would refuse some of these types too, but without advice,
// and they rely on sizes being too small to overflow.
// Expects: any module that parses. Ensures: values are tensors of known types
// and bounded sizes, or tuples of static ones, and constants have their data.

#include "compiler/Dialects/Stablehlo/StablehloOps.h"
#include "compiler/Dialects/Weir/Locations.h"
#include "compiler/Dialects/Weir/Signature.h"
#include "compiler/Import/Stablehlo/Passes.h"
#include "mlir/IR/DialectResourceBlobManager.h"

namespace weir::importer {
namespace {

enum class Fault : uint8_t { Dynamic, Token, Quantized, Element, Size, Other };

std::optional<Fault> findFault(Type type) {
  if (auto tuple = dyn_cast<TupleType>(type)) {
    for (Type element : tuple.getTypes())
      if (auto tensor = dyn_cast<TensorType>(element);
          tensor && !tensor.hasStaticShape())
        return Fault::Dynamic;
      else if (std::optional<Fault> fault = findFault(element))
        return fault;
    return std::nullopt;
  }
  if (auto opaque = dyn_cast<OpaqueType>(type))
    return opaque.getTypeData() == "token" ? Fault::Token : Fault::Other;
  auto tensor = dyn_cast<TensorType>(type);
  if (!tensor)
    return Fault::Other;
  if (!tensor.hasRank())
    return Fault::Dynamic;
  // An encoding may give the bounds of dynamic dimensions.
  if (cast<RankedTensorType>(tensor).getEncoding() && tensor.hasStaticShape())
    return Fault::Other;
  auto opaque = dyn_cast<OpaqueType>(tensor.getElementType());
  if (opaque && opaque.getDialectNamespace() == "quant")
    return Fault::Quantized;
  if (!getRuntimeElementType(tensor.getElementType()))
    return Fault::Element;
  Shape least(tensor.getShape());
  llvm::replace(least, ShapedType::kDynamic, int64_t{1});
  if (!isSaneShape(least))
    return Fault::Size;
  return std::nullopt;
}

void report(Fault fault, Location location, Type type) {
  InFlightDiagnostic error = emitError(location);
  switch (fault) {
  case Fault::Dynamic:
    error << "found " << type
          << ", but a dynamic shape needs a rank, and may not be in a tuple";
    return;
  case Fault::Token:
    error << "tokens are not supported: they order effects outside the device, "
             "such as infeed, outfeed, send, recv and callbacks";
    return;
  case Fault::Quantized:
    error << "quantized types such as " << type << " are not supported";
    error.attachNote() << "keep the integers and their scales in separate "
                          "tensors, and convert them in the program";
    return;
  case Fault::Element:
    error << "the element type of " << type << " is not supported";
    error.attachNote()
        << "expected i1, i or ui of 2, 4, 8, 16, 32 or 64 bits, a float of up "
           "to 64 bits but tf32, or complex f32 or f64";
    return;
  case Fault::Size:
    error << type << " is too large: expected at most " << kMaxRank
          << " dimensions and " << kMaxElements << " elements";
    return;
  case Fault::Other:
    error << "found " << type << ", expected a plain tensor or a tuple";
    return;
  }
}

LogicalResult checkData(stablehlo::ConstantOp op) {
  ElementsAttr value = op.getValueAttr();
  if (!value || isa<DenseIntOrFPElementsAttr>(value))
    return success();
  auto resource = dyn_cast<DenseResourceElementsAttr>(value);
  if (!resource || findFault(resource.getType()))
    return op.emitError("expected a dense constant");
  if (!resource.getRawHandle().getBlob()) {
    InFlightDiagnostic error =
        op.emitError("the data of this constant was elided");
    error.attachNote() << "print the program without a limit on large "
                          "elements, as `exported.mlir_module()` does in JAX";
    return error;
  }
  int64_t expected = resource.getType().getNumElements() *
                     getElementBytes(resource.getType().getElementType());
  if (std::ssize(resource.getData()) != expected)
    return op.emitError() << "found " << resource.getData().size()
                          << " bytes for this constant, expected " << expected;
  return success();
}

} // namespace

LogicalResult checkTypes(ModuleOp module) {
  DenseSet<Type> supported;
  // One example of each kind of fault, if possible with a source line.
  std::map<Fault, std::pair<Location, Type>> examples;
  auto check = [&](Type type, Location location) {
    if (supported.contains(type))
      return;
    if (std::optional<Fault> fault = findFault(type); !fault)
      supported.insert(type);
    else if (!examples.contains(*fault) ||
             describeLocation(examples.at(*fault).first).empty())
      examples.insert_or_assign(*fault, std::pair(location, type));
  };
  module.walk<WalkOrder::PreOrder>([&](Block *block) {
    for (BlockArgument argument : block->getArguments())
      check(argument.getType(), argument.getLoc());
    for (Operation &op : *block)
      for (Type type : op.getResultTypes())
        check(type, op.getLoc());
  });
  for (auto [fault, example] : examples)
    report(fault, example.first, example.second);
  if (!examples.empty()) {
    (void)refuseUnsupportedOps(module);
    return failure();
  }

  WalkResult walk = module.walk(
      [](stablehlo::ConstantOp op) { return WalkResult(checkData(op)); });
  return failure(walk.wasInterrupted());
}

} // namespace weir::importer

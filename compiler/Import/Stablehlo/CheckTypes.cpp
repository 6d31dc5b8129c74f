//===- CheckTypes.cpp - Refuse values that Weir cannot hold ---------------===//
// Verifiers would refuse some of these too, but without advice, and they rely
// on sizes being too small to overflow.
// Expects: any module that parses. Ensures: values are static tensors of known
// types and sane sizes, or tuples of them, and constants have their data.

#include "compiler/Dialects/Stablehlo/Shapes.h"
#include "compiler/Dialects/Stablehlo/StablehloOps.h"
#include "compiler/Dialects/Weir/BoundaryTypes.h"
#include "compiler/Dialects/Weir/Locations.h"
#include "compiler/Import/Steps.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "llvm/ADT/MapVector.h"

namespace weir::importer {
namespace {

enum class Fault : uint8_t { Dynamic, Token, Quantized, Element, Size, Other };

std::optional<Fault> findFault(Type type) {
  if (auto tuple = dyn_cast<TupleType>(type)) {
    for (Type element : tuple.getTypes())
      if (std::optional<Fault> fault = findFault(element))
        return fault;
    return std::nullopt;
  }
  if (auto opaque = dyn_cast<OpaqueType>(type))
    return opaque.getTypeData() == "token" ? Fault::Token : Fault::Other;
  auto tensor = dyn_cast<TensorType>(type);
  if (!tensor)
    return Fault::Other;
  if (!tensor.hasStaticShape())
    return Fault::Dynamic;
  if (cast<RankedTensorType>(tensor).getEncoding())
    return Fault::Other;
  auto opaque = dyn_cast<OpaqueType>(tensor.getElementType());
  if (opaque && opaque.getDialectNamespace() == "quant")
    return Fault::Quantized;
  if (!getRuntimeElementType(tensor.getElementType()))
    return Fault::Element;
  if (!isSaneShape(tensor.getShape()))
    return Fault::Size;
  return std::nullopt;
}

void report(Fault fault, Location location, Type type) {
  InFlightDiagnostic error = emitError(location);
  switch (fault) {
  case Fault::Dynamic:
    error << type << " has a dynamic shape, and Weir needs static ones";
    error.attachNote() << "export with concrete shapes; for several sizes, "
                          "compile each export as a function, as in "
                          "small=a.mlir large=b.mlir";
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

/// One example of each kind of fault, if possible with a source line.
class Faults {
public:
  void check(Type type, Location location) {
    if (fine.contains(type))
      return;
    std::optional<Fault> fault = findFault(type);
    if (!fault) {
      fine.insert(type);
      return;
    }
    auto &example = examples.try_emplace(*fault, location, type).first->second;
    if (describeLocation(example.first).empty())
      example = {location, type};
  }

  DenseSet<Type> fine;
  std::map<Fault, std::pair<Location, Type>> examples;
};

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

  Faults faults;
  module.walk<WalkOrder::PreOrder>([&](Block *block) {
    for (BlockArgument argument : block->getArguments())
      faults.check(argument.getType(), argument.getLoc());
    for (Operation &op : *block)
      for (Type type : op.getResultTypes())
        faults.check(type, op.getLoc());
  });
  for (auto [fault, example] : faults.examples)
    report(fault, example.first, example.second);
  // Most ops that go with dynamic shapes would vanish along with them.
  if (!faults.examples.empty() && !faults.examples.contains(Fault::Dynamic))
    (void)refuseUnsupportedOps(module);
  if (!faults.examples.empty())
    return failure();

  WalkResult walk = module.walk(
      [](stablehlo::ConstantOp op) { return WalkResult(checkData(op)); });
  return failure(walk.wasInterrupted());
}

} // namespace weir::importer

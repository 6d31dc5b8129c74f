//===- BoundaryTypes.cpp - Tensors as callers and files see them ----------===//

#include "compiler/Dialects/Weir/BoundaryTypes.h"

#include "mlir/IR/Builders.h"

namespace weir {

std::optional<io::ElementType> getRuntimeElementType(Type elementType) {
  using enum io::ElementType;
  Builder b(elementType.getContext());
  const std::pair<Type, io::ElementType> types[] = {
      {b.getI1Type(), Bool},
      {b.getI2Type(), I2},
      {b.getI4Type(), I4},
      {b.getI8Type(), I8},
      {b.getI16Type(), I16},
      {b.getI32Type(), I32},
      {b.getI64Type(), I64},
      {b.getIntegerType(2, /*isSigned=*/false), U2},
      {b.getIntegerType(4, /*isSigned=*/false), U4},
      {b.getIntegerType(8, /*isSigned=*/false), U8},
      {b.getIntegerType(16, /*isSigned=*/false), U16},
      {b.getIntegerType(32, /*isSigned=*/false), U32},
      {b.getIntegerType(64, /*isSigned=*/false), U64},
      {b.getType<Float8E4M3FNType>(), F8E4M3FN},
      {b.getType<Float8E5M2Type>(), F8E5M2},
      {b.getType<Float4E2M1FNType>(), F4E2M1FN},
      {b.getType<Float6E2M3FNType>(), F6E2M3FN},
      {b.getType<Float6E3M2FNType>(), F6E3M2FN},
      {b.getType<Float8E3M4Type>(), F8E3M4},
      {b.getType<Float8E4M3Type>(), F8E4M3},
      {b.getType<Float8E4M3FNUZType>(), F8E4M3FNUZ},
      {b.getType<Float8E4M3B11FNUZType>(), F8E4M3B11FNUZ},
      {b.getType<Float8E5M2FNUZType>(), F8E5M2FNUZ},
      {b.getType<Float8E8M0FNUType>(), F8E8M0FNU},
      {b.getF16Type(), F16},
      {b.getBF16Type(), BF16},
      {b.getF32Type(), F32},
      {b.getF64Type(), F64},
      {ComplexType::get(b.getF32Type()), C64},
      {ComplexType::get(b.getF64Type()), C128}};
  for (auto [type, name] : types)
    if (type == elementType)
      return name;
  return std::nullopt;
}

io::TensorType getRuntimeType(RankedTensorType type) {
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access)
  return {*getRuntimeElementType(type.getElementType()), type.getShape().vec()};
}

} // namespace weir

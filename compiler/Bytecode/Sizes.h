//===- Sizes.h - The arithmetic by which a call finds its sizes -----------===//

#pragma once

#include "compiler/Dialects/Weir/Extents.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "runtime/schema/Module_generated.h"

#include <map>

namespace weir::bytecode {

class SizeWriter {
public:
  /// Writes the function's dimensions and constraints.
  SizeWriter(func::FuncOp function, schema::FunctionT &out);

  /// The index of `size` in `Function.sizes`.
  uint32_t add(Size size);
  /// The axes that vary, given the attributes of an argument or a result.
  std::vector<std::unique_ptr<schema::ExtentT>>
  describePort(DictionaryAttr attributes);

private:
  uint32_t addNode(schema::SizeOp op, uint32_t a, uint32_t b,
                   int64_t value = 0);
  void solve(uint32_t input, uint32_t axis, Size size,
             ArrayRef<NamedDimension> all);
  uint32_t indexOf(Size dimension) const {
    return llvm::find(solved, dimension) - solved.begin();
  }

  schema::FunctionT &out;
  /// In the order of `out.dimensions`.
  SmallVector<Size> solved;
  std::map<std::tuple<schema::SizeOp, uint32_t, uint32_t, int64_t>, uint32_t>
      nodes;
};

} // namespace weir::bytecode

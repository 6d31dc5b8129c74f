//===- Inlining.cpp - Compute a dispatch again inside its reader ----------===//

#include "compiler/Codegen/Gpu/Launches/Inlining.h"

#include "compiler/Analysis/Values.h"
#include "mlir/IR/IRMapping.h"

namespace weir::codegen::gpu {

using fusion::DispatchOp;

static bool reads(DispatchOp dispatch, Value tensor) {
  return llvm::any_of(dispatch.getInputs(), [&](Value input) {
    return lookThrough<fusion::ViewOp>(input) ==
           lookThrough<fusion::ViewOp>(tensor);
  });
}

bool canInline(DispatchOp producer, DispatchOp reader) {
  return producer->getBlock() == reader->getBlock() && !producer.getConfig() &&
         !reader.getConfig() &&
         llvm::none_of(reader.getTied(), [&](int64_t operand) {
           return reads(producer, reader.getOperand(operand));
         });
}

void inlineProducer(DispatchOp producer, DispatchOp reader) {
  // The copy may read its operands in any order.
  SmallVector<int64_t> reusable;
  for (size_t i = 0; i < reader.getReusable().size(); i += 2)
    if (ArrayRef<int64_t> pair = reader.getReusable().slice(i, 2);
        !reads(producer, reader.getOperand(pair[1])))
      llvm::append_range(reusable, pair);
  reader.setReusable(reusable);

  Block &source = producer.getBody().front(), &body = reader.getBody().front();
  IRMapping copies;
  for (auto [argument, input] :
       llvm::zip_equal(source.getArguments(), producer.getInputs())) {
    OperandRange inputs = reader.getInputs();
    size_t number = llvm::find(inputs, input) - inputs.begin();
    if (number == inputs.size()) {
      reader.getInputsMutable().append(input);
      body.addArgument(argument.getType(), argument.getLoc());
    }
    copies.map(argument, body.getArgument(number));
  }
  auto b = OpBuilder::atBlockBegin(&body);
  for (Operation &op : source.without_terminator())
    b.clone(op, copies);
  for (auto [argument, input] :
       llvm::zip_equal(body.getArguments(), reader.getInputs()))
    if (input.getDefiningOp() == producer)
      argument.replaceAllUsesWith(copies.lookup(
          source.back().getOperand(cast<OpResult>(input).getResultNumber())));
}

} // namespace weir::codegen::gpu

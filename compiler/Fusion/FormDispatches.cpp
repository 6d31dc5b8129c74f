//===- FormDispatches.cpp - Turn groups of ops into dispatches ------------===//
// Expects: placed core ops, with weights and constants in globals.
// Ensures: every computation is in a dispatch. A dispatch takes the place of
// the last of its ops, so live ranges stay as short as the user had them. If it
// reads more bytes than it writes, it takes the place of its dominant op:
// fusing a weight's update must not delay the contraction that gives the
// gradient.

#include "compiler/Analysis/ReadOrder.h"
#include "compiler/Dialects/Weir/Devices.h"
#include "compiler/Fusion/Grouping.h"
#include "compiler/Fusion/Passes.h"
#include "mlir/IR/IRMapping.h"

#include <queue>

namespace weir::fusion {
namespace {

/// A `fusion.view` equal to `value`, if that is a range of another's bytes.
/// A global owns all of its bytes, so for one the range must be the whole.
Value createView(Value value, bool isGlobal) {
  auto [source, offsetBytes] = traceViews(value);
  Operation *op = source.getDefiningOp();
  if (source == value || !offsetBytes || (op && isFree(op)) ||
      (isGlobal && countElements(value) != countElements(source)))
    return nullptr;
  OpBuilder builder(value.getDefiningOp());
  auto view = ViewOp::create(builder, value.getLoc(), value.getType(), source,
                             *offsetBytes);
  setDevice(view, getDevice(value));
  return view;
}

Value createEmpty(Value value) {
  OpBuilder builder(value.getDefiningOp());
  auto empty = EmptyOp::create(builder, value.getLoc(), value.getType());
  setDevice(empty, getDevice(value));
  return empty;
}

/// Some operands must lie in memory: those of control flow and transfers, and
/// those updated in place. Each becomes a `fusion.view` where that is possible.
/// Returns the ops whose results then have to be stored.
DenseSet<Operation *> findStoredOps(Region &body) {
  SmallVector<OpOperand *> uses;
  body.walk<WalkOrder::PreOrder>([&](Operation *op) {
    size_t count =
        isComputation(op) ? getTiedOperands(op).size() : op->getNumOperands();
    for (OpOperand &use : op->getOpOperands().take_front(count))
      uses.push_back(&use);
    return isComputation(op) ? WalkResult::skip() : WalkResult::advance();
  });

  DenseSet<Operation *> stored;
  DenseMap<Value, Value> replacements;
  for (OpOperand *use : uses) {
    Value value = use->get();
    if (!value.getDefiningOp() || !isComputation(value.getDefiningOp()))
      continue;
    Value &replacement = replacements[value];
    if (!replacement)
      replacement = countElements(value)
                        ? createView(value, isa<YieldOp>(use->getOwner()))
                        : createEmpty(value);
    if (replacement)
      use->set(replacement);
    auto view = use->get().getDefiningOp<ViewOp>();
    stored.insert((view ? view.getSource() : use->get()).getDefiningOp());
  }
  return stored;
}

/// Erases computations that nothing uses, such as slices that became views.
void eraseDeadOps(Region &body) {
  for (Operation &op :
       llvm::make_early_inc_range(llvm::reverse(body.front()))) {
    if (!isComputation(&op))
      llvm::for_each(op.getRegions(), eraseDeadOps);
    else if (op.use_empty())
      op.erase();
  }
}

/// What one dispatch holds and reads.
struct Contents {
  /// In topological order.
  llvm::SetVector<Operation *> ops;
  llvm::SetVector<Value> inputs;
};

Contents collectContents(Group &group, const Grouping &grouping) {
  Contents contents;
  llvm::sort(group.ops, [](Operation *left, Operation *right) {
    return left->isBeforeInBlock(right);
  });
  std::function<void(Operation *)> add = [&](Operation *op) {
    for (Value operand :
         op->getOperands().drop_front(getTiedOperands(op).size())) {
      if (contents.ops.contains(operand.getDefiningOp()))
        continue;
      if (grouping.isInlined(operand))
        add(operand.getDefiningOp());
      else
        contents.inputs.insert(operand);
    }
    contents.ops.insert(op);
  };
  llvm::for_each(group.ops, add);
  return contents;
}

void markReusableOperands(DispatchOp dispatch, const Group &group) {
  if (!takesEpilogue(group.kind))
    return;
  SmallVector<int64_t> pairs;
  for (BlockArgument input : dispatch.getBody().getArguments()) {
    // A global is never overwritten, and a target may give it another size.
    if (dispatch.getOperand(input.getArgNumber()).getDefiningOp<LoadOp>() ||
        countElements(input) != group.elements ||
        !isReadInOrder(input, /*mayReduceRows=*/true))
      continue;
    for (OpResult result : dispatch.getResults())
      if (countElements(result) == group.elements &&
          getSizeBytes(result.getType()) == getSizeBytes(input.getType()))
        pairs.append({result.getResultNumber(), input.getArgNumber()});
  }
  dispatch.setReusable(pairs);
}

Location getMainLocation(const Group &group) {
  auto dominant = llvm::find_if(group.ops, isDominant);
  return (dominant == group.ops.end() ? group.ops.back() : *dominant)->getLoc();
}

DispatchOp createDispatch(const Group &group, const Contents &contents,
                          ValueRange outputs) {
  Operation *last = group.ops.back();
  Location loc = getMainLocation(group);

  // An operand that is updated in place has an argument that nothing else uses.
  OperandRange tied = getTiedOperands(last);
  SmallVector<Value> inputs(tied);
  llvm::append_range(inputs, contents.inputs);
  OpBuilder builder(last);
  auto dispatch =
      DispatchOp::create(builder, loc, group.kind, outputs.getTypes(), inputs);
  dispatch.setTied(llvm::to_vector(llvm::seq<int64_t>(tied.size())));
  setDevice(dispatch, getDevice(last));

  Block *body = &dispatch.getBody().front();
  builder.setInsertionPointToEnd(body);
  IRMapping mapping;
  mapping.map(contents.inputs, body->getArguments().drop_front(tied.size()));
  for (Operation *op : contents.ops)
    builder.clone(*op, mapping)->removeAttr(kDeviceAttr);
  body->back().setOperands(0, tied.size(),
                           body->getArguments().take_front(tied.size()));
  YieldOp::create(builder, loc, llvm::map_to_vector(outputs, [&](Value output) {
                    return mapping.lookup(output);
                  }));
  markReusableOperands(dispatch, group);

  const Group *producer = group.unfusedProducer;
  if (producer && !producer->ops.empty()) {
    StringRef reason = producer->kind == Kind::Loop ? producer->whyNotMerged
                                                    : group.whyNotJoined;
    NamedAttribute unfused(kUnfusedKey,
                           NameLoc::get(builder.getStringAttr(reason),
                                        getMainLocation(*producer)));
    dispatch->setLoc(
        builder.getFusedLoc(loc, builder.getDictionaryAttr(unfused)));
  }
  return dispatch;
}

/// The bytes of `values` that a call has to make room for.
int64_t countTemporaryBytes(ValueRange values) {
  int64_t bytes = 0;
  for (Value value : values)
    if (value.getDefiningOp() && !value.getDefiningOp<LoadOp>())
      bytes += getSizeBytes(value.getType());
  return bytes;
}

/// Moves each op after those that it uses, and otherwise keeps their order. An
/// op in `early` keeps its place, and those that it uses move up instead.
void restoreDominance(Block &block, const DenseSet<Operation *> &early) {
  auto ops =
      llvm::to_vector(llvm::make_pointer_range(block.without_terminator()));
  DenseMap<Operation *, size_t> positions;
  for (Operation *op : ops)
    positions.try_emplace(op, positions.size());
  std::vector<SmallVector<size_t, 2>> producers(ops.size()), users(ops.size());
  for (size_t i = 0; i < ops.size(); ++i)
    ops[i]->walk([&](Operation *nested) {
      for (Value operand : nested->getOperands())
        if (operand.getDefiningOp() && operand.getParentBlock() == &block) {
          producers[i].push_back(positions.at(operand.getDefiningOp()));
          users[producers[i].back()].push_back(i);
        }
    });

  auto deadlines = llvm::to_vector(llvm::seq(ops.size()));
  for (size_t i = 0; i < ops.size(); ++i) {
    SmallVector<size_t, 2> pending;
    if (early.contains(ops[i]))
      pending = producers[i];
    while (!pending.empty())
      if (size_t next = pending.pop_back_val(); deadlines[next] > i) {
        deadlines[next] = i;
        pending.append(producers[next]);
      }
  }

  using Entry = std::pair<size_t, size_t>; // A deadline and a position.
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> ready;
  SmallVector<size_t> waiting;
  for (size_t i = 0; i < ops.size(); ++i)
    if (waiting.emplace_back(producers[i].size()) == 0)
      ready.emplace(deadlines[i], i);
  while (!ready.empty()) {
    size_t next = ready.top().second;
    ready.pop();
    ops[next]->moveBefore(block.getTerminator());
    for (size_t user : users[next])
      if (--waiting[user] == 0)
        ready.emplace(deadlines[user], user);
  }
}

void formDispatchesIn(Region &body) {
  DenseSet<Operation *> stored = findStoredOps(body);
  eraseDeadOps(body);
  Grouping grouping(body, stored);

  SmallVector<Operation *> computations;
  SmallVector<Block *> blocks = {&body.front()};
  DenseSet<Value> needed;
  body.walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (isComputation(op)) {
      computations.push_back(op);
      needed.insert_range(getTiedOperands(op));
      return WalkResult::skip();
    }
    needed.insert_range(op->getOperands());
    for (Region &region : op->getRegions())
      blocks.push_back(&region.front());
    return WalkResult::advance();
  });
  SmallVector<std::pair<Group *, Contents>, 0> plans;
  for (Group &group : grouping.getGroups())
    if (!group.ops.empty()) {
      plans.emplace_back(&group, collectContents(group, grouping));
      needed.insert_range(plans.back().second.inputs);
    }

  SmallVector<std::pair<Value, Value>> replacements;
  DenseSet<Operation *> early;
  for (auto &[group, contents] : plans) {
    SmallVector<Value> outputs;
    for (Operation *op : group->ops)
      for (Value result : op->getResults())
        if (needed.contains(result) || !getTiedOperands(op).empty())
          outputs.push_back(result);
    DispatchOp dispatch = createDispatch(*group, contents, outputs);
    auto dominant = llvm::find_if(group->ops, isDominant);
    if (dominant != group->ops.end() && *dominant != group->ops.back() &&
        countTemporaryBytes(contents.inputs.getArrayRef()) >
            countTemporaryBytes(outputs)) {
      dispatch->moveBefore(*dominant);
      early.insert(dispatch);
    }
    for (auto [output, result] :
         llvm::zip_equal(outputs, dispatch.getResults()))
      replacements.emplace_back(output, result);
  }
  for (auto [output, result] : replacements)
    output.replaceAllUsesWith(result);
  for (Operation *op : llvm::reverse(computations))
    op->erase();
  for (Block *block : blocks)
    restoreDominance(*block, early);
}

} // namespace

LogicalResult formDispatches(ModuleOp module) {
  for (Operation &op : *module.getBody())
    formDispatchesIn(op.getRegion(0));
  return success();
}

} // namespace weir::fusion

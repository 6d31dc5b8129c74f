//===- PairDonors.cpp - Each donated argument's next value ----------------===//
// Exporters pair a donated argument with the first result of its type. That
// serves for memory, but would make a token the next call's position. So pairs
// are found again here. Neither order nor data flow is enough alone: a function
// may return `c, h` for `h, c`, and a delay line's `x - previous, x` looks like
// a running total.

#include "compiler/Analysis/OpKinds.h"
#include "compiler/Placement/StatePorts.h"

namespace weir::placement::state {
using namespace stablehlo;
namespace {

void pair(Port &argument, Port &result) {
  argument.next = &result;
  result.piece = argument.piece;
}

/// Those of `results` to which `argument` flows by way of no contraction,
/// reduction or sort, as a counter or a cache does: up to `limit`, the
/// nearest first.
SmallVector<Port *> followFlow(const Port &argument, ArrayRef<Port *> results,
                               size_t limit) {
  SmallVector<Port *> found;
  llvm::SetVector<Value> reached(llvm::from_range, ArrayRef(argument.value));
  for (size_t i = 0; i < reached.size() && found.size() < limit; ++i)
    for (OpOperand &use : reached[i].getUses()) {
      Operation *user = use.getOwner();
      unsigned number = use.getOperandNumber();
      if (isa<func::ReturnOp>(user)) {
        auto *result =
            llvm::lower_bound(results, number, [](Port *each, unsigned n) {
              return each->index < n;
            });
        if (result != results.end() && (*result)->index == number)
          found.push_back(*result);
        continue;
      }
      Operation *owner = isa<ReturnOp>(user) ? user->getParentOp() : user;
      if (isLoop(owner) &&
          (owner == user || !isCondition(*user->getParentRegion()))) {
        reached.insert(owner->getResult(number));
        reached.insert(owner->getRegions().back().getArgument(number));
      } else if (isa<CaseOp>(owner) && owner != user) {
        reached.insert(owner->getResult(number));
      } else if (!isControlFlow(owner) &&
                 (!isDominant(user) || !getTiedOperands(user).empty())) {
        reached.insert_range(user->getResults());
      }
    }
  return found;
}

/// The arguments, and the results of contractions, reductions, sorts and
/// control flow, from which `result` is computed element by element.
SmallVector<Value> findSources(const Port &result) {
  SmallVector<Value> sources;
  llvm::SetVector<Value> reached(llvm::from_range, ArrayRef(result.value));
  for (size_t i = 0; i < reached.size(); ++i) {
    Operation *op = reached[i].getDefiningOp();
    if (!op || isControlFlow(op) || isDominant(op))
      sources.push_back(reached[i]);
    else
      reached.insert_range(op->getOperands());
  }
  return sources;
}

/// Pairs the arguments that are updated in place, and the counters: integers
/// and scalars that reach one result, which has no source in common with
/// another.
void pairUpdatesAndCounters(ArrayRef<Port *> arguments,
                            ArrayRef<Port *> results) {
  RankedTensorType type = typeOf(arguments[0]->value);
  bool canCount = type.getRank() == 0 || type.getElementType().isInteger();
  DenseMap<Value, int> shares;
  if (canCount)
    for (Port *result : results)
      for (Value source : findSources(*result))
        ++shares[source];
  DenseMap<Port *, SmallVector<Port *, 1>> donors;
  for (Port *argument : arguments)
    if (auto found = followFlow(*argument, results, 2); found.size() == 1)
      donors[found[0]].push_back(argument);
  for (auto &[result, found] : donors)
    if (found.size() == 1 &&
        (findUpdated(*result) == found[0]->value ||
         (canCount && llvm::all_of(findSources(*result), [&](Value source) {
            return shares[source] == 1;
          }))))
      pair(*found[0], *result);
}

/// Pairs as many arguments as results: each with its own update if all have
/// one, or else in their order if the data flow agrees.
void pairInOrder(MutableArrayRef<Port *> arguments, ArrayRef<Port *> results) {
  auto getExportersChoice = [](Port *argument) {
    OpOperand *result = getDonatedResult(argument->value);
    return std::pair(result ? result->getOperandNumber() : UINT_MAX,
                     argument->index);
  };
  if (llvm::none_of(arguments, [](Port *each) { return each->isAskedFor; }))
    std::ranges::sort(arguments, {}, getExportersChoice);
  DenseMap<Value, Port *> updates;
  for (Port *result : results) {
    updates[findUpdated(*result)] = result;
    if (auto select = result->value.getDefiningOp<SelectOp>())
      for (Value choice : select->getOperands().drop_front())
        updates[choice] = result;
  }
  SmallVector<Port *> next = llvm::map_to_vector(
      arguments, [&](Port *each) { return updates.lookup(each->value); });
  if (llvm::is_contained(next, nullptr) ||
      DenseSet<Port *>(llvm::from_range, next).size() != next.size()) {
    next.assign(results.begin(), results.end());
    for (auto [argument, result] : llvm::zip(arguments, results))
      if (auto found = followFlow(*argument, results, 1);
          found.empty() || found[0] != result)
        return;
  }
  for (auto [argument, result] : llvm::zip(arguments, next))
    pair(*argument, *result);
}

StringRef getRoot(const Port &port) {
  return StringRef(port.path).split('.').first;
}

} // namespace

void pairDonors(Function &function) {
  auto listUnpaired = [&] {
    return llvm::filter_to_vector(
        llvm::make_pointer_range(function.arguments),
        [](Port *each) { return each->isDonated && !each->next; });
  };
  auto pairIfFit = [](Port &argument, Port &result) {
    if (fits(argument, result))
      pair(argument, result);
  };
  for (auto match : {matchPaths, matchFields, matchTrees})
    match(listUnpaired(), function.results, pairIfFit);

  llvm::StringMap<std::pair<SmallVector<Port *>, SmallVector<Port *>>> byType;
  for (Port *argument : listUnpaired())
    byType[describeType(*argument)].first.push_back(argument);
  for (Port &result : function.results)
    if (result.piece.empty() && !byType.empty())
      byType[describeType(result)].second.push_back(&result);
  // A tree of which a part has no result may be only read, as a model's
  // parameters are by a function whose result has the type of a bias.
  llvm::StringSet<> readRoots;
  for (auto &[arguments, results] : llvm::make_second_range(byType))
    if (results.empty())
      for (Port *argument : arguments)
        readRoots.insert(getRoot(*argument));
  for (auto &[arguments, results] : llvm::make_second_range(byType)) {
    if (arguments.empty() || results.empty())
      continue;
    if (arguments.size() != results.size() ||
        llvm::any_of(arguments, [&](Port *each) {
          return readRoots.contains(getRoot(*each));
        }))
      pairUpdatesAndCounters(arguments, results);
    else if (arguments.size() == 1)
      pair(*arguments[0], *results[0]);
    else
      pairInOrder(arguments, results);
    bool hasFree =
        llvm::any_of(results, [](Port *each) { return each->piece.empty(); });
    for (Port *argument : arguments)
      argument->isAmbiguous = hasFree && !argument->next;
  }
}

void redirectDonations(Function &function) {
  BitVector isTaken(function.results.size());
  auto donate = [&](const Port &argument, const Port &result) {
    argument.attributes.set(
        kDonatedAttr, Builder(function.op).getI64IntegerAttr(result.index));
    isTaken.set(result.index);
  };
  for (const Port &argument : function.arguments)
    if (argument.next && argument.isDonated &&
        argument.value.getType() == argument.next->value.getType())
      donate(argument, *argument.next);
  for (const Port &argument : function.arguments)
    if (auto donated = dyn_cast_if_present<IntegerAttr>(
            argument.attributes.get(kDonatedAttr));
        donated && isTaken[donated.getInt()] &&
        argument.next != &function.results[donated.getInt()])
      argument.attributes.erase(kDonatedAttr);
  for (const Port &argument : function.arguments)
    if (auto donated = dyn_cast_if_present<IntegerAttr>(
            argument.attributes.get(kDonatedAttr)))
      isTaken.set(donated.getInt());
  for (const Port &argument : function.arguments) {
    if (!argument.isAmbiguous || argument.next ||
        argument.attributes.get(kDonatedAttr))
      continue;
    auto result = llvm::find_if(function.results, [&](const Port &each) {
      return !isTaken[each.index] &&
             each.value.getType() == argument.value.getType() &&
             describeType(each) == describeType(argument);
    });
    if (result != function.results.end())
      donate(argument, *result);
  }
}

} // namespace weir::placement::state

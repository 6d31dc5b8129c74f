//===- Grouping.cpp - Which ops share a dispatch --------------------------===//
// Two sweeps form the groups. Epilogue fusion goes forwards: an op joins the
// latest group that it depends on, if it fits that group's loops. The op then
// depends on nothing later than the group, so no cycle can form. Prologue
// fusion goes backwards: a loop whose elements are each read once, by one
// group, is merged into that group.

#include "compiler/Fusion/Grouping.h"

#include "compiler/Analysis/Contraction.h"
#include "compiler/Dialects/Weir/Attention.h"
#include "compiler/Dialects/Weir/Experts.h"
#include "llvm/ADT/BitVector.h"

namespace weir::fusion {
namespace {

using namespace stablehlo;

/// These bound the size of a kernel, and so the time to compile it.
constexpr int64_t kMaxInlinedOps = 24;
constexpr size_t kMaxGroupOps = 192;
/// A kernel follows each element back through a chain of ops. An op that moves
/// elements counts as several, since it can add divisions to every later index.
constexpr int64_t kMaxDepth = 512, kMoveDepth = 8;
/// `concatenate(x, x)` holds two copies of what makes `x`, and a chain of such
/// ops doubles them at each link.
constexpr int64_t kMaxCopies = 8;
/// Concatenations merge with each other only up to this many operands in all.
/// A tree of them would leave no room for the ops that make its leaves.
constexpr int64_t kMaxBranches = 32;

constexpr StringLiteral kTooLarge = "the kernel would be too large";
constexpr StringLiteral kOneDominantOp = "each needs loops of its own";
constexpr StringLiteral kOtherPositions =
    "its result is read at other positions than it is written";

/// Arithmetic on one integer, as around the start of a dynamic slice, is not
/// worth a dispatch of its own.
bool isIndexArithmetic(Operation *op) {
  return isa<AddOp, SubtractOp, MulOp, MaxOp, MinOp, CompareOp, SelectOp,
             ConvertOp>(op) &&
         countElements(op->getResult(0)) == 1 &&
         isa<IntegerType>(typeOf(op->getOperands().back()).getElementType());
}

/// Whether each matrix that `dot` takes as operand `number` is one window of
/// `gather`, which gives that operand through views and conversions.
bool takesWholeWindows(DotGeneralOp dot, unsigned number, GatherOp gather) {
  DotOperand operand(dot, number);
  IndexPool pool;
  auto any = [&](ArrayRef<int64_t> dims) {
    return pool.getVariable(product(operand.getShape(dims)));
  };
  Index k = any(operand.kDims), free = any(operand.freeDims);
  Point point = operand.getPoint(any(operand.batchDims), k, free);
  for (Operation *op = operand.value.getDefiningOp(); op != gather;
       op = op->getOperand(0).getDefiningOp())
    if (isView(op))
      point = getOperandPoint(op, point);
  Shape indexDims = getOtherDims(rankOf(gather),
                                 gather.getDimensionNumbers().getOffsetDims());
  return !k.isConstant() && !free.isConstant() &&
         llvm::all_of(pick(point, indexDims), [&](const Index &index) {
           return index.getStride(k) == 0 && index.getStride(free) == 0;
         });
}

/// Whether only products read the last op of `chain`, which starts at a gather,
/// and can do so in place. Adds the ops on the way to those products.
bool isReadInPlace(SmallVectorImpl<Operation *> &chain) {
  auto gather = cast<GatherOp>(chain.front());
  Value value = chain.back()->getResult(0);
  if (countElements(value) == 0 || std::ssize(chain) > kMaxInlinedOps)
    return false;
  return llvm::all_of(value.getUses(), [&](OpOperand &use) {
    Operation *user = use.getOwner();
    if (user->getBlock() != gather->getBlock())
      return false;
    if (auto dot = dyn_cast<DotGeneralOp>(user))
      return takesWholeWindows(dot, use.getOperandNumber(), gather);
    chain.push_back(user);
    return isa<LiveRowsOp>(user) ||
           ((isView(user) || isa<ConvertOp>(user)) && isReadInPlace(chain));
  });
}

/// Whether `value` is made, with little work, from a tensor of `elements` or
/// more that is in memory anyway. Adds the ops on the way to `ops`.
bool findCacheReads(Value value, int64_t elements, DenseSet<Operation *> &ops,
                    int64_t depth = 16) {
  Operation *op = value.getDefiningOp();
  if (!op || !isComputation(op) || !getTiedOperands(op).empty())
    return countElements(value) >= elements;
  if (depth == 0 ||
      !(isFree(op) || isa<BitcastConvertOp, ConvertOp, MulOp, DivOp, AddOp,
                          SubtractOp, SelectOp, GatherOp>(op)))
    return false;
  // The keys of heads that are repeated must be stored in any case.
  Value source = op->getNumOperands() != 0 ? op->getOperand(0) : value;
  bool isRepeat = isa<BroadcastInDimOp>(op) &&
                  countElements(value) > countElements(source) &&
                  countElements(source) >= elements;
  bool readsCache = isRepeat;
  for (Value operand : op->getOperands())
    if (findCacheReads(operand, elements, ops, depth - 1))
      readsCache = true;
    else if (!isRepeat && !getSplatElement(operand) &&
             countElements(traceViews(operand).first) >= elements)
      return false;
  if (readsCache)
    ops.insert(op);
  return readsCache;
}

/// A mask or a bias of attention is better computed for each head than stored,
/// if it is this large and is made from small tensors.
constexpr int64_t kLargeMaskElements = 1 << 22;

/// Whether `value` has fewer than `elements`, or is made from tensors that do.
/// Adds the ops that make the larger ones to `ops`, as also those that make a
/// table of which `value` takes a slice. `budget` counts the ops visited.
bool findLargeMask(Value value, int64_t elements, DenseSet<Operation *> &ops,
                   int64_t &budget) {
  Operation *op = value.getDefiningOp();
  bool isSmall = countElements(value) < elements;
  if (!op || ops.contains(op) || --budget < 0 ||
      !(isElementwise(op) || isFree(op) || isa<GatherOp>(op)))
    return isSmall || ops.contains(op);
  if (isa<DynamicSliceOp>(op))
    elements = std::min(elements, countElements(value) + 1);
  bool hasSmallSources = true;
  for (Value operand : op->getOperands())
    hasSmallSources &= findLargeMask(operand, elements, ops, budget);
  if (!isSmall && hasSmallSources)
    ops.insert(op);
  return isSmall || hasSmallSources;
}

/// How an op depends on the others of its block.
struct OpDependencies {
  /// The ops of the block whose results it uses, directly or in its regions.
  SmallVector<Operation *, 2> producers;
  /// The largest number of costly ops on any path that ends at this op.
  int64_t level = 0;
  /// The transfers and barriers that it waits for, and those that wait for it.
  llvm::BitVector waits, feeds;
};

DenseMap<Operation *, OpDependencies> findDependencies(Block &block) {
  DenseMap<Operation *, OpDependencies> dependencies;
  DenseMap<Operation *, unsigned> marks;
  for (Operation &op : block) {
    dependencies.try_emplace(&op);
    if (isa<TransferOp, BarrierOp>(op))
      marks.try_emplace(&op, marks.size());
  }
  auto extend = [&](llvm::BitVector &set, const llvm::BitVector &more,
                    Operation *neighbour) {
    set |= more;
    if (auto mark = marks.find(neighbour); mark != marks.end()) {
      set.resize(marks.size());
      set.set(mark->second);
    }
  };
  for (Operation &op : block) {
    OpDependencies &own = dependencies[&op];
    op.walk([&](Operation *nested) {
      for (Value operand : nested->getOperands())
        if (operand.getDefiningOp() && operand.getParentBlock() == &block)
          own.producers.push_back(operand.getDefiningOp());
    });
    for (Operation *producer : own.producers) {
      own.level = std::max(own.level, dependencies[producer].level);
      extend(own.waits, dependencies[producer].waits, producer);
    }
    own.level += isDominant(&op) || !isComputation(&op);
  }
  for (Operation &op : llvm::reverse(block))
    for (Operation *producer : dependencies[&op].producers)
      extend(dependencies[producer].feeds, dependencies[&op].feeds, &op);
  return dependencies;
}

Group startGroup(Operation *op, unsigned rank) {
  Kind kind = getKind(op);
  Value widest = kind == Kind::Rows ? op->getOperand(0) : op->getResult(0);
  return {kind, countElements(widest), 1, rank, {}};
}

/// Whether `use` is read at most once for each element, in one pass.
bool isReadOnce(OpOperand &use) {
  Operation *user = use.getOwner();
  if (isa<DynamicUpdateSliceOp>(user))
    return use.getOperandNumber() == 1;
  if (auto scatter = dyn_cast<ScatterOp>(user))
    return use.getOperandNumber() > scatter.getNumResults();
  if (isa<ReduceOp>(user))
    return use.getOperandNumber() < user->getNumResults();
  if (auto gather = dyn_cast<GatherOp>(user))
    return countElements(gather) <= countElements(use.get());
  if (isa<PadOp, DynamicSliceOp, ShiftOp, RegroupOp, AttentionOp>(user))
    return use.getOperandNumber() == 0;
  if (isa<BroadcastInDimOp>(user))
    return countElements(user->getResult(0)) == countElements(use.get());
  return isElementwise(user) || isView(user) ||
         isa<ConcatenateOp, SortOp>(user);
}

} // namespace

Grouping::Grouping(Region &body, const DenseSet<Operation *> &stored) {
  SmallVector<Block *> blocks;
  body.walk<WalkOrder::PreOrder>([&](Block *block) {
    if (!isComputation(block->getParentOp()))
      blocks.push_back(block);
  });
  for (Block *block : blocks)
    findInlinedOps(*block, stored);
  for (Block *block : blocks)
    formGroups(*block);
  for (Group &group : llvm::reverse(groups))
    group.whyNotMerged = mergeIntoConsumer(group);
}

bool Grouping::reads(ValueRange values,
                     function_ref<bool(Value)> isSought) const {
  return llvm::any_of(values, [&](Value value) {
    return isInlined(value)
               ? reads(value.getDefiningOp()->getOperands(), isSought)
               : isSought(value);
  });
}

bool Grouping::reads(ValueRange values, const Group &group) const {
  return reads(values, [&](Value source) {
    return groupOf.lookup(source.getDefiningOp()) == &group;
  });
}

void Grouping::findInlinedOps(Block &block,
                              const DenseSet<Operation *> &stored) {
  // Attention may need little of a cache, which it therefore scales or gathers
  // as it reads.
  DenseSet<Operation *> cacheReads;
  for (auto attention : block.getOps<AttentionOp>()) {
    for (Value operand : {attention.getKey(), attention.getValue()})
      findCacheReads(operand, countElements(operand), cacheReads);
    for (Value input : attention.getInputs()) {
      int64_t budget = 8 * kMaxInlinedOps;
      findLargeMask(input, kLargeMaskElements, cacheReads, budget);
    }
  }
  for (Operation &op : block) {
    // An update may not read what it overwrites.
    for (Value tied : getTiedOperands(&op))
      for (Value operand : op.getOperands().drop_front(op.getNumResults()))
        if (reads(operand, [&](Value source) { return source == tied; }))
          inlinedSizes.erase(operand.getDefiningOp());
    if (SmallVector<Operation *> chain = {&op};
        isa<GatherOp>(op) && isReadInPlace(chain)) {
      // Stored, a conversion of the operand would be of all of its windows.
      if (auto convert = op.getOperand(0).getDefiningOp<ConvertOp>();
          convert && convert->hasOneUse())
        chain.push_back(convert);
      for (Operation *link : chain)
        inlinedSizes[link] = 1;
    }
    bool readsCache = cacheReads.contains(&op);
    if (!isComputation(&op) ||
        !(isFree(&op) || isIndexArithmetic(&op) || readsCache))
      continue;
    int64_t size = 1;
    for (Value operand : op.getOperands())
      size += inlinedSizes.lookup(operand.getDefiningOp());
    if (size <= (readsCache ? 4 : 1) * kMaxInlinedOps && !stored.contains(&op))
      inlinedSizes[&op] = size;
  }
}

/// An op with `elements` elements reads `point` of `value` when it is at
/// `position`. Whether that needs only what `group` computes at `position`.
bool Grouping::isAligned(Value value, ArrayRef<Index> point,
                         const Index &position, int64_t elements,
                         const Group &group) {
  Operation *op = value.getDefiningOp();
  if (!isInlined(value)) {
    if (groupOf.lookup(op) != &group)
      return true;
    Index found = linearize(point, shapeOf(value));
    if (countElements(value) == elements)
      return found == position;
    return elements == group.elements && found == position / group.rowSize;
  }
  if (isView(op))
    return countElements(value) == 0 ||
           isAligned(op->getOperand(0), getOperandPoint(op, point), position,
                     elements, group);
  if (!isElementwise(op))
    return !reads(op->getOperands(), group);
  return llvm::all_of(op->getOperands(), [&](Value operand) {
    return isAligned(operand, point, position, elements, group);
  });
}

/// The length of the longest chain of inlined ops and ops of `group` that ends
/// with `op`.
int64_t Grouping::getDepth(Operation *op, const Group &group) const {
  int64_t depth = 0;
  for (Value operand : op->getOperands()) {
    Operation *producer = operand.getDefiningOp();
    if (isInlined(operand))
      depth = std::max(depth, getDepth(producer, group));
    else if (groupOf.lookup(producer) == &group)
      depth = std::max(depth, depths.lookup(producer));
  }
  return depth + (isElementwise(op) ? 1 : kMoveDepth);
}

StringRef Grouping::checkJoin(Operation *op, Group &group) {
  if (!takesEpilogue(group.kind))
    return "that kind of kernel takes no epilogue";
  auto reduce = dyn_cast<ReduceOp>(op);
  if (!reduce && !isElementwise(op))
    return isDominant(op) ? kOneDominantOp : kOtherPositions;
  if (group.ops.size() >= kMaxGroupOps || getDepth(op, group) > kMaxDepth)
    return kTooLarge;
  ArrayRef<int64_t> shape = shapeOf(op->getOperand(0));
  int64_t elements = product(shape);
  if (reduce) {
    int64_t rowSize = getRowSize(reduce);
    bool fits = group.kind == Kind::Loop ||
                (group.kind == Kind::Rows && group.rowSize == rowSize);
    if (!fits || rowSize == 0 || elements != group.elements ||
        reads(reduce.getInitValues(), group))
      return kOneDominantOp;
  } else if (elements != group.elements &&
             elements * group.rowSize != group.elements) {
    return kOtherPositions;
  }

  IndexPool pool;
  Point point = pool.getPoint(shape);
  Index position = linearize(point, shape);
  OperandRange inputs = reduce ? reduce.getInputs() : op->getOperands();
  for (Value input : inputs)
    if (!isAligned(input, point, position, elements, group))
      return kOtherPositions;
  return {};
}

void Grouping::formGroups(Block &block) {
  // Ops go by level. The small ops that a contraction's epilogue also reads
  // then come first, and do not keep the epilogue from joining the contraction.
  DenseMap<Operation *, OpDependencies> dependencies = findDependencies(block);
  auto ops = llvm::to_vector(llvm::make_pointer_range(block));
  llvm::sort(ops, [&](Operation *left, Operation *right) {
    int64_t lead = dependencies[right].level - dependencies[left].level;
    return lead == 0 ? left->isBeforeInBlock(right) : lead > 0;
  });

  // For each op: its own rank and group or, if it is inlined, the latest that
  // it reads.
  struct Latest {
    unsigned rank = 0;
    Group *group = nullptr;
  };
  DenseMap<Operation *, Latest> latestOf;
  unsigned rank = 0;
  for (Operation *op : ops) {
    const OpDependencies &own = dependencies[op];
    Latest latest;
    for (Operation *producer : own.producers)
      if (latestOf[producer].rank > latest.rank)
        latest = latestOf[producer];
    if (inlinedSizes.contains(op)) {
      latestOf[op] = latest;
      continue;
    }
    if (!isComputation(op)) {
      latestOf[op] = {
          own.producers.empty() && op->getNumRegions() == 0 ? 0 : ++rank};
      continue;
    }

    Group *group = latest.group;
    StringRef obstacle;
    if (group) {
      // Fusing must not make one transfer wait for another.
      const OpDependencies &first = dependencies[group->ops.front()];
      obstacle = first.waits == own.waits && first.feeds == own.feeds
                     ? checkJoin(op, *group)
                     : "they wait for, or feed, different transfers";
    }
    if (!group || !obstacle.empty()) {
      group = &groups.emplace_back(startGroup(op, ++rank));
      group->unfusedProducer = latest.group;
      group->whyNotJoined = obstacle;
    }
    if (auto reduce = dyn_cast<ReduceOp>(op); reduce && getRowSize(reduce)) {
      group->kind = Kind::Rows;
      group->rowSize = getRowSize(reduce);
    }
    int64_t depth = getDepth(op, *group);
    depths[op] = depth;
    group->depth = std::max(group->depth, depth);
    group->branches += isa<ConcatenateOp>(op) ? op->getNumOperands() : 0;
    group->ops.push_back(op);
    groupOf[op] = group;
    latestOf[op] = {group->rank, group};
  }
}

bool Grouping::readsTiedOperand(const Group &producer, const Group &consumer) {
  OperandRange tied = getTiedOperands(consumer.ops.front());
  auto isTied = [&](Value value) { return llvm::is_contained(tied, value); };
  return llvm::any_of(producer.ops, [&](Operation *op) {
    return reads(op->getOperands(), isTied);
  });
}

StringRef Grouping::mergeIntoConsumer(Group &producer) {
  if (producer.kind != Kind::Loop)
    return {};
  // The group must have a single consumer, looking through inlined ops. The
  // elementwise users in one group read the same element, so they count as one.
  auto getConsumer = [&](Operation *user) -> const void * {
    if (!groupOf.contains(user) ||
        !(isElementwise(user) || isa<ReduceOp>(user)))
      return user;
    return originOf.lookup_or(user, groupOf.lookup(user));
  };
  SmallVector<OpOperand *> uses;
  for (Operation *op : producer.ops)
    for (OpOperand &use : op->getUses())
      uses.push_back(&use);
  OpOperand *exit = nullptr;
  DenseSet<Operation *> followed;
  for (size_t i = 0; i < uses.size(); ++i) {
    OpOperand &use = *uses[i];
    Operation *user = use.getOwner();
    if (groupOf.lookup(user) == &producer)
      continue;
    if (!isReadOnce(use) ||
        user->getBlock() != producer.ops.front()->getBlock())
      return "its elements would be computed more than once";
    if (inlinedSizes.contains(user)) {
      if (followed.insert(user).second)
        llvm::append_range(uses, llvm::make_pointer_range(user->getUses()));
    } else if (exit && (exit->get() != use.get() ||
                        getConsumer(exit->getOwner()) != getConsumer(user))) {
      return "its results have several readers";
    } else {
      exit = &use;
    }
  }

  Group *consumer = exit ? groupOf.lookup(exit->getOwner()) : nullptr;
  if (!consumer)
    return "its result is needed in memory";
  if (readsTiedOperand(producer, *consumer))
    return "it reads the tensor that is updated in place";
  Operation *reader = exit->getOwner();
  const Group &origin = *originOf.lookup_or(reader, consumer);
  int64_t depthAbove = origin.depthAbove + origin.depth;
  int64_t copies = origin.copies;
  if (!isElementwise(reader))
    copies *= llvm::count(reader->getOperands(), exit->get());
  // A vector that straddles two rows takes a path of its own.
  if (isa<RegroupOp>(reader))
    copies *= 2;
  int64_t branches = consumer->branches + producer.branches;
  if (consumer->ops.size() + producer.ops.size() > kMaxGroupOps ||
      branches >
          std::max({kMaxBranches, consumer->branches, producer.branches}) ||
      depthAbove + producer.depth > kMaxDepth || copies > kMaxCopies)
    return kTooLarge;
  if (consumer->unfusedProducer == &producer) {
    consumer->unfusedProducer = producer.unfusedProducer;
    consumer->whyNotJoined = producer.whyNotJoined;
  }
  producer.depthAbove = depthAbove;
  producer.copies = copies;
  consumer->branches = branches;
  for (Operation *op : producer.ops) {
    groupOf[op] = consumer;
    originOf[op] = &producer;
    consumer->ops.push_back(op);
  }
  producer.ops.clear();
  return {};
}

} // namespace weir::fusion

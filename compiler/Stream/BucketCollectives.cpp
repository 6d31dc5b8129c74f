//===- BucketCollectives.cpp - One collective for many small reductions ---===//
// A training step sums a gradient for each bias and norm, and each sum would
// pay a collective's latency. A bucket concatenates the sources where the last
// one is made, and its users read slices of the result:
//   a = reduce(x); b = reduce(y)  =>  r = reduce(x ++ y); a = r[:n]; b = r[n:]
// A bucket closes when it is full, or before the first op that needs one of its
// results. Views, elementwise ops and reductions can wait, and move behind it.
// Their other operands then stay live, so a bucket that holds too many bytes of
// those takes no further member.
// Expects: one device's core ops. Ensures: no large collective is changed, nor
// one whose size varies.

#include "compiler/Analysis/OpKinds.h"
#include "compiler/Analysis/Values.h"
#include "compiler/Dialects/Spmd/SpmdOps.h"
#include "compiler/Dialects/Stablehlo/Expr.h"
#include "compiler/Dialects/Weir/Counts.h"
#include "compiler/Dialects/Weir/Devices.h"
#include "compiler/Stream/Overlap.h"
#include "compiler/Stream/Passes.h"
#include "runtime/schema/FileFormat.h"
#include "llvm/ADT/MapVector.h"

#include <numeric>

namespace weir::stream {
namespace {

using spmd::CollectiveKind;
using spmd::CollectiveOp;

/// A larger bucket would save little latency, and start late.
constexpr int64_t kFullBytes = 4 * kLargeBytes;
/// The most bytes that stay live for the ops that move behind a bucket.
constexpr int64_t kMaxHeldBytes = kFullBytes;
/// The most operands that `simplify` leaves to one concatenation.
constexpr size_t kMaxMembers = 64;

int64_t getSourceBytes(CollectiveOp op) {
  return fusion::getSizeBytes(op.getSource().getType());
}

/// The temporary that must be live for an op to read `value`, or null.
Value findTemporary(Value value) {
  Value source = traceViews(value).first;
  Operation *op = source.getDefiningOp();
  return op && !isa<fusion::LoadOp, stablehlo::ConstantOp, stablehlo::IotaOp>(
                   op)
             ? source
             : nullptr;
}

/// An aligned slice becomes a view, and its reader can share a kernel.
SmallVector<CollectiveOp> sortByAlignment(ArrayRef<CollectiveOp> members) {
  SmallVector<CollectiveOp> sorted;
  for (uint64_t alignment = schema::kAlignment; alignment > 0; alignment /= 2)
    for (CollectiveOp op : members)
      if (std::gcd(fusion::getSizeBytes(op.getType()), schema::kAlignment) ==
          alignment)
        sorted.push_back(op);
  return sorted;
}

/// Replaces `members` by one collective, at the builder's insertion point.
void merge(ImplicitLocOpBuilder &b, SmallVector<CollectiveOp> members) {
  CollectiveOp first = members.front();
  members = sortByAlignment(members);

  // A reduce-scatter's source has a row for each member of the group.
  int64_t groupSize = static_cast<int64_t>(first.getGroupSize());
  Shape rows;
  if (first.getKind() == CollectiveKind::ReduceScatter)
    rows.push_back(groupSize);
  SmallVector<Expr> sources;
  for (CollectiveOp member : members) {
    Shape shape = rows;
    shape.push_back(countElements(member));
    sources.push_back(Expr(b, member.getSource()).reshape(shape));
  }
  std::string reason =
      ("bucket of " + Twine(members.size()) + ", first " + first.getReason())
          .str();
  Value sum = spmd::createCollective(
      b, first.getKind(), concatenate(sources, std::ssize(rows)),
      {llvm::to_vector(first.getDevices()), groupSize, reason},
      first.getReduction());
  // Any padding is at the end.
  Expr padded(b, lookThrough<stablehlo::ReshapeOp, stablehlo::SliceOp>(sum));
  for (int64_t offset = 0; CollectiveOp member : members) {
    int64_t start = std::exchange(offset, offset + countElements(member));
    b.setLoc(member.getLoc());
    member.replaceAllUsesWith(
        padded.slice(0, start, offset).reshape(shapeOf(member)).get());
  }
  for (CollectiveOp member : members)
    member.erase();
}

class Bucketer : public OpBuilder::Listener {
public:
  void run(Block &block) {
    for (Operation &op : llvm::make_early_inc_range(block)) {
      if (isControlFlow(&op) || op.hasTrait<OpTrait::IsTerminator>()) {
        for (auto &[key, bucket] : buckets)
          close(*bucket);
        continue;
      }
      if (Bucket *bucket = findBucketToWaitFor(&op)) {
        addWaiting(&op, *bucket);
        continue;
      }
      // Closing a bucket replaces operands, so each is read afresh.
      for (OpOperand &use : op.getOpOperands())
        if (Bucket *bucket = bucketOf.lookup(use.get().getDefiningOp()))
          close(*bucket);
      auto collective = dyn_cast<CollectiveOp>(op);
      if (collective && collective.getReduction() != spmd::Reduction::None &&
          getSourceBytes(collective) < kLargeBytes &&
          !op.hasAttr(kLiveCountAttr))
        add(collective);
    }
  }

private:
  struct Bucket {
    SmallVector<CollectiveOp> members;
    int64_t sizeBytes = 0;
    /// The ops that use the members' results, directly or not, in order. The
    /// first `movedCount` come before the last member.
    SmallVector<Operation *> waiting;
    size_t movedCount = 0;
    /// The temporaries from outside the bucket that the waiting ops read.
    DenseSet<Value> held;
    int64_t heldBytes = 0;
  };

  /// A sharded program names only device 0.
  void notifyOperationInserted(Operation *op, OpBuilder::InsertPoint) override {
    setDevice(op, 0);
  }

  /// The only open bucket that `op` depends on, if `op` can move behind it and
  /// is no larger than what it reads from it.
  Bucket *findBucketToWaitFor(Operation *op) const {
    if (!isView(op) && !isElementwise(op) && !isa<stablehlo::ReduceOp>(op))
      return nullptr;
    Bucket *found = nullptr;
    for (Value operand : op->getOperands()) {
      Bucket *bucket = bucketOf.lookup(operand.getDefiningOp());
      if (!bucket)
        continue;
      if ((found && found != bucket) ||
          countElements(op->getResult(0)) > countElements(operand))
        return nullptr;
      found = bucket;
    }
    return found;
  }

  void addWaiting(Operation *op, Bucket &bucket) {
    for (Value operand : op->getOperands()) {
      if (bucketOf.contains(operand.getDefiningOp()))
        continue;
      if (Value held = findTemporary(operand);
          held && bucket.held.insert(held).second)
        bucket.heldBytes += fusion::getSizeBytes(held.getType());
    }
    bucket.waiting.push_back(op);
    bucketOf[op] = &bucket;
  }

  void add(CollectiveOp op) {
    std::unique_ptr<Bucket> &bucket =
        buckets[{op.getKindAttr(), op.getReductionAttr(), op.getDevicesAttr(),
                 op.getGroupSize(), elementTypeOf(op)}];
    if (!bucket)
      bucket = std::make_unique<Bucket>();
    if (bucket->heldBytes > kMaxHeldBytes)
      close(*bucket);
    bucket->members.push_back(op);
    bucket->sizeBytes += getSourceBytes(op);
    bucket->movedCount = bucket->waiting.size();
    bucketOf[op] = bucket.get();
    if (bucket->sizeBytes >= kFullBytes ||
        bucket->members.size() == kMaxMembers)
      close(*bucket);
  }

  /// The merged collective takes the place of the last member.
  void close(Bucket &bucket) {
    auto [members, sizeBytes, waiting, movedCount, held, heldBytes] =
        std::exchange(bucket, {});
    for (Operation *op : members)
      bucketOf.erase(op);
    for (Operation *op : waiting)
      bucketOf.erase(op);
    if (members.size() < 2)
      return;
    Operation *last = members.back();
    for (Operation *op :
         llvm::reverse(ArrayRef(waiting).take_front(movedCount)))
      op->moveAfter(last);
    ImplicitLocOpBuilder b(members.front().getLoc(), last, this);
    merge(b, members);
  }

  /// The kind, the reduction, the groups, their size and the element type.
  using Key = std::tuple<Attribute, Attribute, Attribute, uint64_t, Type>;
  llvm::MapVector<Key, std::unique_ptr<Bucket>> buckets;
  /// For a member of an open bucket, or an op that waits for one: the bucket.
  DenseMap<Operation *, Bucket *> bucketOf;
};

} // namespace

LogicalResult bucketCollectives(ModuleOp module) {
  llvm::SetVector<Block *> blocks;
  module.walk([&](CollectiveOp op) { blocks.insert(op->getBlock()); });
  for (Block *block : blocks)
    Bucketer().run(*block);
  return success();
}

} // namespace weir::stream

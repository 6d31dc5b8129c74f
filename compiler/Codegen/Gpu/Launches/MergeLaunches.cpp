//===- MergeLaunches.cpp - Run several short dispatches as one launch -----===//
// A launch costs about as much as reading 4 MB, which is more than most steps
// of decoding read. So each dispatch, in order, joins the earliest of the last
// few launches that it can, in one of the three ways that `codegen.merged` has:
//
//   n = norm(x)            n is a prologue, which each workgroup repeats
//   q = n @ wq             q and k are siblings, in workgroups of their own
//   k = n @ wk
//   y = act(q) * (n @ wu)  y follows q, in q's workgroups
//
// A dispatch only moves up, and not past what it reads, so no cycle can form.
// Expects: split launches. Ensures: no dispatch has passed a transfer or a
// collective, nor a reader of a buffer that it would overwrite.

#include "compiler/Analysis/Fingerprint.h"
#include "compiler/Analysis/ReadOrder.h"
#include "compiler/Analysis/Values.h"
#include "compiler/Codegen/Common/Llvm.h"
#include "compiler/Codegen/Gpu/Configure/Configure.h"
#include "compiler/Codegen/Gpu/Launches/MergedKernel.h"
#include "compiler/Cost/CostModel.h"
#include "compiler/Dialects/Stream/StreamOps.h"
#include "compiler/Dialects/Weir/Devices.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"

#include <map>

namespace weir::codegen::gpu {
namespace {

using fusion::DispatchOp;
using enum GpuEmitter;

/// How many launches a dispatch may move up. This keeps the time linear.
constexpr size_t kMaxDistance = 8;
/// These bound a kernel's code, and the results that become live at once.
constexpr size_t kMaxMembers = 8, kMaxOps = 512, kMaxBindings = 64;
constexpr int64_t kMaxResultBytes = 2 << 20;
/// The rows are those of plain GEMVs, which have barriers for each. With many
/// more, lavapipe takes minutes to compile a kernel.
constexpr size_t kMaxVulkanMembers = 4, kMaxVulkanRows = 3;
/// A product with more rows than this is not bound by reading its matrix.
constexpr int64_t kMaxProductRows = 32;

GpuConfigAttr getConfig(DispatchOp dispatch) {
  return cast<GpuConfigAttr>(dispatch.getConfigAttr());
}

bool isProduct(DispatchOp dispatch) {
  return getShownKind(dispatch) == fusion::Kind::Contraction &&
         getConfig(dispatch).getEmitter() != Loop;
}

bool canBePrologue(DispatchOp dispatch) {
  return llvm::is_contained({Loop, Rows, Columns},
                            getConfig(dispatch).getEmitter());
}

/// The time of the dispatch's work, as a number of launches.
double getLength(DispatchOp dispatch, const Machine &machine) {
  return getCost(dispatch).getSeconds(machine) / machine.launchSeconds - 1;
}

bool canMerge(DispatchOp dispatch, const Machine &machine) {
  auto config = dyn_cast_or_null<GpuConfigAttr>(dispatch.getConfigAttr());
  if (!config || config.getVariants() || config.getEmitter() == Merged)
    return false;
  if (isProduct(dispatch)) {
    Contraction gemm(unwrapPhase(dispatch.getDominantOp()));
    return std::min(gemm.lhs.size, gemm.rhs.size) <= kMaxProductRows;
  }
  return (canBePrologue(dispatch) ||
          llvm::is_contained({Scatter, SerialScatter}, config.getEmitter())) &&
         getLength(dispatch, machine) <= 1;
}

/// Whether each thread of the owner of `use` reads only what the same thread of
/// its producer stores, as `Emitter` promises for kernels that are this alike.
bool canFollow(OpOperand &use) {
  auto first = use.get().getDefiningOp<DispatchOp>();
  auto second = cast<DispatchOp>(use.getOwner());
  Operation *left = first.getDominantOp(), *right = second.getDominantOp();
  if (getConfig(first) != getConfig(second) ||
      first.getKind() != second.getKind() ||
      !llvm::is_contained({fusion::Kind::Contraction, fusion::Kind::Columns},
                          first.getKind()) ||
      getConfig(first).getEmitter() == Loop ||
      getFingerprint(left) != getFingerprint(right) ||
      countElements(use.get()) != countElements(left->getResult(0)) ||
      !isReadInOrder(second.getBody().getArgument(use.getOperandNumber()),
                     /*mayReduceRows=*/false))
    return false;
  auto describe = [](Operation *op) {
    SmallVector<int64_t> facts;
    Contraction gemm(op);
    for (const Contraction::Operand &operand : {gemm.lhs, gemm.rhs}) {
      Patch word = Packing::find(gemm, operand).value_or(Packing()).word;
      facts.append({isKMajor(operand), word.k, word.mn});
    }
    return facts;
  };
  return !isProduct(first) || describe(left) == describe(right);
}

/// The configuration of `dispatch` for `threads`, or null. Only a prologue may
/// get somewhat fewer threads for each reduction, and a GEMM's tile is fixed.
GpuConfigAttr withThreads(DispatchOp dispatch, int64_t threads,
                          bool isPrologue) {
  GpuConfigAttr config = getConfig(dispatch);
  if (threads == config.getThreads())
    return config;
  if (config.getStages() != 0 || config.getTransposedDim())
    return nullptr;
  Shape tile(config.getTile().asArrayRef());
  size_t dim = isProduct(dispatch) ? 1 : 0;
  tile[dim] *= std::max<int64_t>(threads / config.getThreads(), 1);
  for (int64_t own = config.getThreads(); own > threads; own /= 2) {
    bool hasSeveral = tile[dim] > config.getThreadTile()[dim];
    if (!hasSeveral && (!isPrologue || own > 4 * threads))
      return nullptr;
    tile[hasSeveral ? dim : tile.size() - 1] /= 2;
  }
  return retile(config, tile, threads);
}

struct Launch {
  SmallVector<DispatchOp, 4> members;
  SmallVector<int64_t> prologues;
  /// The members' configurations, for the launch's threads.
  SmallVector<GpuConfigAttr, 4> configs;
  bool isOpen = false;
};

/// Replaces the members by one dispatch, in the place of the first.
void createMerged(Launch &launch, const Machine &machine) {
  auto isMember = [&](Operation *op) {
    return llvm::is_contained(launch.members, op);
  };
  // Results that are updates in place come first, as do their operands.
  SmallVector<Value> inputs, results;
  SmallVector<OpOperand *> uses;
  for (DispatchOp member : launch.members)
    for (auto [result, tied] :
         llvm::zip(member.getResults(), member.getTied())) {
      results.push_back(result);
      uses.push_back(&member->getOpOperand(tied));
      inputs.push_back(uses.back()->get());
    }
  size_t tiedCount = results.size();
  auto numbers = llvm::to_vector(llvm::seq<int64_t>(tiedCount));
  SmallVector<int64_t> tied = numbers, reusable;
  auto findInput = [&](Value input) {
    return std::find(inputs.begin() + tiedCount, inputs.end(), input) -
           inputs.begin();
  };
  for (auto [i, member] : llvm::enumerate(launch.members)) {
    for (OpOperand &use : member->getOpOperands()) {
      if (isMember(use.get().getDefiningOp()) || llvm::is_contained(uses, &use))
        continue;
      uses.push_back(&use);
      numbers.push_back(findInput(use.get()));
      if (numbers.back() == std::ssize(inputs))
        inputs.push_back(use.get());
    }
    for (Value result : member.getResults().drop_front(member.getTied().size()))
      if (!llvm::is_contained(launch.prologues, i) ||
          !llvm::all_of(result.getUsers(), isMember))
        results.push_back(result);
  }
  // Other workgroups may still need an operand that any other member reads.
  for (auto [i, member] : llvm::enumerate(launch.members)) {
    ArrayRef<int64_t> pairs = member.getReusable();
    for (size_t j = 0; j < pairs.size(); j += 2)
      if (int64_t input = findInput(member.getOperand(pairs[j + 1]));
          llvm::count(numbers, input) == 1 &&
          !llvm::is_contained(launch.prologues, i))
        reusable.append(
            {llvm::find(results, member.getResult(pairs[j])) - results.begin(),
             input});
  }

  DispatchOp first = launch.members.front();
  ImplicitLocOpBuilder b(first.getLoc(), first);
  TypeRange types = ValueRange(results).getTypes();
  auto dispatch = DispatchOp::create(b, fusion::Kind::Phase, types, inputs);
  dispatch.setTied(tied);
  dispatch.setReusable(reusable);
  setDevice(dispatch, getDevice(first));
  for (auto [result, whole] : llvm::zip_equal(results, dispatch.getResults()))
    result.replaceUsesWithIf(
        whole, [&](OpOperand &use) { return !isMember(use.getOwner()); });
  Block &body = dispatch.getBody().front();
  for (auto [use, number] : llvm::zip_equal(uses, numbers)) {
    // A member's operands keep their encodings.
    body.getArgument(number).setType(use->get().getType());
    use->set(body.getArgument(number));
  }

  b.setInsertionPointToEnd(&body);
  auto merged = MergedOp::create(b, types, launch.prologues);
  fusion::YieldOp::create(b, merged.getResults());
  b.createBlock(&merged.getBody());
  Operation *yield = fusion::YieldOp::create(b, results);
  for (auto [member, config] :
       llvm::zip_equal(launch.members, launch.configs)) {
    member->moveBefore(yield);
    member.setConfigAttr(config);
  }
  dispatch.setConfigAttr(chooseConfig(dispatch, machine));
  dispatch->setLoc(getMainMember(dispatch).getLoc());
}

Value getRoot(Value value) {
  return lookThrough<fusion::ViewOp, stream::BarrierOp>(value);
}

/// For each dispatch of `partition`, the buffers that it should write over: its
/// tied operands, and donated or loop-carried values that its results replace.
DenseMap<Operation *, SmallVector<Value, 1>>
findOverwrites(stream::PartitionOp partition) {
  DenseMap<Operation *, SmallVector<Value, 1>> overwrites;
  Block &body = partition.getBody().front(), &outer = *partition->getBlock();
  for (DispatchOp dispatch : body.getOps<DispatchOp>())
    for (int64_t tied : dispatch.getTied())
      overwrites[dispatch].push_back(getRoot(dispatch.getOperand(tied)));
  for (BlockArgument old : outer.getArguments()) {
    Value next = getOverwriter(old);
    if (next && getRoot(next).getDefiningOp() == partition) {
      unsigned number = cast<OpResult>(getRoot(next)).getResultNumber();
      overwrites[getRoot(body.back().getOperand(number)).getDefiningOp()]
          .push_back(old);
    }
  }
  return overwrites;
}

class Merger {
public:
  Merger(const Machine &machine, const CudaInstructions &cuda)
      : machine(machine), cuda(cuda) {}

  void run(stream::PartitionOp partition);

private:
  const std::optional<Footprint> &measure(DispatchOp dispatch,
                                          GpuConfigAttr config);
  bool arePrologueCostsLow(Launch &launch, const MergedLayout &layout,
                           ArrayRef<Footprint> footprints);
  bool configure(Launch &launch);
  bool join(Launch &launch, DispatchOp dispatch);

  const Machine &machine;
  const CudaInstructions &cuda;
  std::map<Fingerprint, std::optional<Footprint>> measured;
  DenseMap<Operation *, SmallVector<Value, 1>> overwrites;
};

/// Only an emitter knows its grid and its shared memory, so each distinct
/// kernel is emitted on trial.
const std::optional<Footprint> &Merger::measure(DispatchOp dispatch,
                                                GpuConfigAttr config) {
  Fingerprint key = getFingerprint(dispatch, /*ignored=*/kDeviceAttr);
  key.push_back(config.getThreads());
  llvm::append_range(key, getAlignments(dispatch));
  auto [entry, isNew] = measured.try_emplace(key);
  if (isNew)
    entry->second = emitOnTrial(dispatch, config, machine, cuda);
  return entry->second;
}

bool Merger::arePrologueCostsLow(Launch &launch, const MergedLayout &layout,
                                 ArrayRef<Footprint> footprints) {
  // A prologue reads from the cache, which is this much faster than memory, but
  // runs its own workgroups one after another.
  constexpr double kCacheSpeedup = 4, kMaxTrips = 4;
  // Beside this much work, one launch is not worth slowing any workgroup down.
  constexpr double kMaxLength = 100;
  for (size_t branch : llvm::seq(layout.starts.size() - 1)) {
    double repeated = 0, own = 0, trips = 0;
    for (auto [i, member] : llvm::enumerate(launch.members)) {
      if ((layout.branches[i] >> branch & 1) == 0)
        continue;
      bool isPrologue = llvm::is_contained(launch.prologues, i);
      (isPrologue ? repeated : own) += getLength(member, machine);
      trips += isPrologue ? footprints[i].workgroups : 0;
    }
    // One multiprocessor must be done in a launch's time. All of them together
    // may take longer, where the branch's own loads hide that.
    repeated /= kCacheSpeedup;
    int64_t workgroups = layout.starts[branch + 1] - layout.starts[branch];
    if (trips != 0 &&
        (trips > kMaxTrips || own > kMaxLength ||
         repeated * machine.cores > 1 || repeated * workgroups > 0.5 + own / 2))
      return false;
  }
  return true;
}

/// Gives all members the same number of threads. False unless one kernel can
/// then run them, and is worth it.
bool Merger::configure(Launch &launch) {
  auto isPrologue = [&](Operation *op) {
    return llvm::is_contained(launch.prologues, llvm::find(launch.members, op) -
                                                    launch.members.begin());
  };
  size_t ops = 0, bindings = 0, gemvRows = 0;
  int64_t resultBytes = 0;
  // Products set the number of threads, if there are any.
  std::pair<bool, int64_t> threads;
  for (DispatchOp member : launch.members) {
    ops += member.getBody().front().getOperations().size();
    bindings += member.getNumOperands() + member.getNumResults();
    if (getConfig(member).getEmitter() == Gemv)
      gemvRows += getConfig(member).getTile()[0];
    for (Value result : member.getResults().drop_front(member.getTied().size()))
      resultBytes += fusion::getSizeBytes(result.getType());
    threads =
        std::max(threads, {isProduct(member), getConfig(member).getThreads()});
  }
  if (launch.members.size() > kMaxMembers || ops > kMaxOps ||
      bindings > kMaxBindings || resultBytes > kMaxResultBytes)
    return false;
  if (machine.target == Machine::Vulkan &&
      (launch.members.size() > kMaxVulkanMembers || gemvRows > kMaxVulkanRows))
    return false;

  launch.configs.clear();
  SmallVector<Footprint, 0> footprints;
  for (DispatchOp member : launch.members) {
    GpuConfigAttr config =
        withThreads(member, threads.second, isPrologue(member));
    auto footprint = config ? measure(member, config) : std::nullopt;
    if (!footprint ||
        (isPrologue(member) && llvm::is_contained(footprint->slotBytes, 0)))
      return false;
    for (auto [operand, isLoaded] :
         llvm::zip_equal(member.getInputs(), footprint->isLoaded))
      if (Operation *source = operand.getDefiningOp();
          llvm::is_contained(launch.members, source) &&
          (!isLoaded || (isPrologue(member) && !isPrologue(source))))
        return false;
    launch.configs.push_back(config);
    footprints.push_back(*std::move(footprint));
  }
  MergedLayout layout(launch.members, launch.prologues, footprints);
  return layout.countSharedBytes() <= machine.sharedMemoryBytes &&
         llvm::has_single_bit(layout.branches.back()) &&
         arePrologueCostsLow(launch, layout, footprints);
}

bool Merger::join(Launch &launch, DispatchOp dispatch) {
  Launch wider = launch;
  for (OpOperand &use : dispatch->getOpOperands()) {
    auto *source =
        llvm::find(launch.members, getRoot(use.get()).getDefiningOp());
    if (source == launch.members.end())
      continue;
    if (use.get() != getRoot(use.get()) ||
        llvm::is_contained(dispatch.getTied(), use.getOperandNumber()))
      return false;
    int64_t number = source - launch.members.begin();
    if (llvm::is_contained(wider.prologues, number) || canFollow(use))
      continue;
    if (!canBePrologue(*source) || overwrites.contains(*source))
      return false;
    wider.prologues.push_back(number);
  }
  llvm::sort(wider.prologues);
  wider.members.push_back(dispatch);
  if (!configure(wider))
    return false;
  launch = std::move(wider);
  return true;
}

void Merger::run(stream::PartitionOp partition) {
  Block &block = partition.getBody().front();
  overwrites = findOverwrites(partition);
  SmallVector<fusion::ViewOp> views(block.getOps<fusion::ViewOp>());
  auto ops =
      llvm::to_vector(llvm::make_pointer_range(block.without_terminator()));
  llvm::erase_if(ops, llvm::IsaPred<fusion::ViewOp>);
  DenseMap<Value, size_t> lastReader;
  for (auto [position, op] : llvm::enumerate(ops))
    for (Value operand : op->getOperands())
      lastReader[getRoot(operand)] = position;

  std::vector<Launch> launches;
  // The launch that makes each buffer, and the one after its last reader so
  // far.
  DenseMap<Value, size_t> madeIn, freeFrom;
  size_t firstOpen = 0, frozenUntil = 0;
  for (auto [position, op] : llvm::enumerate(ops)) {
    size_t earliest = std::max(
        firstOpen, launches.size() - std::min(launches.size(), kMaxDistance));
    for (Value operand : op->getOperands())
      earliest = std::max(earliest, madeIn.lookup(getRoot(operand)));
    for (Value old : overwrites.lookup(op)) {
      earliest = std::max(earliest, freeFrom.lookup(old));
      // `order-readers-first` must stay free to move `op` past later readers.
      if (lastReader.lookup(old) > position)
        frozenUntil = std::max(frozenUntil, lastReader[old] + 1);
    }
    auto dispatch = dyn_cast<DispatchOp>(op);
    bool isFixed = !dispatch || position < frozenUntil;
    bool isOpen = !isFixed && canMerge(dispatch, machine);
    size_t at = isOpen ? earliest : launches.size();
    while (at < launches.size() &&
           !(launches[at].isOpen && join(launches[at], dispatch)))
      ++at;
    if (at == launches.size())
      launches.push_back({.members = {dispatch}, .isOpen = isOpen});
    if (isFixed)
      firstOpen = launches.size();
    for (Value result : op->getResults())
      madeIn[result] = at;
    for (Value operand : op->getOperands()) {
      size_t &from = freeFrom[getRoot(operand)];
      from = std::max(from, at + 1);
    }
  }

  for (Launch &launch : launches)
    if (launch.members.size() > 1)
      createMerged(launch, machine);
  // A view must come before the readers that have moved up.
  for (fusion::ViewOp view : views) {
    Operation *source = view.getSource().getDefiningOp();
    if (source && source->getBlock() == &block)
      view->moveAfter(source);
    else if (view != &block.front())
      view->moveBefore(&block.front());
  }
}

} // namespace

LogicalResult mergeLaunches(Target &target, const CudaInstructions &cuda) {
  MLIRContext *context = target.program->getContext();
  loadKernelDialects(*context);
  context->loadDialect<mlir::gpu::GPUDialect>();
  Merger merger(target.machine, cuda);
  target.program->walk<WalkOrder::PreOrder>([&](stream::PartitionOp partition) {
    merger.run(partition);
    return WalkResult::skip();
  });
  return success();
}

LogicalResult mergeLaunches(Target &target) {
  return mergeLaunches(target, {});
}

} // namespace weir::codegen::gpu

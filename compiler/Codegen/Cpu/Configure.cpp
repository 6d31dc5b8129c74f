//===- Configure.cpp - Choose each dispatch's emitter and tiles -----------===//
// Every emitter, tile and block for the CPU is chosen here, from a dispatch's
// kind, its shapes and the machine. CpuConfig.td says what the parameters mean.
// Expects: dispatches. Ensures: each has a `#codegen.cpu`, new or its own.

#include "compiler/Codegen/Common/Attention.h"
#include "compiler/Codegen/Common/Dispatches.h"
#include "compiler/Codegen/Common/Elementwise.h"
#include "compiler/Codegen/Common/Llvm.h"
#include "compiler/Codegen/Cpu/NarrowGemm.h"
#include "compiler/Cost/CostModel.h"
#include "compiler/Dialects/Weir/Experts.h"
#include "mlir/Dialect/LLVMIR/LLVMTypes.h"
#include "mlir/IR/IRMapping.h"

#include <map>

namespace weir::codegen::cpu {
namespace {

using namespace stablehlo;
using fusion::Kind;

/// A workgroup should dwarf the cost of handing it to a thread.
constexpr int64_t kMinWorkgroupCycles = 6000, kMinWorkgroupFmas = 1 << 17;
constexpr int64_t kMaxWorkgroupsPerCore = 32;
/// About how many rows of a GEMM, or tiles of Winograd's, share a panel.
constexpr int64_t kBlockM = 200, kWinogradBlockM = 30;
/// A longer block of K would pile up rounding error.
constexpr int64_t kMaxKBlock = 1024;

/// The parameters of `CpuConfigAttr`, while they are being chosen.
struct Config {
  CpuConfigAttr get(MLIRContext *context) const {
    return CpuConfigAttr::get(
        context, emitter, tile,
        workgroup.empty() ? nullptr
                          : DenseI64ArrayAttr::get(context, workgroup),
        vectorDims, transpose, recompute, window, swap, kBlock, lhs, rhs,
        prepack, nMajor, prefetchRhs, prefetchEpilogue, splitK);
  }

  CpuEmitter emitter;
  SmallVector<int64_t, 2> tile, workgroup;
  int64_t vectorDims = 0, transpose = 0, window = 0, kBlock = 0;
  std::optional<CpuAccess> lhs, rhs;
  bool recompute = false, swap = false, prepack = false, nMajor = false;
  bool prefetchRhs = false, prefetchEpilogue = false;
  int64_t splitK = 0;
};

class Configurer {
public:
  /// `weights` says for each operand whether it may be given a layout. `salt`
  /// makes the random choices of a stress test differ from other dispatches'.
  Configurer(DispatchOp original, Machine machine, SmallVector<bool> weights,
             uint64_t salt)
      : machine(std::move(machine)), weights(std::move(weights)), salt(salt) {
    Location loc = original.getLoc();
    holder = ModuleOp::create(loc);
    IRMapping mapping;
    for (Value operand : original.getOperands())
      mapping.map(operand,
                  holder->getBody()->addArgument(operand.getType(), loc));
    dispatch = cast<DispatchOp>(original->clone(mapping));
    holder->push_back(dispatch);
  }

  Config configure();

private:
  /// `chooseCheapest`, with a new stress seed for each decision.
  template <typename Range, typename GetCost>
  auto choose(const Range &candidates, GetCost getCost) {
    return chooseCheapest(machine, candidates, getCost, salt = salt * 31 + 1);
  }
  /// For a heuristic: takes the first candidate, or under stress any of them.
  template <typename T>
  T chooseFirst(std::initializer_list<T> candidates) {
    return choose(candidates, [](T) { return 0.0; });
  }
  bool chooseFlag(bool usual) { return chooseFirst({usual, !usual}); }

  /// Whether a tensor is so large that it is probably not in L2.
  bool missesL2(Type type) const {
    return fusion::getSizeBytes(type) >= machine.l2Bytes / 4;
  }
  bool isWeight(BlockArgument input) const {
    return input && weights[input.getArgNumber()];
  }

  int64_t chooseWorkgroup(int64_t count, double cyclesEach);
  bool choosePrepack(ArrayRef<LayoutRequest> requests, bool isNeeded = false);
  Config configureLoop();
  std::optional<Config> configureTranspose();
  Config configureRowPasses(int64_t rowSize);
  Config chooseTile(CpuEmitter emitter, const Gemm &gemm);
  void chooseAccess(Config &config, const Gemm &gemm);
  void chooseBlocks(Config &config, const Gemm &gemm, int64_t unitM,
                    int64_t blockM);
  Config configureDot(DotGeneralOp op);
  Config configureIntegerDot(const Gemm &gemm);
  Config configureConvolution(ConvolutionOp op);
  std::optional<Config> configureWinograd(ConvolutionOp op);
  Config configureAttention();

  Machine machine;
  SmallVector<bool> weights;
  uint64_t salt;
  int64_t f32Lanes = machine.vectorBytes / 4;
  /// A copy of the dispatch, whose operands get the layouts that it asks for.
  DispatchOp dispatch;
  OwningOpRef<ModuleOp> holder;
};

Config Configurer::configure() {
  Operation *op = dispatch.getDominantOp();
  // Sorts and top-k work on lines of `size` elements.
  auto chooseLines = [&](int64_t size, double cyclesEach) {
    return chooseWorkgroup(countElements(op->getOperand(0)) / size,
                           cyclesEach * size);
  };
  switch (dispatch.getKind()) {
  case Kind::Loop:
    if (std::optional<Config> config = configureTranspose())
      return *config;
    [[fallthrough]];
  case Kind::Columns:
  case Kind::Window:
  case Kind::Update:
    return configureLoop();
  case Kind::Rows: {
    int64_t size = getRowSize(cast<ReduceOp>(op));
    size_t ops = op->getBlock()->getOperations().size() - 1;
    Config config = configureRowPasses(size);
    config.workgroup = {chooseWorkgroup(countElements(op->getResult(0)),
                                        20 + 0.05 * size * ops)};
    return config;
  }
  case Kind::Contraction:
    if (auto dot = dyn_cast<DotGeneralOp>(op))
      return configureDot(dot);
    return configureConvolution(cast<ConvolutionOp>(op));
  case Kind::Attention:
    return configureAttention();
  case Kind::Sort: {
    int64_t size = shapeOf(op->getOperand(0))[cast<SortOp>(op).getDimension()];
    double cycles = 16.0 * llvm::Log2_64_Ceil(size) + 1;
    return {CpuEmitter::Sort, {f32Lanes}, {chooseLines(size, cycles)}};
  }
  case Kind::TopK:
    return {CpuEmitter::TopK,
            {1},
            {chooseLines(shapeOf(op->getOperand(0)).back(), 4)}};
  case Kind::Scatter:
    return {CpuEmitter::Scatter, {1}};
  case Kind::Repack: {
    RankedTensorType type = typeOf(dispatch.getResult(0));
    auto layout = cast<fusion::LayoutAttr>(type.getEncoding());
    if (layout.getWindow() != 0)
      return {CpuEmitter::WinogradFilters, {f32Lanes}, {1}};
    int64_t blocks = product(layout.getCounts(type.getShape()));
    return {CpuEmitter::Repack,
            {f32Lanes},
            {chooseWorkgroup(blocks, layout.getBlock())}};
  }
  case Kind::Phase:
    break;
  }
  llvm_unreachable("the CPU splits no launches");
}

/// How many of `count` items one workgroup takes.
int64_t Configurer::chooseWorkgroup(int64_t count, double cyclesEach) {
  // The kernel deals out as many of these as are live.
  if (hasSizes(dispatch))
    return chooseFirst<int64_t>(
        {std::clamp<int64_t>(kMinWorkgroupCycles / cyclesEach, 1, count),
         divideCeilSigned(count, 3)});
  // A power of two divides evenly among the usual numbers of cores.
  int64_t workgroups = llvm::bit_floor<uint64_t>(
      std::clamp<double>(count * cyclesEach / kMinWorkgroupCycles, 1,
                         kMaxWorkgroupsPerCore * machine.cores));
  return divideCeilSigned(count, chooseFirst<int64_t>({workgroups, 3}));
}

/// Whether to ask for layouts. Later choices then take them as granted.
bool Configurer::choosePrepack(ArrayRef<LayoutRequest> requests,
                               bool isNeeded) {
  auto allowed = llvm::filter_to_vector(
      requests, [&](LayoutRequest request) { return isWeight(request.input); });
  if (allowed.empty() || !(isNeeded || chooseFlag(true)))
    return false;
  for (auto [input, layout] : allowed)
    dispatch.getOperand(input.getArgNumber())
        .setType(typeOf(input).cloneWithEncoding(layout));
  return true;
}

// Loops.

/// Emits each vectorization on trial, and keeps the one with the fewest cycles.
Config Configurer::configureLoop() {
  Block *trial = holder->getBody();
  Value pointer = trial->addArgument(
      LLVM::LLVMPointerType::get(dispatch.getContext()), dispatch.getLoc());
  KernelBuilder b(dispatch.getLoc(), trial, pointer, machine.vectorBytes);
  size_t bindings = dispatch.getNumOperands() + dispatch.getNumResults();
  Evaluator evaluator(b, dispatch, Values(bindings, pointer));
  Box box = getLoopBox(dispatch);
  auto getCycles = [&](Vectorization vectors) {
    std::array<Span, 2> spans = vectors.collapse(b, box);
    return b.estimate([&] {
      vectors.emit(b, box, spans[0], spans[1],
                   [&](const Point &point) { emitLoopBody(evaluator, point); });
    });
  };
  // A column reduction touches a page for each row, so wider vectors pay.
  int64_t wideLanes = dispatch.getKind() == Kind::Columns ? 64 : 0;
  Vectorization vectors =
      choose(listVectorizations(box, f32Lanes, wideLanes), getCycles);

  // Memory, rather than arithmetic, bounds the simplest loops.
  double cycles = std::max(getCycles(vectors), 0.25 * box.getCapacity());
  int64_t rows = box.dropBack(vectors.dims).getCapacity();
  int64_t columns = box.takeBack(vectors.dims).getCapacity();
  int64_t perRow = divideCeilSigned(columns, vectors.lanes);
  int64_t count = chooseWorkgroup(rows * perRow, cycles / (rows * perRow));
  // A workgroup takes whole rows, or a part of one.
  return {CpuEmitter::Loop,
          {vectors.lanes},
          {std::max<int64_t>(count / perRow, 1),
           std::min(count, perRow) * vectors.lanes},
          vectors.dims};
}

/// Tiles the first transpose that would make a plain loop gather its vectors.
std::optional<Config> Configurer::configureTranspose() {
  // A square of this side uses whole cache lines both ways, and fits in L1.
  constexpr int64_t kSide = 64;
  for (auto [index, op] : llvm::enumerate(dispatch.getOps<TransposeOp>())) {
    std::optional<int64_t> dim = getTransposedDim(op);
    SmallVector<int64_t> tiles(shapeOf(op));
    Type type = getComputeType(typeOf(op).getElementType());
    if (!dim || type.getIntOrFloatBitWidth() < 32 ||
        !chooseFlag(std::min(tiles[*dim], tiles.back()) >= f32Lanes))
      continue;
    for (int64_t *size : {&tiles[*dim], &tiles.back()})
      *size = divideCeilSigned(*size, kSide);
    int64_t count = product(tiles);
    return Config{CpuEmitter::Transpose,
                  {kSide, kSide},
                  {chooseWorkgroup(count, 1.0 * countElements(op) / count)},
                  /*vectorDims=*/0,
                  static_cast<int64_t>(index)};
  }
  return std::nullopt;
}

/// A pass over a short row is one chain of dependent instructions, so each pass
/// takes as many rows as stay in L1.
Config Configurer::configureRowPasses(int64_t rowSize) {
  int64_t rows = std::clamp<int64_t>(2048 / rowSize, 1, 16);
  return {.emitter = CpuEmitter::Rows,
          .tile = {chooseFirst<int64_t>({rows, 3})},
          .recompute = chooseFlag(4 * rowSize > machine.l2Bytes)};
}

// GEMMs.

/// Chooses the register tile, and the block of K.
Config Configurer::chooseTile(CpuEmitter emitter, const Gemm &gemm) {
  // Each row of a convolution's tile takes an address register.
  int64_t maxTileM = gemm.lhs.isPadded ? 8 : 12;
  auto getTileM = [&](int64_t vectors) {
    // One register holds a left element, and `vectors` hold a row of the panel.
    int64_t rows = (machine.vectorRegisters - 1) / vectors - 1;
    return std::min(rows - rows % 2, maxTileM);
  };
  int64_t vectors = choose(std::array{4, 3, 2, 1}, [&](int64_t vectors) {
    // N with its padding, times the cost of an FMA: its share of the loads, and
    // its stalls if there are fewer than 12 accumulators.
    int64_t tileM = getTileM(vectors);
    return llvm::alignTo(gemm.getN(), vectors * gemm.lanes) *
           (1.0 + 0.1 / vectors + 0.1 / tileM +
            std::max<int64_t>(12 - vectors * tileM, 0) / 12.0);
  });
  // A block of the widest panel, at 256 bytes a row, takes half of L2.
  int64_t kBlock = std::clamp<int64_t>(machine.l2Bytes / 512, 64, kMaxKBlock);
  return {.emitter = emitter,
          .tile = {getTileM(vectors), vectors * gemm.lanes},
          .kBlock = std::min(gemm.getK(), chooseFirst<int64_t>({kBlock, 20}))};
}

void Configurer::chooseAccess(Config &config, const Gemm &gemm) {
  using enum CpuAccess;
  int64_t m = gemm.getM(), k = gemm.getK();
  int64_t tileM = config.tile[0], tileN = config.tile[1];
  if (config.emitter == CpuEmitter::Gemm) {
    // Rows are read in place if they are short, or have long contiguous runs.
    constexpr int64_t kMinRun = 16;
    std::optional<KRun> run = gemm.findLhsRun(config.kBlock);
    bool isContiguous = run && run->length >= kMinRun && run->stride == 1;
    config.lhs =
        run && chooseFlag(isContiguous || k <= kMinRun) ? InPlace : Packed;
  }

  // Packing, and widening with it, pays only if enough tiles read the copy.
  // An expert may have any number of rows, down to one.
  bool hasFewTiles = m <= 2 * tileM;
  if (findCodeRun(gemm) != 0 && chooseFlag(hasFewTiles)) {
    config.rhs = FloatCodes;
    config.prefetchRhs = chooseFlag(true);
    return;
  }
  Gemm::RhsStorage rhs = gemm.getRhsStorage(tileN);
  CpuAccess usual = Packed;
  if (rhs.kStride == 1 && m <= 4 && k >= gemm.lanes && k <= 32 * kMaxKBlock)
    usual = AlongK;
  else if (rhs.allowsInPlace && rhs.kStride == tileN &&
           (hasFewTiles || rhs.type.getElementType() == gemm.sumType ||
            gemm.lhs.value.getDefiningOp<LiveRowsOp>()))
    usual = Streamed;
  else if (rhs.allowsInPlace && hasFewTiles)
    usual = InPlace;
  config.rhs = !gemm.kBox.isPrefix() ? Packed
               : rhs.allowsInPlace
                   ? chooseFirst({usual, Packed, InPlace, Streamed, AlongK})
                   : chooseFirst({usual, Packed, AlongK});
  // The hardware prefetches a stream that only one tile reads.
  config.prefetchRhs =
      (config.rhs == InPlace || (config.rhs == Streamed && m > tileM)) &&
      chooseFlag(missesL2(rhs.type));
}

/// Starts from workgroups of about `blockM` rows, in multiples of `unitM`, by
/// all of N. Halves N and then M until the cores have enough workgroups.
void Configurer::chooseBlocks(Config &config, const Gemm &gemm, int64_t unitM,
                              int64_t blockM) {
  int64_t tileM = config.tile[0], tileN = config.tile[1];
  bool isLhsInPlace = config.lhs == CpuAccess::InPlace;
  // If only the right operand is packed, more rows should share that work.
  if (isLhsInPlace && config.rhs == CpuAccess::Packed)
    blockM *= 6;
  int64_t allUnits = divideCeilSigned(gemm.getM(), unitM);
  int64_t allPanels = divideCeilSigned(gemm.getN(), tileN), panels = allPanels;
  int64_t units = getEvenBlock(allUnits, divideCeilSigned(blockM, unitM));
  auto getRows = [&] { return std::min(units * unitM, gemm.getM()); };
  auto isWorthHalving = [&](int64_t workgroupsPerCore) {
    int64_t workgroups = divideCeilSigned(allPanels, panels);
    // Where sizes vary, even the smallest call should keep the cores busy.
    workgroups *=
        std::max<int64_t>(gemm.batchBox.getCount().getMin(), 1) *
        std::max<int64_t>(
            divideCeilSigned(gemm.lhs.box.getCount().getMin(), unitM * units),
            1);
    int64_t fmas = std::max(getRows(), tileM) * panels * tileN * gemm.getK();
    return workgroups < workgroupsPerCore * machine.cores &&
           fmas >= 2 * kMinWorkgroupFmas;
  };
  // Each block of N packs the left operand again.
  while (panels > 1 && isWorthHalving(isLhsInPlace ? kMaxWorkgroupsPerCore : 1))
    panels = divideCeilSigned(panels, 2);
  while (units > 1 && getRows() >= 16 * tileM && isWorthHalving(1))
    units = divideCeilSigned(units, 2);
  config.workgroup = {
      unitM * chooseFirst({units, divideCeilSigned(allUnits, 3)}),
      tileN * chooseFirst({panels, divideCeilSigned(allPanels, 2)})};
  // Consecutive workgroups share whichever operand is the larger.
  config.nMajor = chooseFlag(gemm.getM() < gemm.getN());
  config.prefetchEpilogue = chooseFlag(missesL2(gemm.result.getType()));
}

Config Configurer::configureDot(DotGeneralOp op) {
  Gemm gemm(op, machine);
  // A narrow weight goes on the right. Too small an N would leave most lanes
  // idle.
  bool swap =
      !findDequantize(gemm, gemm.rhs) &&
      (findDequantize(gemm, gemm.lhs) ||
       chooseFlag(2 * gemm.getN() <= gemm.lanes && gemm.getM() > gemm.getN()));
  if (swap)
    gemm.transpose();
  if (canMultiplyIntegers(gemm, machine)) {
    Config config = configureIntegerDot(gemm);
    config.swap = swap;
    return config;
  }
  Config config = chooseTile(CpuEmitter::Gemm, gemm);
  config.swap = swap;
  config.prepack = choosePrepack(gemm.getPanelLayouts(config.tile[1]));
  chooseAccess(config, gemm);
  chooseBlocks(config, gemm, config.tile[0], kBlockM);
  return config;
}

/// Each result takes an integer sum as well as a float, so tiles are small.
/// Blocks are low and wide, as each rounds its rows again.
Config Configurer::configureIntegerDot(const Gemm &gemm) {
  constexpr int64_t kIntegerBlockM = 32;
  int64_t tileM = chooseFirst<int64_t>({machine.vectorRegisters / 8 + 2, 3});
  int64_t tileN = gemm.lanes * chooseFirst({2, 1});
  Config config{.emitter = CpuEmitter::Gemm,
                .tile = {tileM, tileN},
                .kBlock = gemm.getK(),
                .lhs = CpuAccess::Packed,
                .rhs = CpuAccess::IntegerCodes,
                .prepack = choosePrepack(gemm.getPanelLayouts(tileN)),
                .prefetchRhs = chooseFlag(true)};
  chooseBlocks(config, gemm, tileM, kIntegerBlockM);
  return config;
}

Config Configurer::configureConvolution(ConvolutionOp op) {
  // With so small an N, as in a depthwise convolution, a loop beats a GEMM.
  if (Gemm whole(op, machine);
      op.getStrides().empty() ||
      chooseFlag(whole.getN() < 4 && whole.getK() <= 256)) {
    bool prepack = choosePrepack(getFilterLayout(op));
    Config config = configureLoop();
    config.prepack = prepack;
    return config;
  }
  if (std::optional<Config> config = configureWinograd(op))
    return *config;
  ImplicitGemm gemm(op, machine, kBlockM);
  Config config = chooseTile(CpuEmitter::ImplicitGemm, gemm);
  config.prepack = choosePrepack(gemm.getPanelLayouts(config.tile[1]));
  chooseAccess(config, gemm);
  chooseBlocks(config, gemm, gemm.linePixels, kBlockM);
  return config;
}

/// Nothing if Winograd's method does not apply, or does not beat implicit GEMM.
std::optional<Config> Configurer::configureWinograd(ConvolutionOp op) {
  // With fewer channels, the transforms cost more than they save.
  constexpr int64_t kMinChannels = 32;
  // Reading a weight from memory takes as long as using it for this many rows.
  constexpr int64_t kRowsPerRead = 20;
  Gemm direct(op, machine);
  if (!canUseWinograd(op) || !isWeight(getFilterLayout(op).input) ||
      std::min(direct.kShape.back(), direct.getN()) < kMinChannels)
    return std::nullopt;
  int64_t window = choose(std::array{0, 4, 6}, [&](int64_t window) {
    Gemm gemm = window != 0 ? getWinogradGemm(op, machine, window) : direct;
    return gemm.batches * gemm.getK() *
           (std::max(gemm.getM(), kRowsPerRead) + kRowsPerRead / 2);
  });
  if (window == 0)
    return std::nullopt;

  Gemm gemm = getWinogradGemm(op, machine, window);
  Config config = chooseTile(CpuEmitter::Winograd, gemm);
  int64_t tileM = config.tile[0], tileN = config.tile[1];
  config.window = window;
  config.prepack =
      choosePrepack(getFilterLayout(op, tileN, window), /*isNeeded=*/true);
  chooseAccess(config, gemm);
  int64_t rows = tileM * getEvenBlock(divideCeilSigned(gemm.getM(), tileM),
                                      divideCeilSigned(kWinogradBlockM, tileM));
  // Each block of N transforms the input again, so half the cores are enough.
  int64_t nBlocks =
      divideCeilSigned(machine.cores, 2 * divideCeilSigned(gemm.getM(), rows));
  config.workgroup = {rows,
                      tileN * divideCeilSigned(gemm.getN(), tileN * nBlocks)};
  config.nMajor = chooseFlag(true);
  return config;
}

Config Configurer::configureAttention() {
  // A run of keys whose scores stay in L2, and a panel of whose values in L1.
  constexpr int64_t kRunKeys = 256;
  // Packing pays from the first number of rows, and costs little at the second.
  constexpr int64_t kMinPackedRows = 9, kMinBlockRows = 48;
  // Shorter rows do not repay the dispatch that merges parts.
  constexpr int64_t kMinSplitKeys = 1024, kMaxParts = 16;

  Attention attention(dispatch);
  int64_t rows = attention.rows.getCapacity();
  IndexPool pool;
  Index d = pool.getVariable(attention.keyWidth);
  std::optional<Access> key =
      traceAccess(attention.op.getKey(), attention.locateKey(0, 0, d), pool);
  bool isTransposed =
      key && getOffset(getStoredType(key->input), key->point).getStride(d) != 1;
  Config config{.emitter = CpuEmitter::Attention,
                .kBlock = chooseFirst<int64_t>({kRunKeys, 32})};
  if (chooseFlag(rows >= kMinPackedRows || isTransposed)) {
    config.rhs = CpuAccess::Packed;
    config.tile = {machine.vectorRegisters * 3 / 8, 2 * f32Lanes};
  } else {
    config.rhs = CpuAccess::AlongK;
    config.tile = {getEvenBlock(rows, machine.vectorRegisters / 5),
                   (rows == 1 ? 8 : 4) * f32Lanes};
  }

  // A block of rows visits each key that any of them sees, so a mask that
  // differs from row to row favours small blocks, as idle cores do.
  int64_t batches = std::max<int64_t>(attention.batches.getCount().getMin(), 1);
  bool masksRows = llvm::any_of(attention.op.getInputs(), [&](Value input) {
    return product(shapeOf(input).drop_back().drop_front(
               attention.op.getBatchRank())) > 1;
  });
  int64_t blocks = std::max<int64_t>(masksRows ? 8 : 1,
                                     divideCeilSigned(machine.cores, batches));
  int64_t limit =
      std::clamp(divideCeilSigned(rows, blocks), kMinBlockRows, kBlockM);
  int64_t block = llvm::alignTo(
      getEvenBlock(rows, chooseFirst<int64_t>({limit, 7})), config.tile[0]);
  config.workgroup = {block};

  int64_t workgroups = batches * divideCeilSigned(rows, block);
  if (attention.parts == 1 && chooseFlag(attention.keys >= kMinSplitKeys &&
                                         2 * workgroups <= machine.cores))
    config.splitK = std::clamp<int64_t>(
        llvm::PowerOf2Ceil(divideCeilSigned(machine.cores, workgroups)), 2,
        kMaxParts);
  return config;
}

} // namespace

void configureDispatches(Target &target, bool mayPrepack) {
  MLIRContext *context = target.program->getContext();
  loadKernelDialects(*context);
  std::vector<EqualDispatches> groups = groupEqualDispatches(*target.program);
  parallelFor(context, 0, groups.size(), [&](size_t index) {
    // Equal dispatches are analysed once for each set of weight operands.
    std::map<SmallVector<bool>, CpuConfigAttr> known;
    for (DispatchOp dispatch : groups[index].dispatches) {
      if (dispatch.getConfigAttr())
        continue;
      // What runs once, at load, reads whatever layout suits the calls.
      bool asks = mayPrepack && !isa<fusion::GlobalOp>(dispatch->getParentOp());
      SmallVector<bool> weights;
      for (Value operand : dispatch.getOperands())
        weights.push_back(asks && operand.getDefiningOp<fusion::LoadOp>());
      CpuConfigAttr &config = known[weights];
      if (!config)
        config = Configurer(dispatch, target.machine, weights, index)
                     .configure()
                     .get(context);
      dispatch.setConfigAttr(config);
    }
  });
}

LogicalResult configure(Target &target) {
  configureDispatches(target, /*mayPrepack=*/true);
  return success();
}

} // namespace weir::codegen::cpu

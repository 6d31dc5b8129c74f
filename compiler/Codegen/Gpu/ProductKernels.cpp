//===- ProductKernels.cpp - Tiled products, and thin ones -----------------===//

#include "compiler/Codegen/Common/Elementwise.h"
#include "compiler/Codegen/Gpu/Kernels.h"
#include "compiler/Codegen/Gpu/Team.h"

namespace weir::codegen::gpu {
namespace {

using llvm::divideCeilSigned;

/// No thread adds up more products than this in a row, which bounds both its
/// rounding errors and its loops.
constexpr int64_t kLongestSum = 8192;
/// A shorter slice would spend too long on storing its sums.
constexpr int64_t kShortestSlice = 256;
/// Up to this many rows, each element of the right matrix is read just once.
constexpr int64_t kThinRows = 4;

Value add(GpuBuilder &b, Value left, Value right) {
  return (Expr(b, left) + Expr(b, right)).value();
}

Values addEach(GpuBuilder &b, ValueRange left, ValueRange right) {
  return {add(b, left.front(), right.front())};
}

Value getZeros(GpuBuilder &b, const Product &p, int64_t lanes) {
  return b.splat(b.zero(getComputeType(p.sumType)), lanes);
}

/// For each of some steps, a vector of neighbouring rows or columns. It loads
/// along the depth if there are several steps.
Values getBlock(Launch launch, const Product &p, const Product::Side &side,
                const Index &batch, const Index &step, int64_t steps,
                const Index &free, int64_t width) {
  GpuBuilder &b = launch.b;
  auto get = [&](const Index &someSteps, const Index &someFree) {
    return p.getFactor(b, launch.evaluator, side, batch, someSteps, someFree);
  };
  if (steps == 1)
    return {get(step, free + b.lane(width))};
  auto lines = llvm::map_to_vector(llvm::seq(width), [&](int64_t i) {
    return get(step + b.lane(steps), free + i);
  });
  return llvm::map_to_vector<2>(llvm::seq(steps), [&](int64_t lane) {
    return b.join(llvm::map_to_vector(
        lines, [&](Value line) { return b.takeLanes(line, lane, 1); }));
  });
}

// Thin products, such as of a matrix with a vector, are bound by memory. A team
// takes a few rows and columns, and its members read straight from the
// operands.

bool isThin(const Product &p) {
  return std::min(p.left.size, p.right.size) <= kThinRows ||
         p.left.size * p.right.size <= 256 || p.depth <= 4;
}

struct ThinShape {
  explicit ThinShape(const Product &p)
      : rows(std::min(p.left.size, kThinRows)),
        columns(p.right.size >= kLanes ? kLanes : 1),
        items({p.batches, divideCeilSigned(p.left.size, rows),
               divideCeilSigned(p.right.size, columns)}) {}

  int64_t rows, columns;
  SmallVector<int64_t> items;
};

void emitThin(Launch launch, const Product &p) {
  GpuBuilder &b = launch.b;
  ThinShape shape(p);
  bool alongDepth = p.right.runsAlongDepth;
  int64_t lanes = alongDepth ? getDividingLanes(p.depth) : 1;
  Team team(b, product(shape.items), p.depth / lanes,
            alongDepth ? Team::Neighbours::Steps : Team::Neighbours::Items);
  Point item = delinearize(team.getItem(), shape.items);
  Index row = item[1] * shape.rows, column = item[2] * shape.columns;

  auto addStep = [&](const Index &number, ValueRange before) {
    Index step = number * lanes;
    Values right = getBlock(launch, p, p.right, item[0], step, lanes, column,
                            shape.columns);
    Values sums = before;
    for (auto [i, sum] : llvm::enumerate(sums)) {
      Value left = p.getFactor(b, launch.evaluator, p.left, item[0],
                               step + b.lane(lanes), row + i);
      for (auto [lane, factors] : llvm::enumerate(right))
        sum = multiplyAdd(b, b.takeLanes(left, lane, 1), factors, sum);
    }
    return sums;
  };
  Values sums =
      team.fold(Values(shape.rows, getZeros(b, p, shape.columns)), addStep);
  for (Value &sum : sums)
    sum = team.combine(sum, std::bind_front(addEach, std::ref(b))).front();
  team.lead([&] {
    for (auto [i, sum] : llvm::enumerate(sums))
      p.finish(b, launch.evaluator, item[0], row + i, column, sum);
  });
}

// In other products a workgroup takes a tile of the result. It copies a few
// steps of both operands to shared memory while it multiplies the ones before,
// and each thread keeps the sums of a smaller tile in registers.

struct Tile {
  int64_t rows, columns, threadRows, threadColumns;

  int64_t getThreads() const {
    return rows / threadRows * (columns / threadColumns);
  }
  SmallVector<int64_t> getGrid(const Product &p) const {
    return p.countTiles(rows, columns);
  }
};

constexpr int64_t kTileDepth = 8;
constexpr auto kTiles = std::to_array<Tile>({{128, 128, 8, 8},
                                             {128, 64, 8, 8},
                                             {64, 128, 8, 8},
                                             {64, 64, 8, 8},
                                             {32, 128, 8, 8},
                                             {128, 32, 8, 8},
                                             {32, 64, 8, 8},
                                             {64, 32, 8, 8},
                                             {16, 128, 8, 8},
                                             {128, 16, 8, 8},
                                             {8, 128, 8, 4},
                                             {128, 8, 4, 8},
                                             {64, 64, 4, 4},
                                             {32, 32, 4, 4},
                                             {16, 32, 4, 4}});

Tile chooseTile(const Product &p) {
  constexpr int64_t kEnoughWorkgroups = 128, kMostSumBytes = 256;
  // For each product: the padding that is computed, the loads from shared and
  // from global memory, and a little for leaving much of a GPU idle.
  auto getCost = [&](const Tile &tile) {
    if (tile.threadRows * tile.threadColumns * getElementBytes(p.sumType) >
        kMostSumBytes)
      return kInfinity;
    int64_t workgroups = product(tile.getGrid(p));
    double loads = 4.0 / tile.threadRows + 4.0 / tile.threadColumns +
                   12.0 / tile.rows + 12.0 / tile.columns;
    double idle = std::max(0.0, 1 - 1.0 * workgroups / kEnoughWorkgroups);
    return workgroups * tile.rows * tile.columns * (1 + loads) *
           (1 + idle * tile.getThreads() / 1024);
  };
  return *llvm::min_element(kTiles, [&](const Tile &left, const Tile &right) {
    return getCost(left) < getCost(right);
  });
}

/// One operand's part of a tile, twice over in shared memory, as [step, free].
class Panel {
public:
  Panel(Launch launch, const Product &p, const Product::Side &side,
        int64_t size, const Index &thread)
      : launch(launch), b(launch.b), p(p), side(side), size(size),
        // The padding spreads a store along the depth over the banks.
        stride(size + (side.runsAlongDepth ? kLanes : 0)),
        shared(b.allocateShared(getComputeType(p.sumType),
                                2 * kTileDepth * stride)) {
    // A thread takes blocks of at least two rows or columns, so that it stores
    // vectors even where it has loaded them along the depth.
    int64_t threads = b.getThreadCount(), share = kTileDepth * size / threads;
    if (side.runsAlongDepth)
      stepLanes = std::min(getDividingLanes(p.wholeDepth), share / freeLanes);
    else if (side.size % kLanes == 0)
      freeLanes = std::min(kLanes, share);
    for (int64_t turn : llvm::seq(share / (stepLanes * freeLanes))) {
      auto [outer, inner] =
          (turn * threads + thread)
              .divide(side.runsAlongDepth ? kTileDepth / stepLanes
                                          : size / freeLanes);
      corners.push_back({(side.runsAlongDepth ? inner : outer) * stepLanes,
                         (side.runsAlongDepth ? outer : inner) * freeLanes});
    }
  }

  /// This thread's share of the panel that starts at `step` and `first`.
  Values fetch(const Index &batch, const Index &step, const Index &first) {
    Values share;
    for (const Place &corner : corners)
      share.append(getBlock(launch, p, side, batch, step + corner.step,
                            stepLanes, first + corner.free, freeLanes));
    return share;
  }
  void put(const Index &half, ValueRange share) {
    for (auto [i, vector] : llvm::enumerate(share)) {
      const Place &corner = corners[i / stepLanes];
      b.store(shared,
              locate(half, {corner.step + i % stepLanes,
                            corner.free + b.lane(freeLanes)}),
              vector);
    }
  }

  /// Where vector `number` of `count` starts, for the thread at `position`.
  /// Neighbouring threads have neighbouring vectors, in different banks.
  Index getVectorStart(const Index &position, const Index &number,
                       int64_t count) const {
    return position * kLanes + number * (size / count);
  }
  Values getVectors(const Index &half, const Index &step, const Index &position,
                    int64_t count) {
    return llvm::map_to_vector<2>(llvm::seq(count), [&](int64_t number) {
      Index free = getVectorStart(position, number, count) + b.lane(kLanes);
      return b.load(shared, locate(half, {step, free}));
    });
  }

private:
  struct Place {
    Index step, free;
  };
  Index locate(const Index &half, const Place &place) const {
    return (half * kTileDepth + place.step) * stride + place.free;
  }

  Launch launch;
  GpuBuilder &b;
  const Product &p;
  const Product::Side &side;
  int64_t size, stride;
  Buffer shared;
  int64_t stepLanes = 1, freeLanes = 2;
  SmallVector<Place, 2> corners;
};

void emitTiled(Launch launch, const Product &p, const Tile &tile) {
  GpuBuilder &b = launch.b;
  Index thread = b.getThread(tile.getThreads());
  Point group = b.getWorkgroup(tile.getGrid(p));
  Index batch = group[0], firstRow = group[1] * tile.rows,
        firstColumn = group[2] * tile.columns;
  Point own = delinearize(
      thread, {tile.rows / tile.threadRows, tile.columns / tile.threadColumns});
  int64_t rowVectors = tile.threadRows / kLanes;
  int64_t columnVectors = tile.threadColumns / kLanes;
  Panel left(launch, p, p.left, tile.rows, thread);
  Panel right(launch, p, p.right, tile.columns, thread);

  auto addStep = [&](const Index &half, const Index &step, ValueRange before) {
    Values columns = right.getVectors(half, step, own[1], columnVectors), after;
    for (Value rows : left.getVectors(half, step, own[0], rowVectors))
      for (int64_t lane : llvm::seq(kLanes))
        for (Value factors : columns)
          after.push_back(multiplyAdd(b, b.takeLanes(rows, lane, 1), factors,
                                      before[after.size()]));
    return after;
  };
  int64_t panels = divideCeilSigned(p.depth, kTileDepth);
  auto fetch = [&](const Index &panel) {
    return std::pair(left.fetch(batch, panel * kTileDepth, firstRow),
                     right.fetch(batch, panel * kTileDepth, firstColumn));
  };
  auto put = [&](const Index &half, const std::pair<Values, Values> &shares) {
    left.put(half, shares.first);
    right.put(half, shares.second);
    b.barrier();
  };
  put(0, fetch(0));
  Values sums(tile.threadRows * columnVectors, getZeros(b, p, kLanes));
  sums = b.fold(panels, sums, [&](const Index &panel, ValueRange before) {
    auto next = fetch(b.limit(panel + 1, panels));
    Values after = before;
    for (int64_t step : llvm::seq(kTileDepth))
      after = addStep(panel % 2, step, after);
    put(1 - panel % 2, next);
    return after;
  });

  // A loop, so that the fused consumers are written once and not for each row.
  b.forEach(tile.threadRows, [&](const Index &i) {
    Index row =
        left.getVectorStart(own[0], i / kLanes, rowVectors) + i % kLanes;
    for (int64_t j : llvm::seq(columnVectors)) {
      Value sum = sums[j];
      for (int64_t other = 1; other < tile.threadRows; ++other)
        sum = arith::SelectOp::create(
            b, b.splatAlike({(b.toExpr(i) == other).value(),
                             sums[other * columnVectors + j], sum}));
      p.finish(b, launch.evaluator, batch, firstRow + row,
               firstColumn + right.getVectorStart(own[1], j, columnVectors),
               sum);
    }
  });
}

void addSlices(Launch launch, const Product &p) {
  GpuBuilder &b = launch.b;
  int64_t elements = countElements(p.result);
  int64_t lanes = elements < kEnoughThreads ? 1 : getDividingLanes(elements);
  Team team(b, elements / lanes, p.slices, Team::Neighbours::Items);
  Index position = team.getItem() * lanes + b.lane(lanes);
  Values sums = team.fold(
      getZeros(b, p, lanes), [&](const Index &slice, ValueRange before) {
        return addEach(b, before,
                       b.load(launch.reads[0], slice * elements + position));
      });
  sums = team.combine(sums, std::bind_front(addEach, std::ref(b)));
  team.lead([&] {
    p.finishAt(b, launch.evaluator, delinearize(position, shapeOf(p.result)),
               sums.front());
  });
}

} // namespace

void emitProduct(Launches &launches, Product p, const Backend &backend) {
  bool thin = isThin(p);
  if (thin && p.right.size <= kThinRows && p.left.size > p.right.size)
    p.transpose();
  Tile tile = chooseTile(p);

  // The depth is cut where it is too long, or there would be too few threads.
  // The members of a thin product's team already share it.
  int64_t threads = thin ? product(ThinShape(p).items)
                         : product(tile.getGrid(p)) * tile.getThreads();
  int64_t sharers = thin ? 32 : 1;
  p.slice(
      std::max({int64_t{1}, divideCeilSigned(p.depth, kLongestSum * sharers),
                std::min(kEnoughThreads / 4 / (threads * sharers),
                         p.depth / (kShortestSlice * sharers))}));

  auto multiply = [&](Launch launch) {
    if (!launch.writes.empty())
      p.partials = launch.writes.front();
    if (thin)
      emitThin(launch, p);
    else if (!backend.emitProduct(launch.b, launch.evaluator, p))
      emitTiled(launch, p, tile);
  };
  if (p.slices == 1)
    return launches.add(multiply);
  Scratch partials = launches.addScratch(getComputeType(p.sumType),
                                         p.slices * countElements(p.result));
  launches.add({}, partials, multiply);
  launches.add(partials, {}, [&](Launch launch) { addSlices(launch, p); });
}

} // namespace weir::codegen::gpu

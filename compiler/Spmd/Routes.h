//===- Routes.h - Cheap ways from the tiles at hand to those needed -------===//
// These only plan, so that ways to run an op can be compared. A cost is about
// the bytes that one device receives.

#pragma once

#include "compiler/Spmd/Rule.h"

namespace weir::spmd {

int64_t getTileBytes(const Mesh &mesh, RankedTensorType type,
                     const Sharding &sharding);

/// Whether cutting the tiles of `coarse` gives those of `fine`. Padding may
/// stand in the way, even where the axes of one begin those of the other.
bool nests(const Mesh &mesh, int64_t size, ArrayRef<Axis> coarse,
           ArrayRef<Axis> fine);

/// From one sharding of a tensor to another.
struct Route {
  struct Move {
    /// Dimensions gain minor axes, lose them, or hand them to one another; or
    /// else each tile goes whole to another device.
    enum Kind : uint8_t { Slice, Gather, AllToAll, Permute } kind;
    Sharding to;
  };

  static Route find(const Mesh &mesh, RankedTensorType type,
                    const Sharding &from, const Sharding &to);

  SmallVector<Move, 2> moves;
  int64_t cost = 0;
};

/// Gives each tile of a dimension the elements that its part of a result reads.
/// Positions count along the whole, dilated dimension.
struct Halo {
  struct Piece {
    int64_t from, to;
    int64_t begin, end;
  };
  /// No tile receives twice, or sends two different pieces.
  using Round = SmallVector<Piece>;

  /// Nothing, if it would take so many rounds that gathering is better.
  static std::optional<Halo> find(const Reach &reach, int64_t size,
                                  int64_t resultSize, int64_t tileCount);
  static int64_t getLongest(const Round &round);

  int64_t getStart(int64_t tile) const { return start + tile * step; }

  int64_t tileSize = 0;
  /// Tile `i` needs `length` elements, from `start + i * step` on.
  int64_t start = 0, step = 0, length = 0;
  /// Whether some of those lie outside the dimension.
  bool overhangs = false;
  /// What each tile has itself, and what it must be sent.
  Round own;
  SmallVector<Round, 2> rounds;
};

} // namespace weir::spmd

#pragma once

#include <span>

#include "kernels/cpu/part_columns.hpp"

namespace stepform::kernels::cpu {

/// One thread's columns for up to `kTileRows` rows that have poses or angles, in either direction.
template <class T>
class PartTile {
 public:
  enum class Direction : uint8_t { kToModel, kToStored };

  /// The elements of `memory` that a tile takes.
  static int64_t size_for(const Parts& parts);

  PartTile(const Parts& parts, Direction direction, T* memory);

  /// Takes the state of each row, from the elements `offsets`. If there are only `kLanes`, every
  /// vector of rows has those, and each rotation is decoded once for all of them.
  void load_state(const Matrix& state, std::span<const int64_t> offsets);

  /// Gives each state that was loaded to several rows: state `i` to those before `ends[i]`.
  void spread_state(std::span<const int64_t> ends);

  void load_rows(const Matrix& rows, std::span<const int64_t> offsets) {
    rows_ = std::ssize(offsets);
    load_columns(rows, offsets, in_.data);
  }

  /// Returns a tile of the other side's columns, which lasts until the next call.
  const T* transform();

 private:
  Parts parts_;
  Direction direction_;
  int64_t rows_ = 0;
  Columns<T> in_;
  Columns<T> out_;
  Columns<T> bases_;
  Columns<T> scratch_;
};

}  // namespace stepform::kernels::cpu

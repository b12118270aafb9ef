#pragma once

// The arithmetic of rotations and parts, as vector loops over `rows` rows of columns.
//
// A pose goes through three loops: decoding, relating and encoding. Forms and frames are chosen
// between the loops, so every combination is vectorized, and none is compiled for itself.

#include "kernels/cpu/columns.hpp"
#include "kernels/parts.hpp"

namespace stepform::kernels::cpu {

/// A rotation takes about as long as writing this much, which decides how many threads to wake.
inline constexpr int64_t kBytesPerRotation = 96;

/// From a form's columns to the four of a quaternion.
template <class T>
void decode_columns(const Form& form, Columns<const T> in, Columns<T> quaternions, int64_t rows);

template <class T>
void encode_columns(const Form& form, Columns<const T> quaternions, Columns<T> out, int64_t rows);

/// A part's values: a single column, or a position and a decoded rotation.
template <class T>
struct PartColumns {
  Columns<const T> first;
  Columns<const T> quaternions;

  /// From one after the other.
  static PartColumns of(const Part& part, Columns<const T> slots) {
    return {slots, slots.from(part.is_pose() ? kPositionWidth : 0)};
  }
  PartColumns below(int64_t vectors) const {
    return {first.below(vectors), quaternions.below(vectors)};
  }
};

/// Writes the part's columns as the model sees them.
template <class T>
void make_relative(const Part& part, const PartColumns<T>& action, const PartColumns<T>& base,
                   Columns<T> out, int64_t rows);

/// The inverse, which writes them as they are stored.
template <class T>
void make_absolute(const Part& part, const PartColumns<T>& action, const PartColumns<T>& base,
                   Columns<T> out, int64_t rows);

}  // namespace stepform::kernels::cpu

#include <algorithm>

#include "kernels/cpu/cache.hpp"
#include "kernels/cpu/part_tile.hpp"
#include "kernels/cpu/simd/simd.hpp"

namespace stepform::kernels::cpu {
namespace {

int64_t tile_width(const Parts& parts) {
  return ceil_div<int64_t>(greater(parts.stored_width, parts.model_width), kLanes) * kLanes;
}

template <class T>
void write_sincos(const T* angles, T* sines, T* cosines, int64_t rows) {
  vectorized([&] {
#pragma omp simd
    for (int64_t row = 0; row < rows; ++row) {
      const SineCosine<T> both = sine_cosine(angles[row]);
      sines[row] = both.sine;
      cosines[row] = both.cosine;
    }
  });
}

}  // namespace

template <class T>
int64_t PartTile<T>::size_for(const Parts& parts) {
  return (2 * tile_width(parts) + parts.slots() + kMostRead) * kTileStride + kCacheLine;
}

template <class T>
PartTile<T>::PartTile(const Parts& parts, Direction direction, T* memory)
    : parts_(parts), direction_(direction) {
  const int64_t width = tile_width(parts);
  std::fill_n(memory, size_for(parts), T{0});
  in_ = {memory + bytes_to_cache_line(memory) / int64_t{sizeof(T)}, kTileStride};
  out_ = in_.from(width);
  bases_ = out_.from(width);
  scratch_ = bases_.from(parts.slots());
  if (direction == Direction::kToModel) return;
  // Adding -0, like subtracting +0, keeps even the sign of a zero.
  std::fill(bases_.data, scratch_.data, -T{0});
}

template <class T>
void PartTile<T>::load_state(const Matrix& state, std::span<const int64_t> offsets) {
  const int64_t rows = std::ssize(offsets);
  bases_.advance = rows > kLanes ? kLanes : 0;
  for (const Part& part : parts_) {
    if (!part.reads_state()) continue;
    with_elements(state.data, state.dtype, [&](const auto* elements) {
      for (int i = 0; i < part.read_width(part.state); ++i) {
        const auto* column = elements + state.offset(0, part.state.column + i);
        T* out = i < kPositionWidth ? bases_[part.slot + i] : scratch_[i - kPositionWidth];
        for (int64_t row = 0; row < rows; ++row) out[row] = convert<T>(column[offsets[row]]);
      }
    });
    if (part.is_pose()) {
      decode_columns<T>(part.state.form, scratch_, bases_.from(part.slot + kPositionWidth), rows);
    }
  }
}

template <class T>
void PartTile<T>::spread_state(std::span<const int64_t> ends) {
  bases_.advance = kLanes;
  if (ends.back() == std::ssize(ends)) return;
  for (int slot = 0; slot < parts_.slots(); ++slot) {
    T* column = bases_[slot];
    for (int64_t i = std::ssize(ends) - 1; i >= 0; --i) {
      std::fill(column + (i == 0 ? 0 : ends[i - 1]), column + ends[i], T{column[i]});
    }
  }
}

template <class T>
const T* PartTile<T>::transform() {
  const bool to_model = direction_ == Direction::kToModel;
  for (const Part& part : parts_) {
    const Placement& from = to_model ? part.stored : part.model;
    const Placement& to = to_model ? part.model : part.stored;
    if (part.kind == Part::Kind::kSincos) {
      write_sincos(in_[from.column], out_[to.column], out_[to.column + part.cosine], rows_);
      continue;
    }
    if (part.is_pose())
      decode_columns<T>(from.form, in_.from(from.column + kPositionWidth), scratch_, rows_);
    (to_model ? make_relative<T>
              : make_absolute<T>)(part, {in_.from(from.column), scratch_},
                                  PartColumns<T>::of(part, bases_.from(part.slot)),
                                  out_.from(to.column), rows_);
  }
  return out_.data;
}

template class PartTile<float>;
template class PartTile<double>;

}  // namespace stepform::kernels::cpu

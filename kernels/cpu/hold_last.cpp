#include <algorithm>
#include <array>
#include <cstring>

#include "kernels/cpu/isa.hpp"
#include "kernels/cpu/parallel.hpp"
#include "kernels/hold_last.hpp"

namespace stepform::kernels::cpu {
namespace {

/// Repeats a row of `kPiece` to `2 * kPiece` bytes from registers, as two overlapping pieces.
/// For rows this short, a call to memcpy costs more than the copy.
template <int64_t kPiece>
void repeat_short_row(const std::byte* row, int64_t bytes, int64_t count, std::byte* y) {
  using Piece [[gnu::vector_size(kPiece)]] = char;
  Piece head;
  Piece tail;
  std::memcpy(&head, row, kPiece);
  std::memcpy(&tail, row + bytes - kPiece, kPiece);
  for (int64_t copy = 0; copy < count; ++copy, y += bytes) {
    std::memcpy(y, &head, kPiece);
    std::memcpy(y + bytes - kPiece, &tail, kPiece);
  }
}

void repeat_row(const std::byte* row, int64_t bytes, int64_t count, std::byte* y) {
  constexpr int64_t kVector = 32;
  if (bytes > 1024) {
    for (int64_t copy = 0; copy < count; ++copy) std::memcpy(y + copy * bytes, row, bytes);
  } else if (bytes > 2 * kVector) {
    for (int64_t copy = 0; copy < count; ++copy, y += bytes) {
      for (int64_t at = 0; at < bytes - 2 * kVector; at += 2 * kVector) {
        repeat_short_row<kVector>(row + at, 2 * kVector, 1, y + at);
      }
      repeat_short_row<kVector>(row + bytes - 2 * kVector, 2 * kVector, 1, y + bytes - 2 * kVector);
    }
  } else if (bytes >= kVector) {
    repeat_short_row<kVector>(row, bytes, count, y);
  } else if (bytes >= 16) {
    repeat_short_row<16>(row, bytes, count, y);
  } else if (bytes >= 8) {
    repeat_short_row<8>(row, bytes, count, y);
  } else if (bytes >= 4) {
    repeat_short_row<4>(row, bytes, count, y);
  } else if (bytes >= 2) {
    repeat_short_row<2>(row, bytes, count, y);
  } else {
    std::fill_n(y, count, *row);
  }
}

/// Writes rows `[begin, end)` of `y`, counted across sequences.
void hold_rows(const HoldLastArgs& args, int64_t begin, int64_t end) {
  const int64_t bytes = args.row_bytes();
  const bool dense_row = args.row.has_stride(args.unit);
  int64_t sequence = begin / args.steps;
  int64_t step = begin % args.steps;
  int64_t held = step - step % args.window;
  for (int64_t row = begin; row < end;) {
    const std::byte* source = args.x + args.sequences.offset(sequence) + held * args.step_stride;
    const int64_t count = std::min(std::min(held + args.window, args.steps) - step, end - row);
    std::byte* y = args.y + row * bytes;
    if (dense_row) {
      repeat_row(source, bytes, count, y);
    } else {
      for (int64_t unit = 0; unit < args.row.size(); ++unit) {
        repeat_row(source + args.row.offset(unit), args.unit, 1, y + unit * args.unit);
      }
      repeat_row(y, bytes, count - 1, y + bytes);
    }
    row += count;
    step += count;
    if (step == args.steps) {
      step = 0;
      ++sequence;
    }
    held = step;
  }
}

}  // namespace

void hold_last(const HoldLastArgs& args, const Context& context) {
  const int64_t rows = args.sequences.size() * args.steps;
  parallel_ranges(rows, rows * args.row_bytes(), context, [&](int64_t begin, int64_t end) {
    vectorized([&] { hold_rows(args, begin, end); });
  });
}

}  // namespace stepform::kernels::cpu

#include <algorithm>
#include <cstring>
#include <type_traits>
#include <utility>

#include "kernels/cpu/cache.hpp"
#include "kernels/cpu/simd/simd.hpp"
#include "kernels/cpu/streamed_output.hpp"
#include "kernels/hold_last.hpp"
#include "runtime/threads.hpp"

namespace stepform::kernels::cpu {
namespace {

/// Repeats a row of `kPieces - 1` to `kPieces` times `kPiece` bytes from registers. The last piece
/// overlaps the one before it. For rows this short, a call to memcpy costs more than the copy.
template <int64_t kPiece, int kPieces>
struct ShortRow {
  int64_t bytes;

  void operator()(const std::byte* row, int64_t count, std::byte* y) const {
    using Piece [[gnu::vector_size(kPiece), gnu::aligned(1), gnu::may_alias]] = char;
    const auto place = [last = bytes - kPiece](int i) {
      return i + 1 < kPieces ? i * kPiece : last;
    };
    Piece pieces[kPieces];
#pragma GCC unroll 8
    for (int i = 0; i < kPieces; ++i) pieces[i] = *reinterpret_cast<const Piece*>(row + place(i));
#pragma GCC unroll 2
    for (const int64_t stride = bytes; count > 0; --count, y += stride) {
#pragma GCC unroll 8
      for (int i = 0; i < kPieces; ++i) *reinterpret_cast<Piece*>(y + place(i)) = pieces[i];
    }
  }
};

struct LongRow {
  int64_t bytes;

  void operator()(const std::byte* row, int64_t count, std::byte* y) const {
    constexpr int64_t kPart = 128;
    for (; count > 0; --count, y += bytes) {
      if (bytes > 1024) {
        std::memcpy(y, row, bytes);
        continue;
      }
      for (int64_t at = 0; at < bytes; at += kPart) {
        const int64_t first = std::min(at, bytes - kPart);
        ShortRow<32, 4>{kPart}(row + first, 1, y + first);
      }
    }
  }
};

/// Calls `body` with the fastest way to repeat a dense row of `bytes`.
template <class Body>
void with_repeater(int64_t bytes, const Body& body) {
  if (bytes > 128) return body(LongRow{bytes});
  if (bytes > 96) return body(ShortRow<32, 4>{bytes});
  if (bytes > 64) return body(ShortRow<32, 3>{bytes});
  if (bytes >= 32) return body(ShortRow<32, 2>{bytes});
  if (bytes >= 16) return body(ShortRow<16, 2>{bytes});
  if (bytes >= 8) return body(ShortRow<8, 2>{bytes});
  if (bytes >= 4) return body(ShortRow<4, 2>{bytes});
  if (bytes >= 2) return body(ShortRow<2, 2>{bytes});
  return body(
      [](const std::byte* row, int64_t count, std::byte* y) { std::fill_n(y, count, *row); });
}

/// Walks over the rows of `y`, counted across sequences, without dividing.
class Blocks {
 public:
  Blocks(const HoldLastArgs& args, int64_t row)
      : args_(args), sequence_(row / args.steps), step_(row % args.steps) {
    enter(step_ - step_ % args.hold_window);
  }

  /// Calls `body(source, count)` for each block, or part of one, in the next `rows`.
  template <class Body>
  void take(int64_t rows, const Body& body) {
    Blocks at = *this;  // A local copy, which no store of the body's can alias.
    while (rows > 0) {
      if (at.step_ == at.block_end_) at.next();
      const int64_t count = std::min(at.block_end_ - at.step_, rows);
      body(at.source_, count);
      at.step_ += count;
      rows -= count;
    }
    sequence_ = at.sequence_;
    step_ = at.step_;
    block_end_ = at.block_end_;
    source_ = at.source_;
  }

 private:
  void enter(int64_t held) {
    source_ = args_.x + args_.sequences.offset(sequence_) + held * args_.step_stride;
    block_end_ = std::min(held + args_.hold_window, args_.steps);
  }

  void next() {
    if (step_ == args_.steps) {
      ++sequence_;
      step_ = 0;
      return enter(0);
    }
    source_ += args_.hold_window * args_.step_stride;
    block_end_ = std::min(block_end_ + args_.hold_window, args_.steps);
  }

  const HoldLastArgs& args_;
  int64_t sequence_;
  int64_t step_;
  int64_t block_end_ = 0;
  const std::byte* source_ = nullptr;
};

template <class Repeat>
void write_rows(Blocks& blocks, int64_t rows, int64_t bytes, const Repeat& repeat, std::byte* y) {
  blocks.take(rows, [&y, bytes, repeat](const std::byte* source, int64_t count) {
    repeat(source, count, y);
    y += count * bytes;
  });
}

/// The rows that are read lie too far apart for the hardware to see the next one coming.
template <class Simd, class Repeat>
void stream_rows(Blocks& blocks, int64_t rows, int64_t bytes, const Repeat& repeat, std::byte* y) {
  constexpr int64_t kRoundsAhead = 4;
  StreamedOutput<Simd> output(y);
  const int64_t round = StreamedOutput<Simd>::kRoom / bytes;
  if (round == 0) {
    blocks.take(rows, [&](const std::byte* source, int64_t count) {
      for (; count > 0; --count) output.append(source, bytes);
    });
    return;
  }
  Blocks ahead = blocks;
  for (int64_t done = 0, requested = 0; done < rows; done += round) {
    const int64_t wanted = std::min(done + kRoundsAhead * round, rows);
    ahead.take(wanted - std::exchange(requested, wanted),
               [bytes](const std::byte* source, int64_t) { prefetch(source, 0, bytes); });
    const int64_t count = std::min(round, rows - done);
    write_rows(blocks, count, bytes, repeat, output.room());
    output.commit(count * bytes);
  }
}

/// `Simd` is `void` for loops that never stream.
template <class Simd>
void hold_rows(const HoldLastArgs& args, int64_t begin, int64_t end, bool streams) {
  const int64_t bytes = args.row_bytes();
  std::byte* y = args.y + begin * bytes;
  Blocks blocks(args, begin);
  if (args.row.has_stride(args.unit)) {
    return with_repeater(bytes, [&](const auto& repeat) {
      if constexpr (!std::is_void_v<Simd>) {
        if (streams) return stream_rows<Simd>(blocks, end - begin, bytes, repeat, y);
      }
      write_rows(blocks, end - begin, bytes, repeat, y);
    });
  }
  const auto gather = [&](const std::byte* source, int64_t count, std::byte* first) {
    with_repeater(args.unit, [&](const auto& copy) {
      for (int64_t unit = 0; unit < args.row.size(); ++unit) {
        copy(source + args.row.offset(unit), 1, first + unit * args.unit);
      }
    });
    with_repeater(bytes, [&](const auto& repeat) { repeat(first, count - 1, first + bytes); });
  };
  write_rows(blocks, end - begin, bytes, gather, y);
}

}  // namespace

void hold_last(const HoldLastArgs& args, const Context& context) {
  const int64_t rows = args.sequences.size() * args.steps;
  const bool streams = rows * args.row_bytes() >= kStreamedBytes;
  runtime::parallel_ranges(rows, rows * args.row_bytes(), context, [&](int64_t begin, int64_t end) {
    with_simd(
        [&]<class Simd>(Simd) {
          using Streaming = std::conditional_t<Simd::kStreams, Simd, void>;
          Simd::run([&] { hold_rows<Streaming>(args, begin, end, streams); });
        },
        [&] { hold_rows<void>(args, begin, end, streams); });
  });
}

}  // namespace stepform::kernels::cpu

#include <algorithm>
#include <array>
#include <atomic>

#include "kernels/bins.hpp"
#include "kernels/cpu/simd/simd.hpp"
#include "runtime/threads.hpp"

namespace stepform::kernels::cpu {
namespace {

constexpr int64_t kStagedElements = 1024;

bool is_bad(std::int32_t id) { return id == BinEdges::kNoBin; }
bool is_bad(float middle) { return std::isnan(middle); }

/// All of its arguments are copies, or a store might change them, and the loop would not vectorize.
template <class In, class Out, class Map>
bool map_dense(const In* in, int64_t count, const Map map, Out* out) {
  int bad = 0;
  for (int64_t i = 0; i < count; ++i) {
    out[i] = map(in[i]);
    bad |= is_bad(out[i]) ? 1 : 0;
  }
  return bad == 0;
}

/// Writes `map(element)` for each. Input that is not dense `In` is first made so, a part at a time.
template <class In, class Out, class Map>
bool map_elements(const BinsArgs& args, const Context& context, const Map& map) {
  const bool is_direct = args.in_dtype == dtype_of<In>() && args.elements.has_stride(1);
  const int64_t size = args.elements.size();
  std::atomic<bool> is_good = true;
  runtime::parallel_ranges(size, size * 8, context, [&](int64_t begin, int64_t end) {
    std::array<In, kStagedElements> staged;
    for (int64_t first = begin; first < end; first += kStagedElements) {
      const int64_t count = std::min(kStagedElements, end - first);
      if (!is_direct) {
        with_elements(args.in, args.in_dtype, [&](const auto* elements) {
          for (int64_t i = 0; i < count; ++i) {
            staged[i] = convert<In>(elements[args.elements.offset(first + i)]);
          }
        });
      }
      const In* in = is_direct ? static_cast<const In*>(args.in) + first : staged.data();
      Out* out = static_cast<Out*>(args.out) + first;
      vectorized([&] {
        if (!map_dense(in, count, map, out)) is_good = false;
      });
    }
  });
  return is_good;
}

}  // namespace

bool encode_bins(const BinsArgs& args, const Context& context) {
  const auto id_of = [edges = args.edges](auto x) { return edges.id_of(x); };
  return args.in_dtype == DType::kFloat64 ? map_elements<double, std::int32_t>(args, context, id_of)
                                          : map_elements<float, std::int32_t>(args, context, id_of);
}

bool decode_bins(const BinsArgs& args, const Context& context) {
  return map_elements<float, float>(args, context,
                                    [edges = args.edges](float id) { return edges.middle_of(id); });
}

}  // namespace stepform::kernels::cpu

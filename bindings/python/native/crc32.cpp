#include <array>

#include "bindings/python/native/crc32.hpp"
#include "kernels/cpu/simd/carryless.hpp"

namespace stepform::python {

#ifdef __x86_64__
namespace {

using kernels::cpu::simd::Carryless;

constexpr std::size_t kLanes = 4;
constexpr std::size_t kLaneBytes = 16;
constexpr std::size_t kBlockBytes = kLanes * kLaneBytes;

/// `remainder` times x to the power `bits`. As in zlib, bit 0 is the highest coefficient.
constexpr std::uint32_t shifted(std::uint32_t remainder, std::size_t bits) {
  for (; bits > 0; --bits) remainder = remainder >> 1 ^ ((remainder & 1) != 0 ? 0xEDB88320 : 0);
  return remainder;
}

/// What moves 64 coefficients on by `bits`. In this order of bits, a product gains x^33 by itself.
constexpr std::uint64_t mover(std::size_t bits) { return shifted(0x80000000, bits - 33); }

/// Folds each block onto the next, which keeps the remainder, and then divides the last one.
[[STEPFORM_CARRYLESS]] std::uint32_t fold(std::span<const std::byte> blocks, std::uint32_t crc) {
  constexpr std::array kMovers{mover(8 * kBlockBytes + 64), mover(8 * kBlockBytes)};
  const Carryless movers = Carryless::of(kMovers[0], kMovers[1]);
  std::array<Carryless, kLanes> sums{};
  for (std::size_t i = 0; i < kLanes; ++i) sums[i] = Carryless::load(&blocks[i * kLaneBytes]);
  sums[0] = sums[0] + Carryless::of(~crc, 0);
  for (std::size_t at = kBlockBytes; at < blocks.size(); at += kBlockBytes) {
    for (std::size_t i = 0; i < kLanes; ++i) {
      sums[i] = sums[i].dot(movers) + Carryless::load(&blocks[at + i * kLaneBytes]);
    }
  }
  std::array<std::uint8_t, kBlockBytes> last{};
  for (std::size_t i = 0; i < kLanes; ++i) sums[i].store(&last[i * kLaneBytes]);
  std::uint32_t remainder = 0;
  for (const std::uint8_t byte : last) remainder = shifted(remainder ^ byte, 8);
  return ~remainder;
}

}  // namespace

std::size_t advance_crc32(std::span<const std::byte> bytes, std::uint32_t& crc) {
  const std::size_t whole =
      Carryless::is_supported() ? bytes.size() / kBlockBytes * kBlockBytes : 0;
  if (whole > 0) crc = fold(bytes.first(whole), crc);
  return whole;
}
#else
std::size_t advance_crc32(std::span<const std::byte> /*bytes*/, std::uint32_t& /*crc*/) {
  return 0;
}
#endif

}  // namespace stepform::python

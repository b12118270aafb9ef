#pragma once

// Normalized values as a language model's token ids, and back. docs/tokens.md has the definitions.

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "stepform/array.hpp"
#include "stepform/context.hpp"
#include "stepform/export.hpp"
#include "stepform/value.hpp"
#include "stepform/view.hpp"

namespace stepform {

/// Whose bins: openpi's have the ids -1 to 255, and OpenVLA's 1 to 256.
enum class Bins : std::uint8_t { kOpenpi, kOpenvla };

/// One id for each value: the number of its bin, among equal ones between -1 and 1.
///
/// Inputs have any strides, and outputs are dense and of the same shape. On the host, a NaN or an
/// id of no bin throws `DataError`. A GPU is never waited for, so there they give `kNoBin` and NaN.
class STEPFORM_API BinTokenizer {
 public:
  static constexpr std::int32_t kNoBin = std::numeric_limits<std::int32_t>::min();

  explicit BinTokenizer(Bins convention = Bins::kOpenpi) : convention_(convention) {}

  Bins convention() const { return convention_; }
  bool operator==(const BinTokenizer& other) const { return convention_ == other.convention_; }
  bool operator!=(const BinTokenizer& other) const { return !(*this == other); }

  /// `x` has any dtype, and `ids` is int32.
  void encode(const ConstView& x, const View& ids, const Context& context = {}) const;
  /// The middle of each bin, as float32, from integers of any width.
  void decode(const ConstView& ids, const View& x, const Context& context = {}) const;

 private:
  Bins convention_;
};

/// Sequences of ids, in int32. Bins have the values' shape, and no `counts`.
struct Tokens {
  Array ids;     ///< `[..., longest]`, padded with -1.
  Array counts;  ///< `[...]`
};

/// FAST: a chunk's cosine transform along time, rounded, and compressed by byte-pair encoding.
///
/// It runs on the host, with threads over the chunks. Copies share one vocabulary, which is safe to
/// share between threads.
class STEPFORM_API FastTokenizer {
 public:
  static constexpr std::int64_t kMaxHorizon = 2048;

  /// From the contents of its two files, as the fields "tokenizer" and "processor_config". Throws
  /// `DataError`, naming the field, for one that is damaged or asks for what is not implemented.
  static FastTokenizer from_value(const Value& files);
  Value to_value() const;

  /// Whether both give the same ids, and have the same shape in their files.
  bool operator==(const FastTokenizer& other) const;
  bool operator!=(const FastTokenizer& other) const { return !(*this == other); }

  double scale() const;
  std::int64_t min_token() const;
  /// Every id is less than this.
  std::int64_t vocab_size() const;
  /// The shape of the chunks that it was fitted to, if its files say. It encodes any other too.
  std::optional<std::int64_t> horizon() const;
  std::optional<std::int64_t> width() const;

  /// `x` is `[..., horizon, width]`, of any dtype and strides. Throws `DataError` for a value that
  /// is not finite. It does so too for a chunk whose ids would not decode to it, unless the cause
  /// "token_range" is accepted.
  Tokens encode(const ConstView& x, const std::vector<std::string>& accept = {},
                const Context& context = {}) const;

  /// From `ids` `[..., length]` to `x` `[..., horizon, width]`, which is dense float32 or float64.
  /// Without `counts` `[...]`, a sequence ends where its padding of -1 begins.
  ///
  /// A sequence that is not one chunk gives NaN, and false in `valid` `[...]`. Without `valid`, it
  /// throws `DataError`.
  void decode(const ConstView& ids, const std::optional<ConstView>& counts, const View& x,
              const std::optional<View>& valid = std::nullopt, const Context& context = {}) const;

  /// The rounded coefficients of `x`, as dense int32 of its shape. A vocabulary is fitted to these.
  static void coefficients(const ConstView& x, double scale, const View& out,
                           const Context& context = {});

 private:
  struct Model;

  explicit FastTokenizer(std::shared_ptr<const Model> model) : model_(std::move(model)) {}

  std::shared_ptr<const Model> model_;
};

using Tokenizer = std::variant<BinTokenizer, FastTokenizer>;

}  // namespace stepform

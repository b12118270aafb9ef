#include <algorithm>
#include <cmath>

#include "host/checks.hpp"
#include "host/message.hpp"
#include "host/tokens/arguments.hpp"
#include "host/tokens/fast_files.hpp"
#include "host/tokens/token_texts.hpp"
#include "kernels/cpu/dct.hpp"
#include "kernels/layout.hpp"
#include "runtime/threads.hpp"
#include "stepform/recipe.hpp"
#include "stepform/tokens.hpp"

namespace stepform {
namespace {

using kernels::cpu::Dct;

/// A value takes about as long as writing this many bytes does.
constexpr std::int64_t kEncodingCost = 128;
constexpr std::int64_t kDecodingCost = 32;

/// Chunks `[..., horizon, width]`, checked.
struct ChunkBatch {
  ChunkBatch(const ConstView& x, const Context& context) : view(x) {
    if (context.device.is_cuda()) host::fail("FAST runs on the host, not on ", context.device);
    const std::int64_t size = host::check_input("x", x, context);
    if (x.rank() < 2 || x.shape[-2] < 1 || x.shape[-2] > FastTokenizer::kMaxHorizon ||
        x.shape[-1] < 1 || x.shape[-1] > kMaxWidth) {
      host::fail("FAST needs chunks [..., horizon, width], with 1 to ", FastTokenizer::kMaxHorizon,
                 " steps and 1 to ", kMaxWidth, " dimensions, not ", x.shape);
    }
    leading = Dims(x.shape.begin(), x.shape.end() - 2);
    horizon = x.shape[-2];
    rows = {x.data, x.dtype, x.shape[-1], x.strides[-2], x.strides[-1]};
    values = horizon * rows.width;
    count = size / values;
    if (count > 0) starts = kernels::Layout(x, 0, leading.rank());
  }

  /// Runs `body(begin, end, dct)` on ranges of the chunks.
  template <class Body>
  void in_parallel(std::int64_t cost, const Context& context, const Body& body) const {
    if (count == 0) return;
    const std::int64_t work = std::min(count * values, std::int64_t{1} << 40) * cost;
    runtime::parallel_ranges(count, work, context, [&](std::int64_t begin, std::int64_t end) {
      Dct dct(horizon, rows.width);
      body(begin, end, dct);
    });
  }

  /// Such a value spoils all of its column's coefficients, so it is looked for only after that.
  void refuse_if_not_finite(std::int64_t chunk) const {
    for (std::int64_t i = 0; i < values; ++i) {
      const std::int64_t at = starts.offset(chunk) + rows.offset(i / rows.width, i % rows.width);
      const auto value = kernels::load_as<double>(rows.data, rows.dtype, at);
      if (std::isfinite(value)) continue;
      host::fail<DataError>(host::place_in("x", view.shape, view.rank(), chunk * values + i),
                            " is ", std::isnan(value) ? "NaN" : "infinite",
                            ", which no token stands for");
    }
  }

  std::string describe(std::int64_t chunk, std::int64_t at, std::int64_t coefficient) const {
    return host::message("dimension ", at % rows.width, " of ",
                         host::place_in("x", view.shape, leading.rank(), chunk),
                         " has the coefficient ", coefficient, " at frequency ", at / rows.width);
  }

  const ConstView& view;
  Dims leading;
  std::int64_t count;
  std::int64_t horizon;
  std::int64_t values;  ///< Of one chunk.
  kernels::Matrix rows;
  kernels::Layout starts;
};

/// One thread's way from coefficients to ids.
class ChunkEncoder {
 public:
  ChunkEncoder(const host::Bpe& bpe, std::int64_t min_token, const ChunkBatch& chunks,
               const std::vector<std::string>& accept)
      : bpe_(bpe),
        has_every_byte_(bpe.has_every_byte()),
        min_token_(static_cast<std::int32_t>(min_token)),
        chunks_(chunks),
        accept_(accept),
        bytes_(host::kMostBytesOfCharacter * chunks.values) {}

  /// `text` has the chunk's coefficients, and is overwritten.
  const std::vector<std::int32_t>& encode(std::int64_t chunk, std::span<std::int32_t> text) {
    bool is_usual = has_every_byte_;
    std::uint32_t largest = 0;
    for (std::int32_t& point : text) {
      point -= min_token_;
      largest = std::max(largest, static_cast<std::uint32_t>(point));
    }
    is_usual &= largest < host::kFirstSurrogate;
    if (!is_usual) check_range(chunk, text);

    ids_.clear();
    while (!text.empty()) {
      const std::size_t length = host::first_piece(text);
      char* end = bytes_.data();
      for (const std::int32_t point : text.first(length)) end = host::write_utf8(point, end);
      if (!has_every_byte_) {
        end = std::remove_if(bytes_.data(), end, [&](char byte) { return !bpe_.has_byte(byte); });
      }
      bpe_.encode({bytes_.data(), end}, ids_, dead_ends_);
      text = text.subspan(length);
    }
    return ids_;
  }

 private:
  /// The reference raises a low coefficient to `min_token`, and drops a byte that has no token.
  void check_range(std::int64_t chunk, std::span<std::int32_t> text) const {
    for (std::int64_t at = 0; at < std::ssize(text); ++at) {
      const std::int32_t point = std::max(text[at], 0);
      const auto problem = [&](const auto&... parts) {
        return host::message(chunks_.describe(chunk, at, text[at] + min_token_), parts...);
      };
      if (!host::is_character(point) || text[at] + min_token_ == -Dct::kLargest) {
        chunks_.refuse_if_not_finite(chunk);
      }
      if (!host::is_character(point)) {
        host::fail<DataError>(problem(", which FAST cannot write: normalize the values, and bound ",
                                      "outliers with clip"));
      }
      if (text[at] < 0) {
        refuse("token_range",
               problem(", below the tokenizer's min_token of ", min_token_,
                       ": bound outliers with clip, or fit a tokenizer with a lower min_token"),
               accept_);
      }
      std::array<char, host::kMostBytesOfCharacter> bytes{};
      if (!std::all_of(bytes.data(), host::write_utf8(point, bytes.data()),
                       [&](char byte) { return bpe_.has_byte(byte); })) {
        refuse(
            "token_range",
            problem(", for which the vocabulary lacks a symbol: fit one with FastTokenizer.fit, ",
                    "which has them all"),
            accept_);
      }
      text[at] = point;
    }
  }

  const host::Bpe& bpe_;
  bool has_every_byte_;
  std::int32_t min_token_;
  const ChunkBatch& chunks_;
  const std::vector<std::string>& accept_;
  std::vector<char> bytes_;
  std::vector<std::uint8_t> dead_ends_;
  std::vector<std::int32_t> ids_;
};

/// Ids `[..., length]` with their counts, checked against the chunks that they become.
class Sequences {
 public:
  Sequences(const ConstView& ids, const std::optional<ConstView>& counts, const ChunkBatch& chunks,
            const Context& context)
      : ids_(ids), counts_(counts) {
    const std::int64_t size = host::check_input("ids", ids, context);
    host::check_integers("ids", ids);
    if (ids.rank() == 0 || Dims(ids.shape.begin(), ids.shape.end() - 1) != chunks.leading) {
      host::fail("ids must have a row for each chunk of ", chunks.view.shape, ", not shape ",
                 ids.shape);
    }
    host::check_apart("out", chunks.view, "ids", ids);
    if (size > 0) starts_ = kernels::Layout(ids, 0, chunks.leading.rank());
    if (!counts) return;
    host::check_input("counts", *counts, context);
    host::check_integers("counts", *counts);
    if (counts->shape != chunks.leading) {
      host::fail("counts must have shape ", chunks.leading, ", not ", counts->shape);
    }
    host::check_apart("out", chunks.view, "counts", *counts);
    if (chunks.count > 0) places_of_counts_ = kernels::Layout(*counts, 0, counts->rank());
  }

  /// Fills `coefficients` from a row. If the row is not that many of them, it says why.
  std::string read(std::int64_t row, const host::TokenTexts& texts, std::int64_t vocab_size,
                   std::span<std::int32_t> coefficients) const {
    const std::int64_t first = starts_.offset(row);
    const auto id_at = [&](std::int64_t i) {
      return kernels::load_as<std::int64_t>(ids_.data, ids_.dtype, first + i * ids_.strides[-1]);
    };
    std::int64_t count = ids_.shape[-1];
    if (counts_) {
      count = kernels::load_as<std::int64_t>(counts_->data, counts_->dtype,
                                             places_of_counts_.offset(row));
      if (count < 0 || count > ids_.shape[-1]) {
        return host::message("has room for ", ids_.shape[-1], " ids, but its count is ", count);
      }
    } else {
      while (count > 0 && id_at(count - 1) == -1) --count;
    }
    host::TokenTexts::Text text{coefficients};
    for (std::int64_t i = 0; i < count; ++i) {
      const std::int64_t id = id_at(i);
      if (id < 0 || id >= vocab_size) {
        return host::message("has the id ", id, ", but the vocabulary's are from 0 to ",
                             vocab_size - 1);
      }
      texts.append(id, text);
    }
    if (text.is_malformed || !text.reader.is_between_characters()) {
      return "has tokens that do not join into whole coefficients";
    }
    if (text.length == std::ssize(coefficients)) return {};
    return host::message("spells ", text.length, " coefficients, but a chunk has ",
                         coefficients.size());
  }

 private:
  const ConstView& ids_;
  const std::optional<ConstView>& counts_;
  kernels::Layout starts_;
  kernels::Layout places_of_counts_;
};

std::vector<std::string> bytes_of_tokens(const std::vector<std::string>& spellings) {
  std::vector<std::string> bytes;
  bytes.reserve(spellings.size());
  for (const std::string& one : spellings)
    bytes.push_back(host::bytes_spelled_by(one).value_or(""));
  return bytes;
}

}  // namespace

struct FastTokenizer::Model {
  explicit Model(host::FastFiles given)
      : files(std::move(given)),
        bpe(bytes_of_tokens(files.spellings), files.merges),
        texts(files.spellings, static_cast<std::int32_t>(files.min_token)) {}

  host::FastFiles files;
  host::Bpe bpe;
  host::TokenTexts texts;
};

FastTokenizer FastTokenizer::from_value(const Value& files) {
  try {
    return FastTokenizer(std::make_shared<const Model>(host::FastFiles::from_value(files)));
  } catch (const ArgumentError& error) {
    host::fail<DataError>("this FAST tokenizer cannot be used: ", error.what());
  }
}

bool FastTokenizer::operator==(const FastTokenizer& other) const {
  return model_ == other.model_ || model_->files == other.model_->files;
}

Value FastTokenizer::to_value() const { return model_->files.to_value(); }
double FastTokenizer::scale() const { return model_->files.scale; }
std::int64_t FastTokenizer::min_token() const { return model_->files.min_token; }
std::int64_t FastTokenizer::vocab_size() const { return std::ssize(model_->files.spellings); }
std::optional<std::int64_t> FastTokenizer::horizon() const { return model_->files.horizon; }
std::optional<std::int64_t> FastTokenizer::width() const { return model_->files.width; }

void FastTokenizer::coefficients(const ConstView& x, double scale, const View& out,
                                 const Context& context) {
  host::check_scale(scale);
  const ChunkBatch chunks(x, context);
  host::check_dense("out", out, DType::kInt32, x.shape, context);
  host::check_apart("out", out, "x", x);
  chunks.in_parallel(kDecodingCost, context, [&](std::int64_t begin, std::int64_t end, Dct& dct) {
    for (std::int64_t chunk = begin; chunk < end; ++chunk) {
      auto* own = static_cast<std::int32_t*>(out.mutable_data()) + chunk * chunks.values;
      dct.forward(chunks.rows, chunks.starts.offset(chunk), scale, own);
      const auto is_clamped = [](std::int32_t value) { return std::abs(value) == Dct::kLargest; };
      if (std::any_of(own, own + chunks.rows.width, is_clamped)) chunks.refuse_if_not_finite(chunk);
    }
  });
}

Tokens FastTokenizer::encode(const ConstView& x, const std::vector<std::string>& accept,
                             const Context& context) const {
  const ChunkBatch chunks(x, context);
  const Array counts(DType::kInt32, chunks.leading);
  std::vector<std::vector<std::int32_t>> rows(chunks.count);
  chunks.in_parallel(kEncodingCost, context, [&](std::int64_t begin, std::int64_t end, Dct& dct) {
    ChunkEncoder encoder(model_->bpe, min_token(), chunks, accept);
    std::vector<std::int32_t> coefficients(chunks.values);
    for (std::int64_t chunk = begin; chunk < end; ++chunk) {
      dct.forward(chunks.rows, chunks.starts.offset(chunk), scale(), coefficients.data());
      rows[chunk] = encoder.encode(chunk, coefficients);
    }
  });

  std::int64_t longest = 0;
  for (const auto& row : rows) longest = std::max(longest, std::ssize(row));
  Dims shape = chunks.leading;
  shape.push_back(longest);
  const Array ids(DType::kInt32, shape);
  for (std::int64_t chunk = 0; chunk < chunks.count; ++chunk) {
    std::int32_t* out = ids.data<std::int32_t>() + chunk * longest;
    std::fill(std::ranges::copy(rows[chunk], out).out, out + longest, -1);
    counts.data<std::int32_t>()[chunk] = static_cast<std::int32_t>(rows[chunk].size());
  }
  return {ids, counts};
}

void FastTokenizer::decode(const ConstView& ids, const std::optional<ConstView>& counts,
                           const View& x, const std::optional<View>& valid,
                           const Context& context) const {
  const ChunkBatch chunks(x, context);
  host::check_dense("out", x, compute_dtype(x.dtype, x.dtype), x.shape, context);
  if (valid) host::check_dense("valid", *valid, DType::kBool, chunks.leading, context);
  const Sequences sequences(ids, counts, chunks, context);
  chunks.in_parallel(kDecodingCost, context, [&](std::int64_t begin, std::int64_t end, Dct& dct) {
    std::vector<std::int32_t> coefficients(chunks.values);
    for (std::int64_t chunk = begin; chunk < end; ++chunk) {
      const std::string fault = sequences.read(chunk, model_->texts, vocab_size(), coefficients);
      if (valid) {
        static_cast<bool*>(valid->mutable_data())[chunk] = fault.empty();
      } else if (!fault.empty()) {
        host::fail<DataError>(host::place_in("ids", ids.shape, chunks.leading.rank(), chunk), " ",
                              fault, ", so it is no chunk of ",
                              Dims{chunks.horizon, chunks.rows.width});
      }
      const auto write = [&]<class T>(T /*type*/) {
        T* out = static_cast<T*>(x.mutable_data()) + chunk * chunks.values;
        if (fault.empty()) return dct.inverse(coefficients.data(), scale(), out);
        std::fill_n(out, chunks.values, static_cast<T>(NAN));
      };
      x.dtype == DType::kFloat64 ? write(double{}) : write(float{});
    }
  });
}

}  // namespace stepform

#pragma once

// The tokens in a batch. They are cut a second time, in float32 and without padding or slots, so
// that they are the ids that a robot's codec gives, whatever the batch's dtype is.

#include <array>
#include <cmath>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "stepform/chunker.hpp"
#include "stepform/recipe.hpp"

namespace stepform::host {

struct TokenOptions {
  std::array<std::optional<Tokenizer>, 2> tokenizers;  ///< By role.
  std::vector<std::string> accept;

  const std::optional<Tokenizer>& of(Role role) const { return tokenizers[static_cast<int>(role)]; }
};

/// What tokens make of some chunks.
struct TokenSurvey {
  std::int64_t total = 0;                 ///< The ids of all their actions.
  std::array<std::int64_t, 2> longest{};  ///< The most ids of one, by role.
  /// For each stored column of the actions, how far tokens move a command: the sum over the chunks
  /// of the mean square, and the largest. A rotation's columns all have the angle of the turn.
  std::vector<double> squares;
  std::vector<double> largest;
};

/// A NaN stays, so that a chunk that does not decode is seen.
inline void keep_larger(double error, double& largest) {
  if (error > largest || std::isnan(error)) largest = error;
}

class STEPFORM_API TokenChunker {
 public:
  /// `batches` are the options of the chunker whose batches get the tokens. Episodes without a
  /// state get none of it.
  TokenChunker(const EpisodesView& episodes, const ChunkerOptions& batches, TokenOptions options,
               const Context& context);

  const TokenOptions& options() const { return options_; }
  const Chunker& values() const { return values_; }

  /// Of episodes on the host.
  TokenSurvey survey(const ConstView& frames, bool with_errors) const;

 private:
  void add_errors(const ConstView& frames, const std::array<ConstView, 2>& chunks,
                  TokenSurvey& survey) const;

  EpisodesView episodes_;
  TokenOptions options_;
  Chunker values_;
};

/// A chunker, or null for one without tokens, and how many of a batch's chunks it cuts.
struct TokenSource {
  const TokenChunker* chunker = nullptr;
  std::int64_t count = 0;
};

/// Whether these sources' tokens are made on the host, so that a batch on a GPU waits for it: those
/// of FAST, and bins of unequal widths. Throws `ArgumentError` if their tokenizers differ.
STEPFORM_API bool are_tokens_made_on_host(std::span<const TokenSource> sources);

/// Gives a dense int32 array on the context's device, for a key of the batch.
using TokenOutput = std::function<View(const char* key, const Dims& shape)>;

/// `frames` and `rows` are as `mix_chunks` has taken them. One source needs no `rows`. Bins that a
/// narrower source lacks are `kNoBin`.
STEPFORM_API void cut_tokens(std::span<const TokenSource> sources, const ConstView& frames,
                             const std::optional<ConstView>& rows, const TokenOutput& output,
                             const Context& context);

}  // namespace stepform::host

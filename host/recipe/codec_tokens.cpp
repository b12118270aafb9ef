// A codec's calls on tokens. They wrap its others, and deal in the model's dimensions alone.

#include <algorithm>

#include "host/checks.hpp"
#include "host/message.hpp"
#include "host/tokens/either.hpp"
#include "kernels/layout.hpp"
#include "kernels/scalar.hpp"
#include "stepform/codec.hpp"

namespace stepform {
namespace {

const Tokenizer& tokenizer_of(const Recipe& recipe, Role role, const Context& context) {
  const bool is_state = role == Role::kState;
  const auto& tokenizer = (is_state ? recipe.options.state : recipe.options.actions).tokens;
  if (!tokenizer) host::fail("this recipe has no ", is_state ? "state_tokens" : "tokens");
  if (context.device.is_cuda()) host::fail("tokens need a codec on the host, not ", context.device);
  return *tokenizer;
}

/// Training normalizes in float32. In float64 a value near an edge would get another id.
Array in_float32(const char* name, const ConstView& values) {
  const std::int64_t size = host::check_input(name, values, {});
  Array result(DType::kFloat32, values.shape);
  if (size == 0) return result;
  const kernels::Layout places(values, 0, values.rank());
  for (std::int64_t i = 0; i < size; ++i) {
    result.data<float>()[i] = kernels::load_as<float>(values.data, values.dtype, places.offset(i));
  }
  return result;
}

/// Calls `move(dimension's place, its place among padded rows)` for each of `size` dimensions.
template <class Move>
void for_each_slot(std::int64_t size, std::int64_t width, std::int64_t padded_width,
                   const std::vector<std::int64_t>& slots, const Move& move) {
  for (std::int64_t i = 0; i < size; ++i) {
    move(i, i / width * padded_width + (slots.empty() ? i % width : slots[i % width]));
  }
}

Tokens tokens_of_rows(const Recipe& recipe, Role role, const Tokenizer& tokenizer, const Array& y) {
  const RecipeOptions& options = recipe.options;
  Dims shape = y.shape();
  shape[-1] = recipe.fitted(role).width;
  const Array x(DType::kFloat32, shape);
  for_each_slot(x.view().size(), shape[-1], y.shape()[-1], options.track(role).slots,
                [&](auto own, auto padded) { x.data<float>()[own] = y.data<float>()[padded]; });
  const bool are_chunks = role == Role::kActions || !options.window.state_steps.empty();
  const std::int64_t steps =
      role == Role::kActions ? options.window.horizon : std::ssize(options.window.state_steps);
  if (are_chunks && std::holds_alternative<FastTokenizer>(tokenizer) &&
      (shape.rank() < 2 || shape[-2] != steps)) {
    host::fail<DataError>("FAST's tokens are of ", steps,
                          " steps together, so give them whole, not in shape ", shape);
  }
  return host::tokens_of(tokenizer, x.view(), are_chunks, options.accept);
}

/// The axes of `ids` that count chunks. Bins are as the chunk, or in one row as a model emits them.
Dims chunk_axes(const Tokenizer& tokenizer, const Dims& ids, const Dims& chunk) {
  if (ids.rank() == 0) host::fail("ids must be [..., length], not a single number");
  const bool are_bins = std::holds_alternative<BinTokenizer>(tokenizer);
  const bool has_steps = are_bins && ids.rank() > 1 && ids[-2] == chunk[0] && ids[-1] == chunk[1];
  if (are_bins && !has_steps && ids[-1] != chunk[0] * chunk[1]) {
    host::fail<DataError>("ids has shape ", ids, ", but a chunk has ", chunk, " bins, or ",
                          chunk[0] * chunk[1], " in a row");
  }
  return {ids.begin(), ids.end() - (has_steps ? 2 : 1)};
}

}  // namespace

Tokens Codec::encode_state_tokens(const ConstView& state) const {
  const Tokenizer& tokenizer = tokenizer_of(recipe_, Role::kState, context_);
  const Array y(DType::kFloat32, encoded_shape(Role::kState, state.shape));
  encode_state(in_float32("state", state).view(), y.view());
  return tokens_of_rows(recipe_, Role::kState, tokenizer, y);
}

Tokens Codec::encode_tokens(const ConstView& chunks, const std::optional<ConstView>& state) const {
  const Tokenizer& tokenizer = tokenizer_of(recipe_, Role::kActions, context_);
  const Array y(DType::kFloat32, encoded_shape(Role::kActions, chunks.shape));
  const Array x = in_float32("chunks", chunks);
  state ? encode_actions(x.view(), in_float32("state", *state).view(), y.view())
        : encode_actions(x.view(), y.view());
  return tokens_of_rows(recipe_, Role::kActions, tokenizer, y);
}

Array Codec::chunks_of_tokens(const ConstView& ids) const {
  const Tokenizer& tokenizer = tokenizer_of(recipe_, Role::kActions, context_);
  const TrackOptions own = recipe_.options.track(Role::kActions);
  const Dims chunk{recipe_.options.window.horizon, recipe_.actions.width};
  Dims shape = chunk_axes(tokenizer, ids.shape, chunk);
  for (const std::int64_t extent : chunk) shape.push_back(extent);
  const Array x(DType::kFloat32, shape);
  if (const auto* bins = std::get_if<BinTokenizer>(&tokenizer)) {
    bins->decode(ids, {x.data<float>(), ids.shape});
  } else {
    std::get<FastTokenizer>(tokenizer).decode(ids, std::nullopt, x.view());
  }
  shape[-1] = padded_width(chunk[1], own.slots, own.pad_to.value_or(0));
  Array y(DType::kFloat32, shape);
  std::fill_n(y.data<float>(), y.view().size(), 0.0F);
  for_each_slot(x.view().size(), chunk[1], shape[-1], own.slots,
                [&](auto from, auto padded) { y.data<float>()[padded] = x.data<float>()[from]; });
  return y;
}

Array Codec::decode_tokens(const ConstView& ids, const std::optional<ConstView>& state) const {
  const Array y = chunks_of_tokens(ids);
  Array commands(DType::kFloat32, decoded_shape(Role::kActions, y.shape()));
  state ? decode_actions(y.view(), *state, commands.view())
        : decode_actions(y.view(), commands.view());
  return commands;
}

}  // namespace stepform

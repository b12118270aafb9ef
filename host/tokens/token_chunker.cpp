#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

#include "host/checks.hpp"
#include "host/message.hpp"
#include "host/tokens/either.hpp"
#include "host/tokens/token_chunker.hpp"
#include "kernels/matrix.hpp"
#include "runtime/gpu.hpp"
#include "runtime/gpu_memory.hpp"
#include "stepform/mix_chunks.hpp"

namespace stepform::host {
namespace {

using std::int64_t;

constexpr std::array kTokenRoles{Role::kActions, Role::kState};
constexpr int64_t kSurveyedValues = 1 << 18;

TokenOptions for_episodes(TokenOptions options, const EpisodesView& episodes) {
  if (!episodes.state) options.tokenizers[static_cast<int>(Role::kState)].reset();
  return options;
}

ChunkerOptions unpadded(ChunkerOptions options, const TokenOptions& tokens) {
  options.dtype = DType::kFloat32;
  options.state_pad_to = 1;
  options.state_slots.clear();
  if (tokens.of(Role::kActions)) {
    options.pad_to.reset();
    options.slots.clear();
  } else {  // A chunker always cuts actions. These keep the width that a mixture agrees in.
    options.window.horizon = 1;
    options.actions.reset();
  }
  return options;
}

/// Rows `first` to `first + count` of a dense view.
ConstView some_rows(ConstView view, int64_t first, int64_t count) {
  const int64_t row_bytes = dense_strides(view.shape)[0] * size_of(view.dtype);
  view.data = static_cast<const char*>(view.data) + first * row_bytes;
  view.shape[0] = count;
  return view;
}

/// Room for the values that `count` chunks' tokens are made of.
class TokenValues {
 public:
  TokenValues(const TokenChunker& chunker, int64_t count, const Context& context) {
    const auto add = [&](DType dtype, const Dims& shape) {
      const int64_t bytes = ConstView(nullptr, dtype, shape).size() * size_of(dtype);
      memory_.push_back(context.device.is_cuda() && bytes > 0
                            ? runtime::allocate_scratch(bytes, context)
                            : Array(dtype, shape).memory());
      return View(memory_.back().get(), dtype, shape, context.device);
    };
    const ChunkShapes shapes = chunker.values().shapes(count);
    chunks_.actions = add(DType::kFloat32, shapes.actions);
    chunks_.is_pad = add(DType::kBool, shapes.is_pad);
    if (shapes.state && chunker.options().of(Role::kState)) {
      chunks_.state = add(DType::kFloat32, *shapes.state);
    }
  }

  const Chunks& chunks() const { return chunks_; }
  View of(Role role) const {
    return role == Role::kState && chunks_.state ? *chunks_.state : chunks_.actions;
  }

 private:
  std::vector<runtime::Handle> memory_;
  Chunks chunks_;
};

/// A view that the host can read, and the copy that it may be of.
struct OnHost {
  OnHost(const ConstView& given, const Context& context) : view(given) {
    if (!given.device.is_cuda()) return;
    copy = copy_to(given, Device::cpu(), context.stream);
    view = copy.view();
  }

  ConstView view;
  Array copy;
};

/// A refusal names the frame, and not its row in the batch.
Tokens tokens_at(const Tokenizer& tokenizer, Role role, const ConstView& values,
                 const ConstView& frames, const TokenOptions& options, const Context& context) {
  const OnHost x(values, context);
  const bool are_chunks = values.rank() == 3;
  try {
    return tokens_of(tokenizer, x.view, are_chunks, options.accept);
  } catch (const DataError&) {
    const OnHost numbers(frames, context);
    const Dims one(values.shape.begin() + 1, values.shape.end());
    for (int64_t row = 0; row < values.shape[0]; ++row) {
      try {
        tokens_of(tokenizer, {some_rows(x.view, row, 1).data, values.dtype, one}, are_chunks,
                  options.accept);
      } catch (const DataError& error) {
        fail<DataError>("the normalized ", role == Role::kState ? "state" : "actions", " of frame ",
                        static_cast<const int64_t*>(numbers.view.data)[row], ": ", error.what());
      }
    }
    throw;
  }
}

/// The sources' arrays as one, with each row in its place, and `filler` after a short last axis.
Array in_batch_order(const std::vector<Array>& parts, int64_t batch, const int64_t* rows,
                     std::int32_t filler) {
  Dims shape = parts[0].shape();
  for (const Array& part : parts) shape[-1] = std::max(shape[-1], part.shape()[-1]);
  shape[0] = batch;
  Array whole(DType::kInt32, shape);
  std::fill_n(whole.data<std::int32_t>(), whole.view().size(), filler);
  const int64_t lines = shape.rank() == 3 ? shape[1] : 1;
  const int64_t pitch = shape.rank() == 1 ? 1 : shape[-1];
  for (const Array& part : parts) {
    const int64_t width = shape.rank() == 1 ? 1 : part.shape()[-1];
    for (int64_t line = 0; line < part.shape()[0] * lines; ++line) {
      std::copy_n(part.data<std::int32_t>() + line * width, width,
                  whole.data<std::int32_t>() + (rows[line / lines] * lines + line % lines) * pitch);
    }
    rows += part.shape()[0];
  }
  return whole;
}

const char* key_of_ids(Role role) {
  return role == Role::kState ? "state_tokens" : "action_tokens";
}

void cut_on_host(std::span<const TokenSource> sources, const ConstView& frames,
                 const std::optional<ConstView>& rows, const TokenOutput& output,
                 const Context& context) {
  std::array<std::vector<Array>, 2> ids;
  std::array<std::vector<Array>, 2> counts;
  int64_t batch = 0;
  for (const auto& [chunker, count] : sources) {
    const TokenValues values(*chunker, count, context);
    const ConstView own = some_rows(frames, std::exchange(batch, batch + count), count);
    chunker->values()(own, values.chunks(), context);
    for (const Role role : kTokenRoles) {
      const auto& tokenizer = chunker->options().of(role);
      if (!tokenizer) continue;
      const Tokens tokens =
          tokens_at(*tokenizer, role, values.of(role), own, chunker->options(), context);
      ids[static_cast<int>(role)].push_back(tokens.ids);
      if (tokens.counts.shape().rank() > 0) counts[static_cast<int>(role)].push_back(tokens.counts);
    }
  }

  const OnHost places(rows.value_or(ConstView()), context);
  const auto deliver = [&](const char* key, const std::vector<Array>& parts, std::int32_t filler) {
    if (parts.empty()) return;
    const auto* order = static_cast<const int64_t*>(places.view.data);
    const Array whole = rows ? in_batch_order(parts, batch, order, filler) : parts[0];
    const View out = output(key, whole.shape());
    const int64_t size = whole.view().size();
    check_dense(key, out, DType::kInt32, whole.shape(), context);
    if (!context.device.is_cuda() || size == 0) {
      std::copy_n(whole.data<std::int32_t>(), size, static_cast<std::int32_t*>(out.mutable_data()));
      return;
    }
    runtime::copy(out.mutable_data(), whole.view().data, size * sizeof(std::int32_t), context);
    runtime::synchronize(context);
  };
  for (const Role role : kTokenRoles) {
    const std::vector<Array>& lengths = counts[static_cast<int>(role)];
    deliver(key_of_ids(role), ids[static_cast<int>(role)],
            lengths.empty() ? BinTokenizer::kNoBin : -1);
    deliver(role == Role::kState ? "state_token_counts" : "action_token_counts", lengths, 0);
  }
}

/// The angle between a pose's rotations in two arrays of rows, in radians or the pose's degrees.
std::vector<double> turns_between(const Pose& pose, const std::array<Array, 2>& commands) {
  const int64_t count = commands[0].shape()[0] * commands[0].shape()[1];
  std::array<std::vector<float>, 2> quaternions;
  for (const int side : {0, 1}) {
    ConstView rotations(commands[side].data<float>() + pose.at + 3,
                        {count, rotation_width(pose.rotation)});
    rotations.strides[0] = commands[side].shape()[2];
    quaternions[side].resize(4 * count);
    convert_rotation(rotations, pose.rotation, Rotation::kQuatXyzw, pose.degrees,
                     {quaternions[side].data(), {count, 4}});
  }
  std::vector<double> turns(count);
  for (int64_t row = 0; row < count; ++row) {
    double apart = 0;
    double opposed = 0;
    for (int64_t i = 4 * row; i < 4 * row + 4; ++i) {
      apart += std::pow(quaternions[0][i] - quaternions[1][i], 2);
      opposed += std::pow(quaternions[0][i] + quaternions[1][i], 2);
    }
    turns[row] = 4 * std::asin(std::sqrt(std::min(apart, opposed)) / 2) *
                 (pose.degrees ? 180 / std::numbers::pi : 1);
  }
  return turns;
}

}  // namespace

TokenChunker::TokenChunker(const EpisodesView& episodes, const ChunkerOptions& batches,
                           TokenOptions options, const Context& context)
    : episodes_(episodes),
      options_(for_episodes(std::move(options), episodes)),
      values_(episodes, unpadded(batches, options_), context) {}

TokenSurvey TokenChunker::survey(const ConstView& frames, bool with_errors) const {
  check_dense("frames", frames, DType::kInt64, {frames.size()}, {});
  TokenSurvey survey;
  survey.squares.resize(episodes_.actions.shape[1]);
  survey.largest = survey.squares;
  const int64_t chunk_size = values_.options().window.horizon * values_.action_width();
  const int64_t step = std::max<int64_t>(kSurveyedValues / chunk_size, 1);
  for (int64_t first = 0; first < frames.size(); first += step) {
    const ConstView own = some_rows(frames, first, std::min(step, frames.size() - first));
    const TokenValues values(*this, own.size(), {});
    values_(own, values.chunks());
    for (const Role role : kTokenRoles) {
      const auto& tokenizer = options_.of(role);
      if (!tokenizer) continue;
      const Tokens tokens = tokens_at(*tokenizer, role, values.of(role), own, options_, {});
      for (int64_t row = 0; row < own.size(); ++row) {
        const int64_t count = tokens.counts.shape().rank() > 0
                                  ? tokens.counts.data<std::int32_t>()[row]
                                  : tokens.ids.view().size() / own.size();
        int64_t& longest = survey.longest[static_cast<int>(role)];
        longest = std::max(longest, count);
        if (role == Role::kActions) survey.total += count;
      }
      if (!with_errors || role == Role::kState) continue;
      const Array rounded(DType::kFloat32, values.of(role).shape);
      if (const auto* fast = std::get_if<FastTokenizer>(&*tokenizer)) {
        fast->decode(tokens.ids.view(), tokens.counts.view(), rounded.view(),
                     Array(DType::kBool, own.shape).view());
      } else {
        std::get<BinTokenizer>(*tokenizer).decode(tokens.ids.view(), rounded.view());
      }
      add_errors(own, {values.of(role), rounded.view()}, survey);
    }
  }
  return survey;
}

void TokenChunker::add_errors(const ConstView& frames, const std::array<ConstView, 2>& chunks,
                              TokenSurvey& survey) const {
  const ChunkerOptions& options = values_.options();
  if (!options.actions) fail("errors in the robot's units need the actions' statistics");
  std::vector<float> states;
  std::optional<ConstView> state;
  if (episodes_.state && options.delta.reads_state()) {
    const auto stored = kernels::Matrix::of(*episodes_.state);
    for (int64_t i = 0; i < frames.size() * stored.width; ++i) {
      const int64_t frame = static_cast<const int64_t*>(frames.data)[i / stored.width];
      states.push_back(stored.at<float>(frame, i % stored.width));
    }
    state = ConstView(states.data(), {frames.size(), stored.width});
  }
  const int64_t horizon = options.window.horizon;
  const int64_t width = episodes_.actions.shape[1];
  std::array<Array, 2> commands;
  for (const int side : {0, 1}) {
    commands[side] = Array(DType::kFloat32, {frames.size(), horizon, width});
    options.actions->decode(chunks[side], state, options.delta, commands[side].view());
  }

  const int64_t rows = frames.size() * horizon;
  std::vector<double> errors(rows * width);
  for (int64_t i = 0; i < rows * width; ++i) {
    errors[i] = double{commands[0].data<float>()[i]} - commands[1].data<float>()[i];
  }
  for (const Angle& angle : options.delta.angles) {
    for (int64_t i = angle.at; i < rows * width; i += width) {
      errors[i] = std::remainder(errors[i], angle.period);
    }
  }
  for (const Pose& pose : options.delta.poses) {
    const std::vector<double> turns = turns_between(pose, commands);
    for (int64_t row = 0; row < rows; ++row) {
      std::fill_n(&errors[row * width + pose.at + 3], rotation_width(pose.rotation), turns[row]);
    }
  }
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < width; ++column) {
      const double error = std::fabs(errors[row * width + column]);
      survey.squares[column] += error * error / static_cast<double>(horizon);
      keep_larger(error, survey.largest[column]);
    }
  }
}

bool are_tokens_made_on_host(std::span<const TokenSource> sources) {
  const auto tokenizer_in = [&](std::size_t source, Role role) {
    const TokenChunker* chunker = sources[source].chunker;
    return chunker == nullptr ? std::nullopt : chunker->options().of(role);
  };
  bool on_host = false;
  for (const Role role : kTokenRoles) {
    const auto width = role == Role::kState ? &Chunker::state_width : &Chunker::action_width;
    for (std::size_t source = 0; source < sources.size(); ++source) {
      const std::optional<Tokenizer> own = tokenizer_in(source, role);
      if (own != tokenizer_in(0, role)) {
        fail("source ", source, " has other ", role == Role::kState ? "state_tokens" : "tokens",
             " than source 0, so an id would have two meanings: give them the same");
      }
      on_host |= own && (std::holds_alternative<FastTokenizer>(*own) ||
                         (sources[source].chunker->values().*width)() !=
                             (sources[0].chunker->values().*width)());
    }
  }
  return on_host;
}

void cut_tokens(std::span<const TokenSource> sources, const ConstView& frames,
                const std::optional<ConstView>& rows, const TokenOutput& output,
                const Context& context) {
  if (are_tokens_made_on_host(sources)) return cut_on_host(sources, frames, rows, output, context);
  const TokenChunker* first = sources[0].chunker;
  if (first == nullptr) return;
  const TokenValues values(*first, frames.size(), context);
  if (rows) {
    std::vector<MixedSource> mixed;
    for (const auto& [chunker, count] : sources) mixed.push_back({&chunker->values(), count});
    mix_chunks(mixed, frames, *rows, values.chunks(), context);
  } else {
    first->values()(frames, values.chunks(), context);
  }
  for (const Role role : kTokenRoles) {
    const auto& tokenizer = first->options().of(role);
    if (!tokenizer) continue;
    const View x = values.of(role);
    std::get<BinTokenizer>(*tokenizer).encode(x, output(key_of_ids(role), x.shape), context);
  }
}

}  // namespace stepform::host

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <memory>

#include "bindings/python/native/bound_chunker.hpp"
#include "bindings/python/native/bound_episodes.hpp"
#include "bindings/python/native/module.hpp"
#include "bindings/python/native/numpy_arrays.hpp"
#include "bindings/python/native/operand.hpp"
#include "bindings/python/native/torch_tensors.hpp"
#include "host/tokens/token_chunker.hpp"
#include "stepform/error.hpp"
#include "stepform/mix_chunks.hpp"
#include "stepform/recipe.hpp"

namespace stepform::python {
namespace {

using namespace nb::literals;

struct Batch {
  nb::dict arrays;
  Operand actions;
  Chunks views;
};

/// Other threads run meanwhile on a GPU, where uploading the tables waits.
template <class Made, class... Options>
Made make_chunker(const BoundEpisodes& episodes, const Options&... options) {
  const Context context = episodes.context();
  std::optional<nb::gil_scoped_release> released;
  if (context.device.is_cuda()) released.emplace();
  return {episodes.view(), options..., context};
}

/// Bins are written over those in `out`. FAST's ids may be of another length, and then replace them
/// there too, so that `out` is never left with those of an earlier batch.
void add_tokens(std::span<const host::TokenSource> sources, const ConstView& frames,
                const std::optional<ConstView>& rows, nb::handle out, Batch& batch) {
  const auto array_for = [&](const char* key, const Dims& shape) {
    const nb::gil_scoped_acquire held;
    const bool is_there = batch.arrays.contains(key);
    if (is_there) {
      const Operand earlier = output(batch.arrays[key], key);
      if (earlier.view.shape == shape) return earlier.view;
    }
    const Operand made = empty_like(batch.actions, DType::kInt32, shape);
    batch.arrays[key] = made.object;
    if (is_there) out[key] = made.object;
    return made.view;
  };
  const Context context = context_of(batch.actions);
  run_released(batch.actions, [&] { host::cut_tokens(sources, frames, rows, array_for, context); });
}

/// A chunker, with the arrays that it reads.
struct Cutter {
  BoundEpisodes episodes;
  Chunker chunker;
  std::optional<host::TokenChunker> tokens;

  Cutter(BoundEpisodes bound, const ChunkerOptions& options, const host::TokenOptions& of_tokens)
      : episodes(std::move(bound)), chunker(make_chunker<Chunker>(episodes, options)) {
    if (of_tokens.of(Role::kActions) || (of_tokens.of(Role::kState) && chunker.state_width() > 0)) {
      tokens = make_chunker<host::TokenChunker>(episodes, options, of_tokens);
    }
  }

  host::TokenSource token_source(std::int64_t count) const {
    return {tokens ? &*tokens : nullptr, count};
  }

  /// A batch is of the episodes' kind, and for NumPy episodes of the frames'.
  bool follows_frames() const { return episodes.actions().kind == Kind::kNumpy; }

  Batch allocate(const Operand& frames, std::int64_t size) const {
    const ChunkShapes shapes = chunker.shapes(size);
    const DType dtype = chunker.options().dtype;
    const Operand& like = follows_frames() ? frames : episodes.actions();
    nb::dict arrays;
    const auto add = [&](const char* key, DType type, const Dims& shape) {
      Operand part = empty_like(like, type, shape);
      arrays[key] = part.object;
      return part;
    };
    Operand actions = add("actions", dtype, shapes.actions);
    Chunks views{actions.view, std::nullopt, {}};
    if (shapes.state) views.state = add("state", dtype, *shapes.state).view;
    views.is_pad = add("actions_is_pad", DType::kBool, shapes.is_pad).view;
    if (shapes.state_is_pad) {
      views.state_is_pad = add("state_is_pad", DType::kBool, *shapes.state_is_pad).view;
    }
    return {std::move(arrays), std::move(actions), views};
  }

  /// An earlier batch, to write over.
  Batch reuse(nb::handle out) const {
    nb::dict arrays;
    arrays.update(out);
    const nb::handle mapping = arrays;
    Operand actions = output(mapping["actions"], "out['actions']");
    Chunks views{actions.view, std::nullopt,
                 output(mapping["actions_is_pad"], "out['actions_is_pad']").view};
    if (chunker.state_width() > 0) views.state = output(mapping["state"], "out['state']").view;
    if (!chunker.options().window.state_steps.empty()) {
      views.state_is_pad = output(mapping["state_is_pad"], "out['state_is_pad']").view;
    }
    return {std::move(arrays), std::move(actions), views};
  }

  nb::dict fill(const Operand& frames, Batch batch, nb::handle out = {}) const {
    const Context context = context_of(batch.actions);
    episodes.use_on(context);
    run_released(batch.actions, [&] { chunker(frames.view, batch.views, context); });
    if (tokens) add_tokens({{token_source(frames.view.size())}}, frames.view, {}, out, batch);
    return std::move(batch.arrays);
  }

  /// A new batch, for frames that are a dense int64 array on the episodes' device. For any others
  /// it gives None, and the caller converts them for `run`.
  nb::object cut(nb::handle frames_object, bool wants_tensors) const {
    if (!numpy::is_array(frames_object) && !torch::is_tensor(frames_object)) return nb::none();
    const Operand frames = input(frames_object, "frames");
    if (frames.view.dtype != DType::kInt64 || frames.view.rank() != 1 || !frames.view.is_dense() ||
        frames.view.device != episodes.actions().view.device ||
        (wants_tensors && (follows_frames() ? frames : episodes.actions()).kind != Kind::kTorch)) {
      return nb::none();
    }
    return fill(frames, allocate(frames, frames.view.size()));
  }

  nb::dict run(nb::handle frames_object, nb::handle out) const {
    const Operand frames = input(frames_object, "frames");
    return fill(frames, out.is_none() ? allocate(frames, frames.view.size()) : reuse(out), out);
  }

  nb::dict survey_tokens(nb::handle frames_object, bool with_errors) const {
    if (!tokens) throw ArgumentError("this chunker has no tokens");
    const Operand frames = input(frames_object, "frames");
    host::TokenSurvey survey;
    {
      const nb::gil_scoped_release released;
      survey = tokens->survey(frames.view, with_errors);
    }
    nb::dict found;
    found["chunks"] = frames.view.size();
    found["total"] = survey.total;
    found["action_tokens"] = survey.longest[0];
    found["state_tokens"] = survey.longest[1];
    found["squares"] = survey.squares;
    found["largest"] = survey.largest;
    return found;
  }
};

class BoundChunker {
 public:
  BoundChunker(nb::handle episodes, const RecipeOptions& recipe, std::optional<Normalizer> actions,
               std::optional<Normalizer> state, DType dtype) {
    ChunkerOptions options = recipe.chunker_options();
    options.actions = std::move(actions);
    options.state = std::move(state);
    options.dtype = dtype;
    cutter_ = std::make_shared<const Cutter>(
        BoundEpisodes(episodes), options,
        host::TokenOptions{{recipe.actions.tokens, recipe.state.tokens}, recipe.accept});
  }

  /// A tensor's memory moves when it is shared, as sending it to a DataLoader's worker does.
  std::shared_ptr<const Cutter> current() {
    if (cutter_->episodes.has_moved()) {
      const auto old = cutter_;  // Another thread may replace it meanwhile.
      cutter_ = std::make_shared<const Cutter>(
          old->episodes.anew(), old->chunker.options(),
          old->tokens ? old->tokens->options() : host::TokenOptions{});
    }
    return cutter_;
  }

 private:
  std::shared_ptr<const Cutter> cutter_;
};

/// Rows `first` to `first + count` of a list of frames or rows.
ConstView part_of(const Operand& numbers, std::int64_t first, std::int64_t count) {
  const View& view = numbers.view;
  if (view.dtype != DType::kInt64 || view.rank() != 1 || !view.is_dense() || first < 0 ||
      count < 0 || count > view.shape[0] - first) {
    throw ArgumentError("the frames and their rows must be dense int64 lists that are long enough");
  }
  return {static_cast<const std::int64_t*>(view.data) + first, {count}, view.device};
}

/// `mix_chunks`, of `frames` and `rows` from `first` on. The batch is of the kind that the first
/// chunker would give.
nb::dict mix(const std::vector<BoundChunker*>& chunkers, const std::vector<std::int64_t>& counts,
             nb::handle frames_object, nb::handle rows_object, std::int64_t first, nb::handle out) {
  if (chunkers.empty() || counts.size() != chunkers.size()) {
    throw ArgumentError("each chunker needs one count");
  }
  std::vector<std::shared_ptr<const Cutter>> cutters;
  std::vector<MixedSource> sources;
  std::vector<host::TokenSource> of_tokens;
  std::int64_t size = 0;
  for (const std::int64_t count : counts) {
    cutters.push_back(chunkers[cutters.size()]->current());
    sources.push_back({&cutters.back()->chunker, count});
    of_tokens.push_back(cutters.back()->token_source(count));
    size += count;
  }
  const Operand all_frames = input(frames_object, "frames");
  const Operand all_rows = input(rows_object, "rows");
  const ConstView frames = part_of(all_frames, first, size);
  const ConstView rows = part_of(all_rows, first, size);
  Batch batch = out.is_none() ? cutters[0]->allocate(all_frames, size) : cutters[0]->reuse(out);
  const Context context = context_of(batch.actions);
  for (const auto& cutter : cutters) cutter->episodes.use_on(context);
  run_released(batch.actions, [&] { mix_chunks(sources, frames, rows, batch.views, context); });
  if (cutters[0]->tokens) add_tokens(of_tokens, frames, rows, out, batch);
  return std::move(batch.arrays);
}

bool tokens_are_on_host(const std::vector<BoundChunker*>& chunkers) {
  std::vector<std::shared_ptr<const Cutter>> cutters;
  std::vector<host::TokenSource> sources;
  sources.reserve(chunkers.size());
  for (BoundChunker* chunker : chunkers) {
    sources.push_back(cutters.emplace_back(chunker->current())->token_source(0));
  }
  return host::are_tokens_made_on_host(sources);
}

}  // namespace

std::shared_ptr<const Chunker> chunker_in(nb::handle bound) {
  const std::shared_ptr<const Cutter> cutter = nb::cast<BoundChunker&>(bound).current();
  return {cutter, &cutter->chunker};
}

void bind_chunker(nb::module_& module) {
  module.attr("MAX_WIDTH") = kMaxWidth;
  module.def("check_frames", [](nb::handle frames, std::int64_t count) {
    check_frames(input(frames, "frames").view, count);
  });
  module.def("mix_chunks", &mix, "chunkers"_a, "counts"_a, "frames"_a, "rows"_a, "first"_a,
             "out"_a.none());
  module.def("tokens_are_on_host", &tokens_are_on_host);
  nb::class_<BoundChunker>(module, "Chunker")
      .def(nb::init<nb::handle, const RecipeOptions&, std::optional<Normalizer>,
                    std::optional<Normalizer>, DType>(),
           "episodes"_a, "options"_a, "action_normalizer"_a.none(), "state_normalizer"_a.none(),
           "dtype"_a)
      .def("actions_mask",
           [](BoundChunker& bound) { return bound.current()->chunker.actions_mask(); })
      .def("state_mask", [](BoundChunker& bound) { return bound.current()->chunker.state_mask(); })
      .def(
          "cut",
          [](BoundChunker& bound, nb::handle frames, bool wants_tensors) {
            return bound.current()->cut(frames, wants_tensors);
          },
          "frames"_a.none(), "wants_tensors"_a)
      .def(
          "run",
          [](BoundChunker& bound, nb::handle frames, nb::handle out) {
            return bound.current()->run(frames, out);
          },
          "frames"_a, "out"_a.none())
      .def("survey_tokens",
           [](BoundChunker& bound, nb::handle frames, bool with_errors) {
             return bound.current()->survey_tokens(frames, with_errors);
           })
      .def("check", [](BoundChunker& bound) {
        const auto cutter = bound.current();
        const nb::gil_scoped_release released;
        cutter->chunker.check();
      });
}

}  // namespace stepform::python

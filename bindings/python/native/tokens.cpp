#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "bindings/python/native/foreign_arrays.hpp"
#include "bindings/python/native/module.hpp"
#include "bindings/python/native/values.hpp"
#include "host/message.hpp"
#include "host/tokens/bins.hpp"
#include "host/tokens/fast_files.hpp"
#include "host/tokens/text.hpp"
#include "host/tokens/token_chunker.hpp"
#include "stepform/codec.hpp"

namespace stepform::python {
namespace {

using namespace nb::literals;

template <bool kEncodes>
nb::object run_own_bins(nb::handle given, nb::handle /*out*/, int convention) {
  const Operand in = input(given, kEncodes ? "x" : "ids");
  Operand out = empty_like(in, kEncodes ? DType::kInt32 : DType::kFloat32, in.view.shape);
  const Context context = context_of(in);
  const BinTokenizer bins(static_cast<Bins>(convention));
  run_released(out, [&] {
    kEncodes ? bins.encode(in.view, out.view, context) : bins.decode(in.view, out.view, context);
  });
  return std::move(out.object);
}

template <bool kEncodes>
nb::object run_bins(nb::handle given, int convention) {
  return foreign::lending(run_own_bins<kEncodes>, given, nb::none(), convention);
}

/// The text of each chunk, which a vocabulary is fitted to, and the fields of its processor.
nb::tuple fast_texts(nb::handle given, std::int64_t vocab_size, double scale,
                     std::optional<std::int64_t> min_token) {
  constexpr std::int64_t kPublishedMinToken = -354;
  if (vocab_size < 256 || vocab_size > host::kMostTokens) {
    host::fail("vocab_size must be from 256, for the bytes, to ", host::kMostTokens, ", not ",
               vocab_size);
  }
  const Operand x = input(given, "x");
  const Operand out = empty_like(x, DType::kInt32, x.view.shape);
  run_released(out, [&] { FastTokenizer::coefficients(x.view, scale, out.view); });
  const std::span all(static_cast<std::int32_t*>(out.view.mutable_data()), out.view.size());
  if (all.empty()) host::fail("there are no chunks to fit");
  const auto [low, high] = std::ranges::minmax(all);
  const std::int64_t least =
      min_token.value_or(std::min(std::int64_t{2} * low, kPublishedMinToken));
  if (least > low || least <= high - host::kFirstSurrogate) {
    host::fail<DataError>("these chunks have coefficients from ", low, " to ", high,
                          ", which FAST cannot write with a min_token of ", least,
                          ": normalize them, and bound outliers with clip");
  }
  for (std::int32_t& point : all) point -= static_cast<std::int32_t>(least);
  const std::int64_t length = x.view.shape[-2] * x.view.shape[-1];
  nb::list texts;
  for (std::int64_t first = 0; first < std::ssize(all); first += length) {
    PyObject* text = PyUnicode_FromKindAndData(PyUnicode_4BYTE_KIND, &all[first], length);
    if (text == nullptr) throw nb::python_error();
    texts.append(nb::steal(text));
  }
  nb::dict config;
  config["scale"] = scale;
  config["min_token"] = least;
  config["time_horizon"] = x.view.shape[-2];
  config["action_dim"] = x.view.shape[-1];
  return nb::make_tuple(texts, config);
}

/// From the contents of its two files. A refusal names their `place`.
FastTokenizer fast_tokenizer(nb::handle tokenizer, nb::handle config, const std::string& place) {
  try {
    return FastTokenizer::from_value({Value::Fields{{"tokenizer", to_value(tokenizer)},
                                                    {"processor_config", to_value(config)}}});
  } catch (const ArgumentError& error) {
    host::fail<DataError>(place, ": ", error.what());
  } catch (const DataError& error) {
    host::fail<DataError>(place, ": ", error.what());
  }
}

/// The ids that a codec's call gives, or its array. `call` takes the state as an optional view.
template <class Call>
nb::object run_on_codec(nb::handle given, nb::handle state_object, const Call& call) {
  const Operand x = input(given, "the data");
  const auto state =
      state_object.is_none() ? std::nullopt : std::optional(input(state_object, "state"));
  Array result;
  {
    const nb::gil_scoped_release released;
    result = call(x.view, state ? std::optional<ConstView>(state->view) : std::nullopt);
  }
  return to_python(result);
}

/// The fields of a `TokenReport`, from what `survey_tokens` found in each shard of each source.
nb::dict pooled_survey(const std::vector<std::pair<std::size_t, nb::dict>>& shards,
                       const std::vector<double>& shares) {
  std::vector<double> chunks(shares.size());
  for (const auto& [source, found] : shards) chunks.at(source) += nb::cast<double>(found["chunks"]);
  double mean = 0;
  std::int64_t most = 0;
  std::vector<double> rms;
  std::vector<double> largest;
  for (const auto& [source, found] : shards) {
    const double weight = shares[source] / std::max(chunks[source], 1.0);
    if (weight == 0) continue;
    mean += weight * nb::cast<double>(found["total"]);
    most = std::max(most, nb::cast<std::int64_t>(found["action_tokens"]));
    const auto squares = nb::cast<std::vector<double>>(found["squares"]);
    const auto errors = nb::cast<std::vector<double>>(found["largest"]);
    rms.resize(squares.size());
    largest.resize(squares.size());
    for (std::size_t column = 0; column < squares.size(); ++column) {
      rms[column] += weight * squares[column];
      host::keep_larger(errors.at(column), largest[column]);
    }
  }
  for (double& square : rms) square = std::sqrt(square);
  nb::dict fields;
  fields["mean_tokens"] = mean;
  fields["most_tokens"] = most;
  fields["rms_error"] = rms;
  fields["largest_error"] = largest;
  return fields;
}

/// A batch's ids, with -1 after each row up to `row_bytes`. Bins have that size already.
nb::object lengthened(nb::handle given, std::int64_t row_bytes) {
  const Operand ids = input(given, "ids");
  if (ids.view.rank() != 2) return ids.object;
  if (ids.view.dtype != DType::kInt32 || !ids.view.is_dense() || ids.view.device.is_cuda()) {
    host::fail("ids must be dense int32, on the host");
  }
  const std::int64_t length = ids.view.shape[1];
  const std::int64_t wanted = row_bytes / size_of(DType::kInt32);
  if (length > wanted) {
    host::fail<DataError>("a chunk now has ", length, " tokens, but the longest had ", wanted,
                          " when they were measured: prepare must give the same values each time");
  }
  const Array longer(DType::kInt32, {ids.view.shape[0], wanted});
  for (std::int64_t row = 0; row < ids.view.shape[0]; ++row) {
    std::int32_t* out = longer.data<std::int32_t>() + row * wanted;
    const auto* own = static_cast<const std::int32_t*>(ids.view.data) + row * length;
    std::fill(std::copy_n(own, length, out), out + wanted, -1);
  }
  return to_python(longer);
}

void bind_codec_tokens(nb::module_& module) {
  using State = std::optional<ConstView>;
  const auto bind = [&](const char* name, auto call) {
    const auto run = [call](const Codec& codec, nb::handle x, nb::handle state) {
      return run_on_codec(x, state, [&](const ConstView& view, const State& own) {
        return call(codec, view, own);
      });
    };
    module.def(name, run, "codec"_a, "x"_a.none(), "state"_a = nb::none());
  };
  bind("encode_state_tokens", [](const Codec& codec, const ConstView& x, const State& /*state*/) {
    return codec.encode_state_tokens(x).ids;
  });
  bind("encode_tokens", [](const Codec& codec, const ConstView& x, const State& state) {
    return codec.encode_tokens(x, state).ids;
  });
  bind("decode_tokens", [](const Codec& codec, const ConstView& ids, const State& state) {
    return codec.decode_tokens(ids, state);
  });
  bind("chunks_of_tokens", [](const Codec& codec, const ConstView& ids, const State& /*state*/) {
    return codec.chunks_of_tokens(ids);
  });
}

nb::tuple encode_fast(const FastTokenizer& fast, nb::handle given,
                      const std::vector<std::string>& accept) {
  const Operand x = input(given, "x");
  Tokens tokens;
  {
    const nb::gil_scoped_release released;
    tokens = fast.encode(x.view, accept);
  }
  return nb::make_tuple(to_python(tokens.ids), to_python(tokens.counts));
}

nb::tuple decode_fast(const FastTokenizer& fast, nb::handle ids_object, nb::handle counts_object,
                      std::optional<std::int64_t> horizon, std::optional<std::int64_t> width) {
  const Operand ids = input(ids_object, "ids");
  const auto counts =
      counts_object.is_none() ? std::nullopt : std::optional(input(counts_object, "counts"));
  if (!horizon) horizon = fast.horizon();
  if (!width) width = fast.width();
  if (!horizon || !width)
    host::fail("this tokenizer's files have no shape: give horizon and width");
  if (ids.view.rank() == 0) host::fail("ids must be [..., length], not a single number");
  const Dims leading(ids.view.shape.begin(), ids.view.shape.end() - 1);
  Dims shape = leading;
  shape.push_back(*horizon);
  shape.push_back(*width);
  const Array x(DType::kFloat32, shape);
  const Array valid(DType::kBool, leading);
  {
    const nb::gil_scoped_release released;
    fast.decode(ids.view, counts ? std::optional<ConstView>(counts->view) : std::nullopt, x.view(),
                valid.view());
  }
  return nb::make_tuple(to_python(x), to_python(valid));
}

}  // namespace

void bind_tokens(nb::module_& module) {
  module.def("encode_bins", &run_bins<true>, "x"_a.none(), "convention"_a);
  module.def("decode_bins", &run_bins<false>, "ids"_a.none(), "convention"_a);
  module.def("bin_edges", [](int convention) {
    const kernels::BinEdges edges = host::edges_of(static_cast<Bins>(convention));
    return nb::make_tuple(edges.spans, edges.offset, edges.least_id, edges.most_id());
  });
  module.attr("NO_BIN") = BinTokenizer::kNoBin;

  bind_codec_tokens(module);
  module.def("fast_tokenizer", &fast_tokenizer, "tokenizer"_a.none(), "config"_a.none(), "place"_a);
  module.def("pooled_survey", &pooled_survey);
  module.def("lengthened", &lengthened);
  module.def("fast_texts", &fast_texts, "x"_a, "vocab_size"_a, "scale"_a, "min_token"_a.none());
  const auto files = [](const FastTokenizer& self) { return to_python(self.to_value(), false); };
  const auto from_files = [](FastTokenizer* self, nb::handle given) {
    new (self) FastTokenizer(FastTokenizer::from_value(to_value(given)));
  };
  nb::class_<FastTokenizer>(module, "FastTokenizer")
      .def("__init__", from_files)
      .def("files", files)
      .def("__reduce__",
           [files](nb::pointer_and_handle<FastTokenizer> self) {
             return nb::make_tuple(self.h.type(), nb::make_tuple(files(*self.p)));
           })
      .def(
          "__eq__", [](const FastTokenizer& a, const FastTokenizer& b) { return a == b; },
          nb::is_operator())
      .def("__hash__", &FastTokenizer::min_token)
      .def("__repr__",
           [](const FastTokenizer& self) {
             return host::message("FastTokenizer(vocab_size=", self.vocab_size(),
                                  ", scale=", self.scale(), ", min_token=", self.min_token(), ")");
           })
      .def("constants",
           [](const FastTokenizer& self) {
             return to_python({Value::Fields{{"vocab_size", {self.vocab_size()}},
                                             {"scale", {self.scale()}},
                                             {"min_token", {self.min_token()}}}},
                              false);
           })
      .def("encode", &encode_fast)
      .def("decode", &decode_fast, "ids"_a, "counts"_a.none(), "horizon"_a.none(),
           "width"_a.none());
}

}  // namespace stepform::python

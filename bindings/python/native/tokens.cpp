#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/python/native/module.hpp"
#include "bindings/python/native/operand.hpp"
#include "bindings/python/native/values.hpp"
#include "host/message.hpp"
#include "host/tokens/bins.hpp"

namespace stepform::python {
namespace {

using namespace nb::literals;

template <bool kEncodes>
nb::object run_bins(nb::handle given, int convention) {
  const Operand in = input(given, kEncodes ? "x" : "ids");
  Operand out = empty_like(in, kEncodes ? DType::kInt32 : DType::kFloat32, in.view.shape);
  const Context context = context_of(in);
  const BinTokenizer bins(static_cast<Bins>(convention));
  run_released(out, [&] {
    kEncodes ? bins.encode(in.view, out.view, context) : bins.decode(in.view, out.view, context);
  });
  return std::move(out.object);
}

nb::object fast_coefficients(nb::handle given, double scale) {
  const Operand x = input(given, "x");
  Operand out = empty_like(x, DType::kInt32, x.view.shape);
  run_released(out, [&] { FastTokenizer::coefficients(x.view, scale, out.view); });
  return std::move(out.object);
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

  module.def("fast_coefficients", &fast_coefficients);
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
      .def_prop_ro("scale", &FastTokenizer::scale)
      .def_prop_ro("min_token", &FastTokenizer::min_token)
      .def_prop_ro("vocab_size", &FastTokenizer::vocab_size)
      .def("encode", &encode_fast)
      .def("decode", &decode_fast, "ids"_a, "counts"_a.none(), "horizon"_a.none(),
           "width"_a.none());
}

}  // namespace stepform::python

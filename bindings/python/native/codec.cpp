// A recipe's calls on any array that Torch is not recording.

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/python/native/foreign_arrays.hpp"
#include "bindings/python/native/module.hpp"
#include "bindings/python/native/torch_arguments.hpp"
#include "host/ops/prepared.hpp"
#include "host/recipe/openpi_model.hpp"
#include "stepform/codec.hpp"

namespace stepform::python {
namespace {

/// The host's codec, with one for each GPU that it has been called on.
class DeviceCodecs : public Codec {
 public:
  explicit DeviceCodecs(Recipe recipe) : Codec(std::move(recipe)) {}

  const Codec& on(const Context& context) {
    if (!context.device.is_cuda()) return *this;
    return on_gpus_.get(context.device, [&] {
      const nb::gil_scoped_release released;  // Uploading the tables waits.
      return Codec(recipe(), context);
    });
  }

 private:
  host::Prepared<Device, Codec> on_gpus_;
};

template <Role kRole, bool kEncodes>
void run_codec(const Codec& codec, const ConstView& x, const Operand* state, const View& out,
               std::int64_t step, void* stream) {
  if constexpr (kRole == Role::kState) {
    kEncodes ? codec.encode_state(x, out, stream) : codec.decode_state(x, out, stream);
  } else if (state == nullptr) {
    kEncodes ? codec.encode_actions(x, out, step, stream)
             : codec.decode_actions(x, out, step, stream);
  } else {
    kEncodes ? codec.encode_actions(x, state->view, out, step, stream)
             : codec.decode_actions(x, state->view, out, step, stream);
  }
}

template <Role kRole, bool kEncodes>
nb::object serve(DeviceCodecs& codecs, nb::handle given, nb::handle state_object,
                 std::int64_t step) {
  const auto call = [&](nb::handle array, nb::handle /*out*/) -> nb::object {
    const Operand x = input(array, !kEncodes ? "y" : kRole == Role::kState ? "state" : "chunks");
    if (kRole == Role::kActions && !kEncodes && would_round_commands(x.view.dtype)) {
      return serve<kRole, kEncodes>(codecs, in_float32(given), state_object, step);
    }
    const DType dtype = result_dtype(x.view.dtype);
    const Dims shape = kEncodes ? codecs.encoded_shape(kRole, x.view.shape, step)
                                : codecs.decoded_shape(kRole, x.view.shape, step);
    const bool is_host_tensor = x.kind == Kind::kTorch && !x.view.device.is_cuda();
    Operand out = is_host_tensor && dtype >= DType::kFloat32 ? torch::empty_on_host(dtype, shape)
                                                             : empty_like(x, dtype, shape);
    const Context context = context_of(x);
    const Codec& codec = codecs.on(context);
    const auto run = [&](const Operand* state) {
      run_released(out, [&] {
        run_codec<kRole, kEncodes>(codec, x.view, state, out.view, step, context.stream);
      });
    };
    if (state_object.is_none() || !codec.needs_state()) {
      run(nullptr);
    } else {
      const Operand state = input_beside(x, state_object, "state");
      run(&state);
    }
    return std::move(out.object);
  };
  return foreign::lending(call, given, nb::none());
}

template <bool kEncodes>
nb::object serve_state(DeviceCodecs& codecs, nb::handle given) {
  return serve<Role::kState, kEncodes>(codecs, given, nb::none(), 0);
}

void bind_openpi_model(nb::module_& module) {
  using host::OpenpiModel;
  nb::class_<OpenpiModel>(module, "OpenpiModel")
      .def(nb::init<std::string, std::int64_t, std::int64_t, bool, std::vector<bool>>())
      .def("check_options", &host::check_options)
      .def("check_widths", &host::check_widths);
}

}  // namespace

void bind_codec(nb::module_& module) {
  using namespace nb::literals;
  const nb::class_<Codec> base(module, "HostCodec");
  nb::class_<DeviceCodecs, Codec>(module, "Codec")
      .def(nb::init<Recipe>())
      .def("encode_state", &serve_state<true>, "state"_a.none())
      .def("decode_state", &serve_state<false>, "y"_a.none())
      .def("encode_actions", &serve<Role::kActions, true>, "chunks"_a.none(), "state"_a.none(),
           "step"_a)
      .def("decode_actions", &serve<Role::kActions, false>, "y"_a.none(), "state"_a.none(),
           "step"_a);
  bind_torch_arguments(module);
  bind_openpi_model(module);
}

}  // namespace stepform::python

// serve_recipe RECIPE STATE...: one step of a robot's loop, for any recipe. It prints the model's
// input, and then a command for each step. The policy's output is all zeros here. Try it with a
// pose:
//
//   stepform stats DATA --horizon 5 --pose 0:euler_xyz,to=rot6d_rows --mode mean_std -o out
//   serve_recipe out 0.4 0 0.3 3.1 0 0.5 1

#include <cstdio>
#include <exception>
#include <stepform/codec.hpp>
#include <stepform/json.hpp>
#include <string>
#include <vector>

namespace {

void print(const stepform::Array& rows) {
  const std::int64_t width = rows.shape()[-1];
  for (std::int64_t i = 0; i < rows.view().size(); ++i) {
    std::printf("%.9g%c", rows.data<float>()[i], (i + 1) % width == 0 ? '\n' : ' ');
  }
}

}  // namespace

int main(int argc, char** argv) try {
  using namespace stepform;
  if (argc < 2) throw std::invalid_argument("usage: serve_recipe RECIPE STATE...");
  std::vector<float> measured;
  for (int i = 2; i < argc; ++i) measured.push_back(std::stof(argv[i]));
  const ConstView state(measured.data(), {argc - 2});

  // Once, when the robot starts.
  const Codec codec(io::load_recipe(argv[1]));
  const std::int64_t horizon = codec.recipe().options.window.horizon;
  const Dims chunk{horizon, codec.stored_width(Role::kActions)};
  const Dims model_chunk = codec.encoded_shape(Role::kActions, chunk);
  const Array model_input(DType::kFloat32, codec.encoded_shape(Role::kState, state.shape));
  const std::vector<float> model_output(model_chunk[0] * model_chunk[1], 0);
  const Array commands(DType::kFloat32, chunk);

  // In its loop. Neither call allocates.
  codec.encode_state(state, model_input.view());
  codec.decode_actions({model_output.data(), model_chunk}, state, commands.view());

  print(model_input);
  print(commands);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

// run_torchscript OPS_LIBRARY MODULE: prints a saved module's output for arange(24) as [6, 4].
// OPS_LIBRARY is `stepform.nn.library_path()`, which needs libstepform.so beside it, and no Python.

#include <ATen/ops/arange.h>
#include <dlfcn.h>
#include <torch/csrc/jit/serialization/import.h>

#include <cstdio>
#include <exception>

int main(int argc, char** argv) try {
  if (argc != 3 || dlopen(argv[1], RTLD_NOW) == nullptr) {
    std::fprintf(stderr, "%s\n", argc != 3 ? "usage: run_torchscript LIBRARY MODULE" : dlerror());
    return 2;
  }
  torch::jit::Module module = torch::jit::load(argv[2]);
  const at::Tensor y = module.forward({at::arange(24.0).reshape({6, 4})}).toTensor().flatten();
  for (std::int64_t i = 0; i < y.numel(); ++i) std::printf("%.9g\n", y[i].item<double>());
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

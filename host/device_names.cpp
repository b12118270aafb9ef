#include <charconv>
#include <cstdint>
#include <limits>
#include <optional>

#include "host/device_names.hpp"
#include "host/message.hpp"
#include "host/spelling.hpp"

namespace stepform::host {
namespace {

/// The N of "cuda:N". One that is too large to hold is larger than any GPU's.
std::optional<std::uint64_t> gpu_number(std::string_view name) {
  constexpr std::string_view kPrefix = "cuda:";
  if (!name.starts_with(kPrefix)) return std::nullopt;
  std::uint64_t number = std::numeric_limits<std::uint64_t>::max();
  const char* last = name.data() + name.size();
  const auto [end, error] = std::from_chars(name.data() + kPrefix.size(), last, number);
  if (end != last || error == std::errc::invalid_argument) return std::nullopt;
  return number;
}

}  // namespace

Device usable_device(std::string_view name, int usual_gpu) {
  if (name == "cpu" || name == "cpu:0") return Device::cpu();
  const auto number = name == "cuda" ? std::optional<std::uint64_t>(usual_gpu) : gpu_number(name);
  if (!number) fail("device must be 'cpu', 'cuda' or 'cuda:N', not '", escaped(name), "'");

  static const Backends found = backends();  // Describing a GPU takes milliseconds.
  const std::vector<std::string>& gpus = found.cuda_devices;
  if (gpus.empty()) {
    fail<CudaError>("cannot use ", name, ": ", found.cuda_problem,
                    "; the CPU gives the same results, with ", setting("device", {"cpu"}));
  }
  if (*number >= gpus.size()) {
    fail<CudaError>("cannot use ", name, ": ", gpus.size(), " GPU(s) found");
  }
  const Device gpu = Device::cuda(static_cast<int>(*number));
  if (const std::string problem = device_problem(gpu); !problem.empty()) {
    fail<CudaError>("cannot use ", name, ", the ", gpus[*number], ": ", problem);
  }
  return gpu;
}

}  // namespace stepform::host

#include "host/doctor/report.hpp"
#include "host/message.hpp"

namespace stepform::host {

std::vector<std::pair<std::string, std::string>> describe_backends(const Backends& backends) {
  std::vector<std::pair<std::string, std::string>> lines;
  lines.emplace_back("cpu", message(backends.cpu_isa, ", ", default_threads(), " threads"));
  if (!backends.cuda_runtime.empty()) {
    lines.emplace_back("cuda build",
                       message("CUDA ", backends.cuda_runtime, ", for GPU architectures ",
                               backends.cuda_architectures));
  }
  if (!backends.cuda_driver.empty()) {
    lines.emplace_back("cuda driver", "for CUDA up to " + backends.cuda_driver);
  }
  if (backends.cuda_devices.empty())
    lines.emplace_back("cuda", "unavailable: " + backends.cuda_problem);
  return lines;
}

bool driver_suffices(const Backends& backends) {
  if (backends.cuda_driver.empty() || backends.cuda_runtime.empty()) return true;
  // Each number ends at its point: minor versions are compatible.
  return std::stoi(backends.cuda_driver) >= std::stoi(backends.cuda_runtime);
}

}  // namespace stepform::host

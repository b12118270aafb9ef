#include <filesystem>
#include <fstream>

#include "host/io/json_file.hpp"
#include "host/message.hpp"

namespace stepform::io {

nlohmann::json read_json(const std::string& name) {
  using host::fail;
  using nlohmann::json;
  constexpr std::uintmax_t kMaxBytes = std::uintmax_t{4} << 30;

  std::error_code ignored;
  std::ifstream file(name, std::ios::binary);
  if (!file) fail<DataError>(name, ": cannot be opened");
  if (std::filesystem::is_regular_file(name, ignored) &&
      std::filesystem::file_size(name, ignored) > kMaxBytes) {
    fail<DataError>(name, ": a JSON file may have at most ", kMaxBytes >> 30, " GiB");
  }
  try {
    return json::parse(file);  // It does not recurse, so any depth is safe.
  } catch (const json::exception& error) {
    fail<DataError>(name, ": this is not valid JSON: ", error.what());
  }
}

}  // namespace stepform::io

#include "host/io/json_file.hpp"
#include "host/message.hpp"
#include "stepform/json.hpp"

namespace stepform::io {

FastTokenizer load_fast_tokenizer(const std::filesystem::path& folder) {
  // Version 5 of `transformers` saves the vocabulary in a folder of its own, and looks there first.
  const std::filesystem::path own = folder / "bpe_tokenizer/tokenizer.json";
  std::error_code ignored;
  const nlohmann::json files{
      {"tokenizer", read_json((exists(own, ignored) ? own : folder / "tokenizer.json").string())},
      {"processor_config", read_json((folder / "processor_config.json").string())}};
  try {
    return FastTokenizer::from_value(value_of(files));
  } catch (const ArgumentError& error) {
    host::fail<DataError>(folder.string(), ": ", error.what());
  } catch (const DataError& error) {
    host::fail<DataError>(folder.string(), ": ", error.what());
  }
}

}  // namespace stepform::io

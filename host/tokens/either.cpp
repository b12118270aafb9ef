#include "host/message.hpp"
#include "host/tokens/either.hpp"

namespace stepform::host {

void read(const Value& value, std::string_view name, Tokenizer& field) {
  const auto* convention = value.as<std::string>();
  if (value.as<Value::Fields>() != nullptr) {
    field = FastTokenizer::from_value(value);
  } else if (convention != nullptr && (*convention == "openpi" || *convention == "openvla")) {
    field = BinTokenizer(*convention == "openpi" ? Bins::kOpenpi : Bins::kOpenvla);
  } else {
    fail(name, " must be a FastTokenizer, a BinTokenizer, 'openpi' or 'openvla', not ",
         to_string(value));
  }
}

Value write(const Tokenizer& field) {
  if (const auto* fast = std::get_if<FastTokenizer>(&field)) return fast->to_value();
  return {std::string(std::get<BinTokenizer>(field).convention() == Bins::kOpenpi ? "openpi"
                                                                                  : "openvla")};
}

Tokens tokens_of(const Tokenizer& tokenizer, ConstView x, bool are_chunks,
                 const std::vector<std::string>& accept) {
  if (const auto* bins = std::get_if<BinTokenizer>(&tokenizer)) {
    const Array ids(DType::kInt32, x.shape);
    bins->encode(x, ids.view());
    return {ids, {}};
  }
  if (!are_chunks) {
    x.shape.push_back(x.shape[-1]);
    x.strides.push_back(x.strides[-1]);
    x.shape[-2] = 1;
  }
  return std::get<FastTokenizer>(tokenizer).encode(x, accept);
}

}  // namespace stepform::host

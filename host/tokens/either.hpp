#pragma once

// Either tokenizer, as a recipe's option and on a track's values.

#include <string>
#include <string_view>
#include <vector>

#include "stepform/tokens.hpp"

namespace stepform::host {

/// Bins are the name of their convention, and FAST is its files.
void read(const Value& value, std::string_view name, Tokenizer& field);
Value write(const Tokenizer& field);

/// On the host. Rows `x` that are no chunks are each a chunk of one step to FAST.
Tokens tokens_of(const Tokenizer& tokenizer, ConstView x, bool are_chunks,
                 const std::vector<std::string>& accept);

}  // namespace stepform::host

#pragma once

#include <algorithm>
#include <string>

#include "tests/fuzz/targets.hpp"

namespace stepform::fuzz {

/// The files of a small FAST tokenizer, with merges chosen by the input. Its bytes spell a few
/// letters, digits and spaces, and characters of every length, both well and badly.
inline Value fast_tokenizer_files(Choices& choose) {
  std::vector<std::string> tokens{"a", "b", "0", "'", "s", "Ġ", "Ċ", "Å", "¢", "£", "à", "í", "ð"};
  Value::List merges;
  for (int64_t left = choose.below(24); left > 0; --left) {
    const auto pick = [&] { return tokens[choose.below(static_cast<int>(tokens.size()))]; };
    const std::string first = pick();
    const std::string second = pick();
    if (first.size() + second.size() > 40) continue;
    merges.push_back({Value::List{{first}, {second}}});
    if (std::ranges::count(tokens, first + second) == 0) tokens.push_back(first + second);
  }
  Value::Fields vocabulary;
  for (const std::string& token : tokens) vocabulary.push_back({token, {std::ssize(vocabulary)}});
  const auto text = [](const char* words) { return Value{std::string(words)}; };
  const Value byte_level{Value::Fields{{"type", text("ByteLevel")}, {"add_prefix_space", {false}}}};
  const Value model{
      Value::Fields{{"type", text("BPE")}, {"vocab", {vocabulary}}, {"merges", {merges}}}};
  const Value tokenizer{Value::Fields{{"version", text("1.0")},
                                      {"pre_tokenizer", byte_level},
                                      {"decoder", byte_level},
                                      {"model", model}}};
  const Value config{Value::Fields{{"scale", {1.0}}, {"min_token", {int64_t{-354}}}}};
  return {Value::Fields{{"tokenizer", tokenizer}, {"processor_config", config}}};
}

}  // namespace stepform::fuzz

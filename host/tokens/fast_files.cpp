// FAST's two files. A field of tokenizer.json that is not known here to leave the ids as they are
// is refused, by its name.

#include <algorithm>
#include <unordered_map>

#include "host/recipe/fields.hpp"
#include "host/tokens/fast_files.hpp"
#include "host/tokens/text.hpp"

namespace stepform::host {
namespace {

constexpr std::int64_t kFarthestMinToken = 1 << 20;

Value text_value(std::string_view text) { return {std::string(text)}; }

bool is_text(const Value* value, std::string_view text) {
  return value != nullptr && value->as<std::string>() != nullptr &&
         *value->as<std::string>() == text;
}

bool is_off(const Value& value) {
  const auto* list = value.as<Value::List>();
  return value.is_null() || number_in(value) == 0.0 || is_text(&value, "") ||
         (list != nullptr && list->empty());
}

/// A part of tokenizer.json.
struct Section {
  const Value& value;
  std::string path;  ///< Empty, or with a final dot.

  Section operator[](std::string_view name) const {
    static const Value absent;
    const Value* found = value.find(name);
    return {found == nullptr ? absent : *found, message(path, name, '.')};
  }

  bool has(std::string_view name, std::string_view text) const {
    return is_text(value.find(name), text);
  }

  void require(std::string_view name, bool is_implemented) const {
    if (is_implemented) return;
    const Value& field = (*this)[name].value;
    const Value* type = field.find("type");
    fail("tokenizer.json has ", path, name, " = ", to_string(type == nullptr ? field : *type),
         ", which is not implemented");
  }

  void require_off_except(std::initializer_list<std::string_view> known) const {
    const auto* fields = value.as<Value::Fields>();
    if (fields == nullptr) wrong_type("tokenizer.json", "have fields", value);
    for (const auto& [name, field] : *fields) {
      require(name, is_off(field) || std::ranges::find(known, name) != known.end());
    }
  }
};

/// `tokenizers` writes one splitting in two ways: before its version 1, and since.
void check_splitting(const Section& top) {
  const Section splitter = top["pre_tokenizer"];
  const bool is_model_byte_level = !is_off(top["model"]["byte_level"].value);
  if (splitter.has("type", "Split")) {
    splitter["pattern"]["Regex"].require(
        "pattern", splitter["pattern"]["Regex"].has("pattern", kPiecePattern));
    splitter.require_off_except({"type", "pattern"});
    top["model"].require("byte_level", is_model_byte_level);
    return;
  }
  top.require("pre_tokenizer", splitter.has("type", "ByteLevel"));
  splitter.require_off_except({"type", "trim_offsets", "use_regex"});
  splitter.require("add_prefix_space", number_in(splitter["add_prefix_space"].value) == 0.0);
  splitter.require("use_regex", number_in(splitter["use_regex"].value) != 0.0);
  top["model"].require("byte_level", !is_model_byte_level);
}

void check_pipeline(const Section& top) {
  top.require_off_except({"version", "pre_tokenizer", "post_processor", "decoder", "model"});
  top.require("version", top.has("version", "1.0") || top.has("version", "2.0"));
  top.require("model", top["model"].has("type", "BPE"));
  top["model"].require_off_except({"type", "vocab", "merges", "fuse_unk", "byte_level"});
  check_splitting(top);
  top.require("decoder", top["decoder"].has("type", "ByteLevel"));

  const Section after = top["post_processor"];
  const auto* parts = after["single"].value.as<Value::List>();
  const bool adds_nothing = after.has("type", "TemplateProcessing") && parts != nullptr &&
                            parts->size() == 1 && parts->front().find("Sequence") != nullptr;
  top.require("post_processor",
              after.value.is_null() || after.has("type", "ByteLevel") || adds_nothing);
}

using IdsBySpelling = std::unordered_map<std::string_view, std::int32_t>;

IdsBySpelling read_vocabulary(const Value& vocabulary, std::vector<std::string>& spellings) {
  const auto* fields = vocabulary.as<Value::Fields>();
  if (fields == nullptr || fields->empty() || std::ssize(*fields) > kMostTokens) {
    fail("model.vocab must give the ids of 1 to ", kMostTokens, " tokens");
  }
  IdsBySpelling ids(fields->size());
  spellings.resize(fields->size());
  for (const auto& [spelling, number] : *fields) {
    const auto* id = number.as<std::int64_t>();
    if (id == nullptr || *id < 0 || *id >= std::ssize(spellings) || !spellings[*id].empty() ||
        spelling.empty() || !ids.emplace(spelling, *id).second) {
      fail("model.vocab must give each id from 0 to ", spellings.size() - 1,
           " to one token, but it gives ", to_string(number), " to ", to_string(Value{spelling}));
    }
    spellings[*id] = spelling;
  }
  return ids;
}

/// A merge is a list of two tokens, or in older files the two with a space between.
BpeMerge read_merge(const Value& merge, const IdsBySpelling& ids) {
  std::vector<std::string> parts;
  read(merge, "model.merges", parts);
  if (const auto* text = merge.as<std::string>(); text && std::ranges::count(*text, ' ') == 1) {
    parts = {text->substr(0, text->find(' ')), text->substr(text->find(' ') + 1)};
  }
  if (parts.size() != 2) wrong_type("model.merges", "hold pairs of tokens", merge);
  const auto id_of = [&](const std::string& spelling) {
    const auto found = ids.find(spelling);
    if (found != ids.end()) return found->second;
    fail("model.merges has ", to_string(merge), ", but model.vocab lacks ",
         to_string(Value{spelling}));
  };
  return {id_of(parts[0]), id_of(parts[1]), id_of(parts[0] + parts[1])};
}

}  // namespace

void check_scale(double scale) {
  if (!(scale >= 1e-9 && scale <= 1e9)) fail("scale must be from 1e-9 to 1e9, not ", scale);
}

FastFiles FastFiles::from_value(const Value& files) {
  FastFiles own;
  // The rest of this file names Python code, or repeats the vocabulary's size.
  const Value& config = files.at("processor_config");
  for (const char* name : {"scale", "min_token"}) {
    if (config.find(name) == nullptr) fail("processor_config.json lacks '", name, "'");
  }
  read_field(config, "scale", own.scale);
  read_field(config, "min_token", own.min_token);
  read_field(config, "time_horizon", own.horizon);
  read_field(config, "action_dim", own.width);
  check_scale(own.scale);
  if (own.min_token < -kFarthestMinToken || own.min_token > kFarthestMinToken) {
    fail("min_token must be within ", kFarthestMinToken, " of 0, not ", own.min_token);
  }

  const Section top{files.at("tokenizer"), ""};
  check_pipeline(top);
  const IdsBySpelling ids = read_vocabulary(top["model"]["vocab"].value, own.spellings);
  const auto* merges = top["model"]["merges"].value.as<Value::List>();
  if (merges == nullptr || std::ssize(*merges) > kMostTokens) {
    fail("model.merges must be a list of at most ", kMostTokens, " pairs");
  }
  for (const Value& merge : *merges) own.merges.push_back(read_merge(merge, ids));
  return own;
}

Value FastFiles::to_value() const {
  Value::Fields vocabulary;
  for (const std::string& spelling : spellings) {
    vocabulary.emplace_back(spelling, Value{std::ssize(vocabulary)});
  }
  Value::List pairs;
  for (const BpeMerge& merge : merges) {
    pairs.push_back(write(std::array{spellings[merge.left], spellings[merge.right]}));
  }
  const Value byte_level{Value::Fields{{"type", text_value("ByteLevel")},
                                       {"add_prefix_space", {false}},
                                       {"trim_offsets", {true}},
                                       {"use_regex", {true}}}};
  Value::Fields model{{"type", text_value("BPE")}};
  model.emplace_back("vocab", Value{std::move(vocabulary)});
  model.emplace_back("merges", Value{std::move(pairs)});
  Value::Fields tokenizer{{"version", text_value("1.0")},
                          {"added_tokens", {Value::List{}}},
                          {"pre_tokenizer", byte_level},
                          {"decoder", byte_level}};
  tokenizer.emplace_back("model", Value{std::move(model)});
  Value::Fields files{{"processor_config",
                       {Value::Fields{{"processor_class", text_value("UniversalActionProcessor")},
                                      {"scale", {scale}},
                                      {"min_token", {min_token}},
                                      {"vocab_size", {std::ssize(spellings)}},
                                      {"time_horizon", write(horizon)},
                                      {"action_dim", write(width)}}}}};
  files.emplace_back("tokenizer", Value{std::move(tokenizer)});
  return {std::move(files)};
}

}  // namespace stepform::host

#include <set>

#include "host/formats/json_values.hpp"
#include "host/formats/lerobot_scaling.hpp"
#include "host/formats/stats_fields.hpp"

namespace stepform::formats {
namespace {

using host::fail;

/// A base model has keys such as "so100.buffer.action".
constexpr const char* kOfDataset = ".buffer.";

struct LerobotMode {
  const char* name;
  Scaling mode;
  std::array<double, 2> quantiles{0.01, 0.99};
};

constexpr std::array kLerobotModes{
    LerobotMode{kIdentityMode, Scaling::kIdentity}, LerobotMode{"MEAN_STD", Scaling::kMeanStd},
    LerobotMode{"MIN_MAX", Scaling::kMinMax}, LerobotMode{"QUANTILES", Scaling::kQuantile},
    LerobotMode{"QUANTILE10", Scaling::kQuantile, {0.1, 0.9}}};

Value policy_features(const Value& config) {
  Value::Fields features;
  for (const char* name : {"input_features", "output_features"}) {
    config.at(name);
    set_fields(features, fields_under(config, name));
  }
  return {std::move(features)};
}

/// "so100.buffer.observation.state", of "normalize_inputs.so100_buffer_observation_state".
std::string key_of_buffer(const std::string& name, const Value& features) {
  constexpr std::string_view kMark = "buffer_";
  const std::string buffer = name.substr(name.find('.') + 1);
  const std::size_t mark = buffer.rfind(kMark);
  std::string key = mark == std::string::npos ? buffer : buffer.substr(mark + kMark.size());
  for (const Value::Field& feature : *features.as<Value::Fields>()) {
    std::string spelled = feature.name;
    std::ranges::replace(spelled, '.', '_');
    if (spelled == key) key = feature.name;
  }
  if (mark == 0 || mark == std::string::npos) return key;
  return buffer.substr(0, mark - 1) + kOfDataset + key;
}

}  // namespace

std::optional<TrackOptions> track_in_mode(const std::string& mode) {
  for (const LerobotMode& known : kLerobotModes) {
    if (known.name == mode) return TrackOptions{.mode = known.mode, .quantiles = known.quantiles};
  }
  return std::nullopt;
}

LerobotScaling::LerobotScaling(std::string file, Value config, Value keys)
    : file_(std::move(file)), config_(std::move(config)), keys_(std::move(keys)) {}

LerobotScaling LerobotScaling::of_step(const Folder& folder, const std::string& name,
                                       const Value& step) {
  const std::string file = folder.file(name);
  const Value none{Value::Fields{}};
  if (step.is_null()) return {file, {Value::Fields{{"features", none}, {"norm_map", none}}}, none};
  if (member(step, "state_file").is_null()) return {file, member(step, "config"), none};
  const auto tensors = required<std::string>(step, "state_file");
  if (tensors.empty() || tensors == "." || tensors == ".." || is_among('/', tensors))
    fail<DataError>(file, ": state_file '", tensors, "' is not a file beside this one");
  return {file, member(step, "config"), folder.tensors(tensors, std::nullopt)};
}

LerobotScaling LerobotScaling::of_buffers(const Folder& folder, const std::string& prefix) {
  const Value config = folder.json(kLerobotConfig);
  const Value features = policy_features(config);
  const Value buffers = folder.tensors("model.safetensors", prefix);
  Value::Fields keys;
  for (const auto& [name, fields] : *buffers.as<Value::Fields>())
    set_field(keys, key_of_buffer(name, features), fields);
  if (keys.empty() || is_on(member(config, "adapt_to_pi_aloha"))) {
    fail<DataError>(folder.path, ": there is no ", kPreprocessorFile, ", and stepform ",
                    keys.empty() ? "finds no statistics" : "does not implement adapt_to_pi_aloha");
  }
  return {folder.file(kLerobotConfig),
          {Value::Fields{{"features", features}, {"norm_map", config.at("normalization_mapping")}}},
          {std::move(keys)}};
}

const Value& LerobotScaling::fields(const std::string& key) const { return member(keys_, key); }

bool LerobotScaling::declares(const std::string& key) const {
  return config_.at("features").find(key) != nullptr;
}

double LerobotScaling::eps() const {
  return config_.find("eps") == nullptr ? kLerobotEps : required<double>(config_, "eps");
}

std::string LerobotScaling::mode(const std::string& key) const {
  return fields(key).is_null() ? kIdentityMode : declared_mode(key);
}

std::string LerobotScaling::declared_mode(const std::string& key) const {
  constexpr const char* kOnly = "normalize_observation_keys";
  const bool is_listed =
      member(config_, kOnly).is_null() || is_among(key, names_under(config_, kOnly));
  const bool is_observed = declares(key) && is_listed;
  if (key != kLerobotAction && !is_observed) return kIdentityMode;
  const std::string kind = key == kLerobotAction
                               ? "ACTION"
                               : required<std::string>(config_.at("features").at(key), "type");
  const Value& modes = config_.at("norm_map");
  if (modes.as<Value::Fields>() == nullptr) host::wrong_type("norm_map", "have fields", modes);
  std::string mode = kIdentityMode;
  host::read_field(modes, kind, mode);
  if (track_in_mode(mode)) return mode;
  std::vector<std::string> known(kLerobotModes.size());
  std::ranges::transform(kLerobotModes, known.begin(), &LerobotMode::name);
  fail<DataError>(file_, ": mode ", mode, " is none of ", host::joined(known));
}

std::vector<std::int64_t> LerobotScaling::shape(const std::string& key) const {
  std::vector<std::int64_t> declared;
  if (declares(key)) host::read(config_.at("features").at(key).at("shape"), "shape", declared);
  // A base model's config may declare its padded width, so statistics know better.
  const std::int64_t width = width_of(statistics_in(fields(key)));
  if (width > 0 && declared.size() < 2) return {width};
  std::int64_t size = 1;
  for (const std::int64_t extent : declared) {
    if (extent < 0 || extent > kMaxWidth || size * extent > kMaxWidth)
      fail("'", key, "' cannot have shape ", to_string(host::write(declared)));
    size *= extent;
  }
  return declared;
}

std::vector<std::string> LerobotScaling::datasets() const {
  std::set<std::string> names;
  for (const Value::Field& key : keys()) {
    const std::size_t mark = key.name.find(kOfDataset);
    if (mark != std::string::npos) names.insert(key.name.substr(0, mark));
  }
  return {names.begin(), names.end()};
}

void LerobotScaling::choose_dataset(const std::string& name) {
  const std::string prefix = name + kOfDataset;
  Value::Fields own;
  for (const auto& [key, some] : keys()) {
    if (key.starts_with(prefix)) own.push_back({key.substr(prefix.size()), some});
  }
  set_fields(std::get<Value::Fields>(keys_.held), own);
}

void LerobotScaling::cut_padding(const Value& config) {
  const Value features = policy_features(config);
  for (auto& [key, some] : std::get<Value::Fields>(keys_.held)) {
    if (key != kLerobotAction && key != kLerobotState) continue;
    const auto sizes = required<std::vector<std::int64_t>>(features.at(key), "shape");
    if (sizes.empty()) fail("'", key, "' has an empty shape");
    some = value_of(narrowed(statistics_in(some), sizes.front()));
  }
}

}  // namespace stepform::formats

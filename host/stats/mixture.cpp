#include <algorithm>
#include <cmath>

#include "host/stats/mixture.hpp"

namespace stepform::host {

Mixture::Mixture(const std::vector<SourceWeight>& sources)
    : count_(std::max<std::size_t>(sources.size(), 1)) {
  long double total = 0;  // It neither overflows nor loses the small weights.
  for (std::size_t source = 0; source < sources.size(); ++source) {
    const auto& [weight, given] = sources[source];
    const std::string name = given.empty() ? message("source ", source) : given;
    if (!std::isfinite(weight) || weight < 0)
      fail("the weight of ", name, " must be finite and not negative, not ", weight);
    if (weight == 0) continue;
    read_.push_back(source);
    shares_.push_back(weight);
    names_.push_back(name);
    total += weight;
  }
  if (sources.empty()) read_.push_back(0);
  if (read_.empty()) fail("every weight is 0, so no source counts");
  // Rounded first, so that shares whose sum rounds to 1 stay as they are on every platform.
  if (static_cast<double>(total) == 1) return;
  for (double& share : shares_) share = static_cast<double>(share / total);
}

std::optional<std::size_t> Mixture::place_of(std::size_t source) const {
  if (source >= count_) fail("there is no source ", source, " among ", count_);
  const auto found = std::ranges::lower_bound(read_, source);
  if (found == read_.end() || *found != source) return std::nullopt;
  return found - read_.begin();
}

void Mixture::check_sources(std::size_t count) const {
  if (count != count_) fail("the options have ", count_, " source(s), and the call has ", count);
}

void Mixture::transfer(ByteStream& stream) const {
  if (shares_.empty()) return;
  constexpr std::int64_t kIsMixture = -1;  // Where plain data has the width of its state.
  stream.same(kIsMixture);
  stream.same(std::ssize(shares_));
  for (const double share : shares_) stream.same(share);
}

}  // namespace stepform::host

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "host/stats/bytes.hpp"
#include "stepform/stats.hpp"

namespace stepform::host {

/// The sources of an engine's data. Those that are read each have a place, from 0 on. Plain data is
/// one source with no share and no name.
class Mixture {
 public:
  /// Throws `ArgumentError`, naming the source, for weights that make no distribution.
  explicit Mixture(const std::vector<SourceWeight>& sources);

  /// By place. They sum to 1.
  const std::vector<double>& shares() const { return shares_; }
  /// The source at each place.
  const std::vector<std::size_t>& read() const { return read_; }
  /// Nothing for a source of weight 0.
  std::optional<std::size_t> place_of(std::size_t source) const;
  void check_sources(std::size_t count) const;

  /// Calls `work`, and has its `DataError` name the source at `place`.
  template <class Work>
  void naming(std::size_t place, const Work& work) const {
    try {
      work();
    } catch (const DataError& error) {
      if (names_.empty()) throw;
      fail<DataError>(names_[place], ": ", error.what());
    }
  }

  /// Stores nothing of plain data.
  void transfer(ByteStream& stream) const;

 private:
  std::size_t count_;
  std::vector<std::size_t> read_;
  std::vector<double> shares_;
  std::vector<std::string> names_;
};

}  // namespace stepform::host

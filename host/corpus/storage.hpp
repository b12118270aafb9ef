#pragma once

#include "host/corpus/file_kinds.hpp"
#include "host/corpus/paths.hpp"
#include "stepform/value.hpp"

namespace stepform::corpus {

/// What finding a corpus's files asks of servers, and of the libraries that open files.
class Storage {
 public:
  virtual ~Storage() = default;

  /// What the folder at a URL holds. It `is_listed` if its parent said that it is there.
  virtual std::vector<Entry> entries(const std::string& url, bool is_listed) const = 0;
  virtual bool has_file(const std::string& url) const = 0;
  /// The local paths that match a pattern, in which "**" is any number of folders.
  virtual Names glob(const std::string& pattern) const = 0;

  /// Null if there is no such file.
  virtual Value json(const std::string& file) const = 0;
  /// Whether a pickle is a recording, since settings and statistics are pickled too.
  virtual bool holds_frames(const std::string& pickle) const = 0;
  /// As `recordings::fingerprints` gives them. None if the file cannot be read.
  virtual std::vector<std::size_t> fingerprints(const std::string& path, FileKind kind) const = 0;

  virtual std::string sha256(const std::string& text) const = 0;
  virtual void log(const std::string& message) const = 0;
  /// Throws if the user has asked to stop. It is called for each local folder.
  virtual void check_interrupt() const = 0;
};

}  // namespace stepform::corpus

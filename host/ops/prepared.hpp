#pragma once

#include <atomic>
#include <utility>

#include "stepform/array.hpp"

namespace stepform::host {

/// A few arrays or plans, each made on first use and kept until the cache dies.
///
/// It takes no lock, so a lookup is cheap, and a `fork` can never catch it locked. Two threads that
/// miss together each add an entry, which is harmless.
template <class Key, class Value = Array>
class Prepared {
 public:
  Prepared() = default;
  Prepared(const Prepared&) = delete;
  Prepared& operator=(const Prepared&) = delete;
  ~Prepared() {
    for (Entry* entry = newest_; entry != nullptr;) delete std::exchange(entry, entry->older);
  }

  /// `key` may be anything that compares with a `Key` and converts to one, so a hit need not
  /// allocate.
  template <class Make, class Like = Key>
  const Value& get(const Like& key, const Make& make) {
    for (const Entry* entry = newest_; entry != nullptr; entry = entry->older) {
      if (entry->key == key) return entry->value;
    }
    auto* entry = new Entry{Key(key), make(), newest_};
    while (!newest_.compare_exchange_weak(entry->older, entry)) {
    }
    return entry->value;
  }

 private:
  struct Entry {
    Key key;
    Value value;
    Entry* older;
  };

  std::atomic<Entry*> newest_{nullptr};
};

}  // namespace stepform::host

#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace stepform::host {

/// A hash table from two numbers to a third, of a capacity that is fixed when it is made.
class PairTable {
 public:
  static constexpr std::int32_t kAbsent = INT32_MAX;

  explicit PairTable(std::size_t capacity);

  std::int32_t at(std::int32_t a, std::int32_t b) const { return slots_[find(key_of(a, b))].value; }
  void set(std::int32_t a, std::int32_t b, std::int32_t value) {
    slots_[find(key_of(a, b))] = {key_of(a, b), value};
  }

 private:
  struct Slot {
    std::uint64_t key = 0;
    std::int32_t value = kAbsent;
  };

  static std::uint64_t key_of(std::int32_t a, std::int32_t b) {
    return static_cast<std::uint64_t>(a) << 32 | static_cast<std::uint32_t>(b);
  }
  std::size_t find(std::uint64_t key) const {
    std::size_t slot = key * 0x9E3779B97F4A7C15 >> shift_;
    while (slots_[slot].key != key && slots_[slot].value != kAbsent) {
      slot = (slot + 1) & (slots_.size() - 1);
    }
    return slot;
  }

  std::vector<Slot> slots_;
  int shift_;
};

/// Two tokens that become one. Of the merges that are possible, the earliest in the list is made,
/// at its leftmost place.
struct BpeMerge {
  std::int32_t left;
  std::int32_t right;
  std::int32_t whole;

  bool operator==(const BpeMerge&) const = default;
};

/// Byte-pair encoding that makes no merges.
///
/// A row of tokens is what merging would give exactly if each two neighbours are what merging their
/// own bytes would give. So it takes the longest token that passes that test, and goes back if none
/// does. The work then grows with the tokens that come out, and a chunk has few for its bytes.
class Bpe {
 public:
  /// `bytes` has each token's, or nothing for one that no text gives. Throws `ArgumentError` if a
  /// merge makes a token that an earlier one uses.
  Bpe(std::vector<std::string> bytes, std::span<const BpeMerge> merges);

  bool has_byte(char byte) const { return roots_[static_cast<std::uint8_t>(byte)] != kNone; }
  bool has_every_byte() const;

  /// Appends the ids of `text`, each of whose bytes must have a token. `dead_ends` is scratch.
  void encode(std::string_view text, std::vector<std::int32_t>& ids,
              std::vector<std::uint8_t>& dead_ends) const;

 private:
  static constexpr std::int32_t kNone = PairTable::kAbsent;

  struct Token {
    std::int32_t rank = kNone;  ///< Of the merge that makes it. -1 for a byte.
    std::int32_t left = kNone;
    std::int32_t right = kNone;
    std::int32_t shorter = kNone;  ///< The longest other token that it starts with.
    std::int32_t length = 0;
  };
  /// A node of the trie of the tokens: where one ends, or where two part.
  struct Node {
    std::int32_t length;
    std::int32_t below;  ///< A token that starts with the node's bytes.
    std::int32_t token;  ///< The one that is those bytes, if any.
  };

  void insert(std::int32_t token);
  std::int32_t longest_token(std::string_view text) const;
  bool stay_apart(std::int32_t left, std::int32_t right) const;

  std::vector<std::string> bytes_;
  std::vector<Token> tokens_;
  PairTable ranks_;
  std::vector<Node> nodes_;
  std::array<std::int32_t, 256> roots_;  ///< The node of each byte.
  PairTable children_;                   ///< By node and next byte.
};

}  // namespace stepform::host

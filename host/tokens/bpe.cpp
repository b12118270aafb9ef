#include <algorithm>
#include <bit>
#include <cstring>

#include "host/message.hpp"
#include "host/tokens/bpe.hpp"

namespace stepform::host {

// Most searches are for what is absent, and a table this empty ends them at the first slot.
PairTable::PairTable(std::size_t capacity)
    : slots_(std::bit_ceil(4 * capacity + 2)), shift_(64 - std::countr_zero(slots_.size())) {}

Bpe::Bpe(std::vector<std::string> bytes, std::span<const BpeMerge> merges)
    : bytes_(std::move(bytes)),
      tokens_(bytes_.size()),
      ranks_(merges.size()),
      children_(2 * bytes_.size()) {
  roots_.fill(kNone);
  for (std::int32_t token = 0; token < std::ssize(bytes_); ++token) {
    tokens_[token].length = static_cast<std::int32_t>(bytes_[token].size());
    if (tokens_[token].length != 1) continue;
    tokens_[token].rank = -1;
    roots_[static_cast<std::uint8_t>(bytes_[token][0])] = static_cast<std::int32_t>(nodes_.size());
    nodes_.push_back({1, token, token});
  }

  PairTable last_ranks(merges.size());  // Of a pair that is listed twice, the later counts.
  for (std::int32_t rank = 0; rank < std::ssize(merges); ++rank) {
    last_ranks.set(merges[rank].left, merges[rank].right, rank);
  }
  std::vector<bool> is_used(bytes_.size());
  for (std::int32_t rank = 0; rank < std::ssize(merges); ++rank) {
    const auto [left, right, whole] = merges[rank];
    if (last_ranks.at(left, right) != rank) continue;
    // A merge is never made if its two tokens never meet.
    const bool is_made =
        tokens_[left].rank != kNone && tokens_[right].rank != kNone && stay_apart(left, right);
    is_used[left] = is_used[right] = true;
    if (!is_made) continue;
    if (is_used[whole]) {
      fail("merge ", rank, " makes a token that an earlier one uses, which is not implemented");
    }
    tokens_[whole] = {rank, left, right, kNone, tokens_[whole].length};
    ranks_.set(left, right, rank);
    insert(whole);
  }
  for (std::size_t token = 0; token < tokens_.size(); ++token) {
    if (tokens_[token].left == kNone) continue;
    const std::string_view own = bytes_[token];
    tokens_[token].shorter = longest_token(own.substr(0, own.size() - 1));
  }
}

bool Bpe::has_every_byte() const { return std::ranges::find(roots_, kNone) == roots_.end(); }

void Bpe::insert(std::int32_t token) {
  const std::string& text = bytes_[token];
  const std::int32_t length = tokens_[token].length;
  const auto add_child = [&](std::int32_t parent, const Node& node) {
    const auto child = static_cast<std::int32_t>(nodes_.size());
    children_.set(parent, text[nodes_[parent].length], child);
    nodes_.push_back(node);
    return child;
  };
  std::int32_t at = roots_[static_cast<std::uint8_t>(text[0])];
  while (nodes_[at].length < length) {
    std::int32_t shared = nodes_[at].length;
    const std::int32_t child = children_.at(at, text[shared]);
    if (child == kNone) {
      at = add_child(at, {length, token, kNone});
      continue;
    }
    const Node next = nodes_[child];
    const std::string& other = bytes_[next.below];
    while (shared < std::min(length, next.length) && text[shared] == other[shared]) ++shared;
    at = shared == next.length ? child : add_child(at, {shared, token, kNone});
    if (at != child) children_.set(at, other[shared], child);
  }
  nodes_[at].token = token;
}

std::int32_t Bpe::longest_token(std::string_view text) const {
  std::int32_t at = roots_[static_cast<std::uint8_t>(text[0])];
  std::int32_t longest = nodes_[at].token;
  for (std::int32_t matched = 1; matched < std::ssize(text);) {
    at = children_.at(at, text[matched++]);
    if (at == kNone) break;
    const Node& node = nodes_[at];
    if (node.length > matched) {
      if (node.length > std::ssize(text) ||
          std::memcmp(&text[matched], &bytes_[node.below][matched], node.length - matched) != 0) {
        break;
      }
      matched = node.length;
    }
    if (node.token != kNone) longest = node.token;
  }
  return longest;
}

/// Whether merging the bytes of both gives these two. It undoes their merges, the latest first, and
/// asks whether the two tokens that then touch would have merged before that one was made.
bool Bpe::stay_apart(std::int32_t left, std::int32_t right) const {
  for (std::int32_t before = kNone; ranks_.at(left, right) >= before;) {
    const Token& first = tokens_[left];
    const Token& second = tokens_[right];
    if (first.rank > second.rank) {
      before = first.rank;
      left = first.right;
    } else if (second.rank >= 0) {
      before = second.rank + 1;  // Of equal merges, the one across the two is further left.
      right = second.left;
    } else {
      return true;
    }
  }
  return false;
}

void Bpe::encode(std::string_view text, std::vector<std::int32_t>& ids,
                 std::vector<std::uint8_t>& dead_ends) const {
  if (text.empty()) return;
  // Only one row of tokens leads to a place, so a place that was left is never worth another visit.
  dead_ends.assign(text.size() + 1, 0);
  std::size_t at = 0;
  std::int32_t token = longest_token(text);
  while (true) {
    const std::size_t end = at + tokens_[token].length;
    if (dead_ends[end] == 0 && (at == 0 || stay_apart(ids.back(), token))) {
      ids.push_back(token);
      if (end == text.size()) return;
      at = end;
      token = longest_token(text.substr(at));
    } else if (tokens_[token].shorter != kNone) {
      token = tokens_[token].shorter;
    } else {
      dead_ends[at] = 1;
      token = ids.back();
      ids.pop_back();
      at -= tokens_[token].length;
    }
  }
}

}  // namespace stepform::host

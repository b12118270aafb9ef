// Follows a pickle's opcodes, and builds only the graph of what would hold what.

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

#include "bindings/python/native/pickle_limits.hpp"
#include "stepform/error.hpp"

namespace stepform::python {
namespace {

using std::int64_t;
using namespace std::string_view_literals;

constexpr int kMaxDepth = 100;
/// A container that is held twice counts twice, as it does for whoever walks it.
constexpr int64_t kLeastMaxValues = int64_t{1} << 24;
constexpr int64_t kMaxValuesPerByte = 100;

/// The opcodes, by what follows them.
struct Operands {
  std::string_view opcodes;
  int bytes;
  bool is_length;
};
constexpr Operands kOperands[]{
    {"Khq\x80\x82", 1, false}, {"M\x83", 2, false},  {"Jjr\x84", 4, false},    {"G\x95", 8, false},
    {"CU\x8a\x8c", 1, true},   {"BTX\x8b", 4, true}, {"\x8d\x8e\x96", 8, true}};

class Graph {
 public:
  /// What has no parts.
  static constexpr int64_t kLeaf = -1;

  int64_t add() {
    nodes_.emplace_back();
    return std::ssize(nodes_) - 1;
  }

  void link(int64_t holder, int64_t part) {
    if (holder == kLeaf) return;
    ++nodes_[holder].values;
    if (part == kLeaf) return;
    edges_.push_back({part, nodes_[holder].last_edge});
    nodes_[holder].last_edge = std::ssize(edges_) - 1;
  }

  void check(int64_t most_values) {
    for (int64_t node = 0; node < std::ssize(nodes_); ++node) measure(node, 1, most_values);
  }

 private:
  struct Node {
    int64_t last_edge = -1;
    int64_t values = 0;
    int depth = 0;  // 0 until it is measured.
  };
  struct Edge {
    int64_t part;
    int64_t previous;
  };

  const Node& measure(int64_t index, int level, int64_t most_values) {
    Node& node = nodes_[index];
    if (level + std::max(node.depth - 1, 0) > kMaxDepth) {
      throw DataError("it is nested more than " + std::to_string(kMaxDepth) +
                      " deep, or in itself");
    }
    if (node.depth > 0) return node;
    int depth = 0;
    for (int64_t edge = node.last_edge; edge >= 0; edge = edges_[edge].previous) {
      const Node& part = measure(edges_[edge].part, level + 1, most_values);
      depth = std::max(depth, part.depth);
      node.values += part.values;
      if (node.values > most_values) {
        throw DataError("its shared parts stand for more than " + std::to_string(most_values) +
                        " values");
      }
    }
    node.depth = depth + 1;
    return node;
  }

  std::vector<Node> nodes_;
  std::vector<Edge> edges_;
};

class Machine {
 public:
  explicit Machine(std::string_view pickle) : rest_(pickle), size_(std::ssize(pickle)) {}

  /// Returns false at the end, and where the unpickler will stop with an error of its own.
  bool step() {
    if (rest_.empty()) return false;
    const char opcode = take(1)[0];
    const auto is = [opcode](std::string_view opcodes) {
      return opcodes.find(opcode) != opcodes.npos;
    };
    const std::uint64_t number = operand(opcode);

    if (is("FIJKLMNSTUVXBCGc\x82\x83\x84\x88\x89\x8a\x8b\x8c\x8d\x8e\x96")) {
      stack_.push_back(Graph::kLeaf);
    } else if (is(")]}\x8f")) {
      stack_.push_back(graph.add());
    } else if (is("pqr\x94")) {
      return remember(opcode == '\x94' ? remembered_ : number);
    } else if (is("ghj")) {
      if (number >= memo_.size() || memo_[number] == kUnset) return false;
      stack_.push_back(memo_[number]);
    } else if (opcode == '(') {
      marks_.push_back(stack_.size());
    } else if (is("tld\x91io")) {
      return gather(since_mark(), true);
    } else if (is("eu\x90")) {
      return gather(since_mark(), false);
    } else if (is("\x85\x86\x87R\x81\x92\x93")) {
      return gather(opcode == '\x85' ? 1 : is("\x87\x92") ? 3 : 2, true);
    } else if (is("abs")) {
      return gather(opcode == 's' ? 2 : 1, false);
    } else if (is("01")) {
      const bool to_mark = opcode == '1' || (!marks_.empty() && marks_.back() == stack_.size());
      stack_.resize(stack_.size() - std::min(to_mark ? since_mark() : 1, stack_.size()));
    } else if (opcode == '2' && !stack_.empty()) {
      stack_.push_back(stack_.back());
    } else if (opcode == '\x95' && number > rest_.size()) {
      fail_cut();
    } else {
      return is("\x80\x95\x98");
    }
    return true;
  }

  Graph graph;

 private:
  [[noreturn]] static void fail_cut() { throw DataError("it is cut short"); }

  std::string_view take(std::uint64_t bytes) {
    if (bytes > rest_.size()) fail_cut();
    const std::string_view taken = rest_.substr(0, bytes);
    rest_.remove_prefix(bytes);
    return taken;
  }

  std::uint64_t operand(char opcode) {
    std::uint64_t number = 0;
    for (const Operands& kind : kOperands) {
      if (kind.opcodes.find(opcode) == kind.opcodes.npos) continue;
      std::memcpy(&number, take(kind.bytes).data(), kind.bytes);
      if (kind.is_length) take(number);
      return number;
    }
    for (const char with_a_line : "FILPSVgpccii"sv) {
      if (opcode != with_a_line) continue;
      if (rest_.find('\n') == rest_.npos) fail_cut();
      std::string line(take(rest_.find('\n') + 1));
      std::erase(line, '_');  // Python's numbers may have them.
      number = std::strtoull(line.c_str(), nullptr, 10);
    }
    return number;
  }

  bool remember(std::uint64_t place) {
    // The unpickler allocates, and clears, a table as long as the largest place.
    if (place > static_cast<std::uint64_t>(size_))
      throw DataError("it is damaged: it numbers more values than it has");
    if (stack_.empty()) return false;
    if (place >= memo_.size()) memo_.resize(place + 1, kUnset);
    remembered_ += memo_[place] == kUnset ? 1 : 0;
    memo_[place] = stack_.back();
    return true;
  }

  /// Takes the last mark away, and returns how many values lie above it.
  std::size_t since_mark() {
    if (marks_.empty()) return SIZE_MAX;
    const std::size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return count;
  }

  /// Moves the top `count` values into a new one, or into the one below them.
  bool gather(std::size_t count, bool is_new) {
    if (count > stack_.size() || (!is_new && count == stack_.size())) return false;
    const std::size_t first = stack_.size() - count;
    const int64_t holder = is_new ? graph.add() : stack_[first - 1];
    for (std::size_t i = first; i < stack_.size(); ++i) graph.link(holder, stack_[i]);
    stack_.resize(first);
    if (is_new) stack_.push_back(holder);
    return true;
  }

  static constexpr int64_t kUnset = -2;

  std::string_view rest_;
  int64_t size_;
  std::vector<int64_t> stack_;
  std::vector<std::size_t> marks_;
  std::vector<int64_t> memo_;
  std::uint64_t remembered_ = 0;
};

}  // namespace

void check_pickle(std::string_view pickle) {
  Machine machine(pickle);
  while (machine.step()) {
  }
  machine.graph.check(std::max(kLeastMaxValues, kMaxValuesPerByte * std::ssize(pickle)));
}

}  // namespace stepform::python

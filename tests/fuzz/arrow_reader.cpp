#include <algorithm>
#include <deque>
#include <string>
#include <utility>

#include "tests/cpp/arrow_node.hpp"
#include "tests/fuzz/targets.hpp"

namespace stepform::fuzz {
namespace {

/// A stream of one batch, in which anything may be wrong but the size of a buffer: the interface
/// gives none, so no reader could check that.
class Producer {
 public:
  explicit Producer(Choices& choose) : choose_(choose) {
    const int64_t rows = choose.below(12);
    root_ = &node("+s", rows, 1);
    for (const char* name :
         {"action", "state", "episode_index", "frame_index", "index", "timestamp", "done"}) {
      if (name[0] != 'a' && choose.flag()) continue;
      const bool is_key = name[0] != 'a' && name[0] != 's';
      Node& child =
          column(root_->array.offset + rows, is_key && !choose.rarely() ? 0 : choose.below(3));
      child.schema.name =
          choose.rarely() ? choose.among<const char*>({nullptr, "", "action"}) : name;
      root_->adopt(child);
    }
    for (Node& made : nodes_) damage(made);
  }

  ArrowArrayStream stream() {
    return {[](ArrowArrayStream* self, ArrowSchema* out) {
              *out = static_cast<Producer*>(self->private_data)->root_->schema;
              return 0;
            },
            [](ArrowArrayStream* self, ArrowArray* out) {
              auto* producer = static_cast<Producer*>(self->private_data);
              *out = std::exchange(producer->is_drained_, true) ? ArrowArray{}
                                                                : producer->root_->array;
              return 0;
            },
            [](ArrowArrayStream*) -> const char* { return nullptr; },
            [](ArrowArrayStream* self) { self->release = nullptr; }, this};
  }

 private:
  struct Node : test::ArrowNode {
    std::string format;
    std::string metadata;

    int64_t end() const { return array.offset + array.length; }
  };

  char* buffer(int64_t bytes) { return choose_.memory(bytes, choose_.rarely() ? 1 : 0); }

  Node& node(const std::string& format, int64_t length, int64_t buffers) {
    Node& made = nodes_.emplace_back();
    made.format = format;
    made.schema.format = made.format.c_str();
    made.array.length = length;
    made.array.offset = choose_.below(3);
    made.array.n_buffers = buffers;
    made.array.buffers = buffers == 0 ? nullptr : made.buffers.data();
    if (choose_.flag()) {
      char* validity = buffer((made.end() + 7) / 8);
      std::generate_n(validity, (made.end() + 7) / 8,
                      [&] { return static_cast<char>(choose_.rarely() ? 0xEF : 0xFF); });
      made.buffers[0] = validity;
      made.array.null_count = -1;
    }
    return made;
  }

  Node& values(int64_t length, bool may_encode) {
    using Kind = std::pair<const char*, int64_t>;  // A format, and its bits.
    const auto [format, bits] = choose_.among<Kind>({{"l", 64},
                                                     {"f", 32},
                                                     {"g", 64},
                                                     {"e", 16},
                                                     {"b", 1},
                                                     {"c", 8},
                                                     {"S", 16},
                                                     {"i", 32},
                                                     {"L", 64},
                                                     {"d:9,2", 128},
                                                     {"d:5,-9999,32", 32},
                                                     {"d:9,2,256", 256},
                                                     {"d:,", 0},
                                                     {"n", 0},
                                                     {"u", 32},
                                                     {"", 0}});
    Node& made = node(format, length, bits == 0 ? 0 : 2);
    char* data = buffer((made.end() * bits + 7) / 8);
    for (int64_t i = 0; i < made.end() * bits / 8; i += std::max<int64_t>(bits / 8, 1)) {
      data[choose_.rarely() ? i + std::max<int64_t>(bits / 8, 1) - 1 : i] =
          static_cast<char>(choose_.rarely() ? 0xFF : choose_.below(8));
    }
    made.buffers[1] = data;
    if (may_encode && choose_.below(4) == 3) {
      Node& dictionary = values(7 + choose_.below(2), false);
      made.schema.dictionary = &dictionary.schema;
      made.array.dictionary = choose_.rarely() ? nullptr : &dictionary.array;
    }
    return made;
  }

  Node& column(int64_t length, int64_t depth) {
    if (depth == 0) return values(length, true);
    const int64_t size = choose_.among<int64_t>({2, 1, 6, 0});
    const int64_t offset_bytes = choose_.among<int64_t>({0, 4, 8});
    Node& list = offset_bytes == 0 ? node("+w:" + std::to_string(choose_.near(size)), length, 1)
                                   : node(offset_bytes == 4 ? "+l" : "+L", length, 2);
    char* offsets = buffer((list.end() + 1) * offset_bytes);
    for (int64_t i = 0; i <= list.end() && offset_bytes > 0; ++i) {
      const int64_t offset = choose_.near(i * size);
      std::memcpy(offsets + i * offset_bytes, &offset, offset_bytes);
    }
    list.buffers[1] = offsets;
    list.adopt(column(list.end() * size, depth - 1));
    if (choose_.below(8) == 7) mark_as_tensor(list);
    return list;
  }

  void mark_as_tensor(Node& list) {
    std::string json = R"({"shape":[2, 3],"permutation":[1,0]})";
    for (int64_t edits = choose_.below(4); edits > 0; --edits) {
      const int64_t place = choose_.below(static_cast<int>(json.size()));
      json.replace(place, choose_.below(2),
                   choose_.among({"-", "0", "99999", ",", "]", "[", "\"", ":", " "}));
    }
    if (choose_.rarely()) json.resize(choose_.below(static_cast<int>(json.size())));
    const auto add_number = [&](std::int32_t number) {
      list.metadata.append(reinterpret_cast<const char*>(&number), 4);
    };
    add_number(2);
    for (const std::string_view text :
         std::initializer_list<std::string_view>{"ARROW:extension:name", "arrow.fixed_shape_tensor",
                                                 "ARROW:extension:metadata", json}) {
      add_number(static_cast<std::int32_t>(text.size()));
      list.metadata += text;
    }
    list.schema.metadata = list.metadata.data();
  }

  void damage(Node& made) {
    if (!choose_.rarely()) return;
    switch (choose_.below(6)) {
      case 0:
        made.array.length = choose_.among<int64_t>({made.array.length - 1, 0, -1, INT64_MAX});
        break;
      case 1: made.array.offset = choose_.among<int64_t>({-1, INT64_MAX, INT64_MIN}); break;
      case 2: made.array.n_buffers = 0; break;
      case 3: made.array.n_children = 0; break;
      case 4: made.schema.n_children = 0; break;
      default: made.buffers[1] = nullptr;
    }
  }

  Choices& choose_;
  std::deque<Node> nodes_;
  Node* root_ = nullptr;
  bool is_drained_ = false;
};

}  // namespace

bool arrow_reader(std::string_view input) {
  Choices choose(input);
  ReadOptions options{.require_finite = choose.flag()};
  if (choose.below(4) == 3) options.episodes = {choose.below(3)};
  return is_accepted([&] {
    EpisodeReader reader(options);
    for (int64_t sources = 1 + choose.below(2); sources > 0; --sources) {
      Producer producer(choose);
      ArrowArrayStream stream = producer.stream();
      reader.begin_source("source", choose.below(2));
      reader.append(&stream);
    }
    const Episodes episodes = reader.finish();
    const int64_t last = episodes.offsets.data<int64_t>()[episodes.offsets.shape()[0] - 1];
    if (last != episodes.actions.shape()[0] ||
        (episodes.state && episodes.state->shape()[0] != last))
      std::abort();
  });
}

}  // namespace stepform::fuzz

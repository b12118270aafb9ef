#include <algorithm>
#include <cstring>
#include <numeric>

#include "host/reader/episode_marks.hpp"
#include "tests/cpp/arrow_table.hpp"
#include "tests/cpp/backend.hpp"

namespace stepform::test {
namespace {

Episodes read(ArrowTable& table, const Context& context, ReadOptions options = {}) {
  options.device = context.device;
  EpisodeReader reader(options);
  reader.begin_source("log.parquet");
  reader.append(table.stream());
  return reader.finish();
}

Values values_or_none(const std::optional<Array>& array) {
  return array ? values_of(array->view()) : Values{};
}

using Reader = BackendTest;
STEPFORM_BACKEND_SUITE(Reader);

TEST_P(Reader, ReusesItsPinnedBuffersOnlyAfterTheirUploads) {
  // 17 MB goes round the ring of buffers, and outgrows the first allocation.
  constexpr int kRows = 60'000;
  constexpr int kWidth = 71;
  std::vector<float> values(std::size_t{kRows} * kWidth);
  std::iota(values.begin(), values.end(), 0.0F);
  std::vector<std::int32_t> offsets(kRows + 1);
  for (int row = 0; row <= kRows; ++row) offsets[row] = row * kWidth;
  ArrowTable table(kRows, 7001);
  table.lists("action", offsets, values);

  for (const int64_t expected_frames : {0, kRows}) {
    EpisodeReader reader({.device = context.device});
    reader.reserve(expected_frames);
    reader.append(table.stream());
    const Array actions = copy_to(reader.finish().actions.view(), Device::cpu());
    ASSERT_EQ(actions.shape(), (Dims{kRows, kWidth}));
    EXPECT_EQ(std::memcmp(values.data(), actions.data<float>(), values.size() * sizeof(float)), 0);
  }
}

TEST_P(Reader, GroupsAndOrdersRows) {
  const std::vector<int64_t> episode{7, 3, 7, 3, 5, 3};
  const std::vector<std::int32_t> frame{1, 2, 0, 0, 0, 1};
  const std::vector<double> action{71, 32, 70, 30, 50, 31};
  const std::vector<std::int16_t> index{5, 2, 4, 0, 3, 1};
  ArrowTable table(6, 4);
  table.scalars("episode_index", "l", episode.data()).scalars("frame_index", "i", frame.data());
  table.scalars("actions", "g", action.data()).scalars("state", "i", frame.data());
  table.scalars("index", "s", index.data());

  const Episodes all = read(table, context);
  EXPECT_EQ(values_of(all.actions.view()), (Values{30, 31, 32, 50, 70, 71}));
  EXPECT_EQ(values_or_none(all.state), (Values{0, 1, 2, 0, 0, 1}));
  EXPECT_EQ(values_of(all.offsets.view()), (Values{0, 3, 4, 6}));
  EXPECT_EQ(values_of(all.episode_index.view()), (Values{3, 5, 7}));
  EXPECT_EQ(values_or_none(all.index), (Values{0, 1, 2, 3, 4, 5}));

  const Episodes some = read(table, context, {.episodes = {{7, 5}}});
  EXPECT_EQ(values_of(some.actions.view()), (Values{50, 70, 71}));
  EXPECT_EQ(values_of(some.offsets.view()), (Values{0, 1, 3}));
  EXPECT_ERROR(DataError, "episode 4", read(table, context, {.episodes = {{3, 4}}}));
}

TEST_P(Reader, CutsAnEpisodeAtItsGaps) {
  const std::vector<int64_t> frame{50, 0, 1, 51, 52, 53};
  const std::vector<double> time{5, 0, 0.1, 5.1, 9, 9.1};
  ArrowTable table(6, 4);
  table.scalars("action", "l", frame.data()).scalars("frame_index", "l", frame.data());
  EXPECT_EQ(values_of(read(table, context).offsets.view()), (Values{0, 2, 6}));
  const Episodes paused = read(table.scalars("timestamp", "g", time.data()), context);
  EXPECT_EQ(values_of(paused.offsets.view()), (Values{0, 2, 4, 6}));
  EXPECT_EQ(values_of(paused.episode_index.view()), (Values{0, 0, 0}));
}

TEST_P(Reader, EndsAnEpisodeAtTheLastRowOfARunOfFlags) {
  const std::vector<std::uint8_t> done{0, 1, 1, 0, 1, 0};
  EXPECT_EQ(host::episode_ends(done), (std::vector<int64_t>{3, 5, 6}));
  for (const int64_t rows_per_batch : {1, 2, 3, 6}) {
    ArrowTable table(6, rows_per_batch);
    table.scalars("action", "C", done.data()).scalars("done", "C", done.data());
    EXPECT_EQ(values_of(read(table, context).offsets.view()), (Values{0, 3, 5, 6}));
    EpisodeCounter counter("log", {});
    counter.append(table.stream());
    EXPECT_EQ(counter.finish().runs, (std::vector<std::array<int64_t, 2>>{{0, 3}, {1, 2}, {2, 1}}));
  }
}

TEST_P(Reader, RefusesANumberThatComesAgainAndValuesThatFloat32CannotHold) {
  const std::vector<int64_t> episode{0, 0, 1, 0};
  const std::vector<double> action{5e6, 5e6 + 0.1, 5e6 + 0.2, 5e6 + 0.3};
  ArrowTable table(4, 3);
  table.scalars("episode_index", "l", episode.data()).scalars("action", "g", action.data());
  EXPECT_ERROR(DataError, "lies near 5e+06", read(table, context));
  EXPECT_ERROR(DataError, "row 3: episode 0 comes again, after log.parquet, row 1",
               read(table, context, {.accept = {"precision"}}));
  const Episodes joined = read(table, context, {.accept = {"episodes", "precision"}});
  EXPECT_EQ(values_of(joined.offsets.view()), (Values{0, 3, 4}));
}

TEST_P(Reader, PutsEachSourceInItsOwnOrder) {
  const std::vector<float> values{1, 2, 3};
  const std::vector<std::int32_t> offsets{0, 3};
  ArrowTable table(1);
  table.lists("action", offsets, values);
  EpisodeReader reader({.device = context.device});
  for (const auto& order : {std::vector<int64_t>{2, 0}, std::vector<int64_t>{0, 1}}) {
    reader.begin_source("log", {.action_order = order});
    reader.append(table.stream());
  }
  EXPECT_EQ(values_of(reader.finish().actions.view()), (Values{3, 1, 1, 2}));
}

TEST_P(Reader, ReadsTheSameDefaultColumnOfEverySource) {
  const std::vector<float> values{1, 2};
  ArrowTable both(1);
  ArrowTable plural(1);
  ArrowTable singular(1);
  both.scalars("action", "f", values.data()).scalars("actions", "f", &values[1]);
  plural.scalars("actions", "f", &values[1]);
  singular.scalars("action", "f", values.data());
  const auto read_two = [&](ArrowTable& first, ArrowTable& second) {
    EpisodeReader reader({.device = context.device});
    reader.append(first.stream());
    reader.append(second.stream());
    return values_of(reader.finish().actions.view());
  };
  EXPECT_EQ(read_two(plural, both), (Values{2, 2}));
  EXPECT_ERROR(DataError, "no column 'actions'", read_two(plural, singular));
  EXPECT_ERROR(DataError, "no column 'action'", read_two(both, plural));
}

TEST(LeRobotFiles, PlaceholdersBecomeWildcardsAndNothingElseDoes) {
  EXPECT_EQ(lerobot_files("a[1]/{x}{y:03d}-*.parquet", "info"), "a[[]1]/*-[*].parquet");
  EXPECT_EQ(lerobot_files("", "info"), "data/*/*.parquet");
  EXPECT_ERROR(DataError, "info: data_path 'a/../..' leaves", lerobot_files("a/../..", "info"));
}

TEST_P(Reader, LaysScalarColumnsSideBySide) {
  const std::vector<std::int32_t> up{1, 0, 1};
  const std::uint8_t down = 0b110;
  ArrowTable table(3, 2);
  table.scalars("UP", "i", up.data()).scalars("DOWN", "b", &down);
  const Episodes episodes = read(table, context, {.actions = {{"DOWN", "UP"}}});
  EXPECT_EQ(values_of(episodes.actions.view()), (Values{0, 1, 1, 0, 1, 1}));
  EXPECT_FALSE(episodes.state.has_value());
}

TEST_P(Reader, TakesAGpusMemoryFromTheCallersAllocator) {
  const std::vector<float> values{30, 10, 20};
  const std::vector<int64_t> shuffled{2, 0, 1};
  ArrowTable table(3, 2);
  table.scalars("action", "f", values.data()).scalars("state", "f", values.data());
  std::vector<Array> given;
  const Allocator allocator = [&](DType dtype, const Dims& shape, Device device) {
    return given.emplace_back(dtype, shape, device);
  };
  const auto was_given = [&](const Array& array) {
    return std::ranges::count(given, array.memory(), &Array::memory) == 1;
  };
  for (const Values& expected : {Values{30, 10, 20}, Values{10, 20, 30}}) {
    const Episodes episodes = read(table, context, {.allocator = allocator});
    EXPECT_EQ(values_of(episodes.actions.view()), expected);
    EXPECT_EQ(was_given(episodes.actions), context.device.is_cuda());
    EXPECT_EQ(was_given(*episodes.state), context.device.is_cuda());
    if (expected[0] == 30) table.scalars("frame_index", "l", shuffled.data());
  }
  if (!context.device.is_cuda()) return;
  const Allocator on_host = [](DType dtype, const Dims& shape, Device) {
    return Array(dtype, shape);
  };
  EXPECT_ERROR(ArgumentError, "and gave float32 [1, 1] on cpu",
               read(table, context, {.allocator = on_host}));
}

TEST_P(Reader, NamesTheSourceColumnAndRowOfAFault) {
  const std::vector<float> values(8);
  const std::vector<std::int32_t> ragged{0, 2, 4, 7};
  const std::vector<std::int32_t> overrunning{0, 3, 6, 9};
  const std::uint8_t validity = 0b011;
  ArrowTable table(3, 2);
  table.lists("ragged", ragged, values).lists("overrunning", overrunning, values);
  table.scalars("holed", "f", values.data(), &validity).scalars("text", "u", values.data());
  const auto fault_of = [&](const char* column) { read(table, context, {.actions = {{column}}}); };
  EXPECT_ERROR(DataError, "log.parquet: column 'ragged', row 2: a list has 3", fault_of("ragged"));
  EXPECT_ERROR(DataError, "column 'holed', row 2: a value is null", fault_of("holed"));
  EXPECT_ERROR(DataError, "malformed", fault_of("overrunning"));
  EXPECT_ERROR(DataError, "column 'text' holds text", fault_of("text"));
  EXPECT_ERROR(DataError, "no column 'gone'; the columns are ragged, ", fault_of("gone"));

  ArrowTable cut(3);
  cut.scalars("action", "f", values.data()).failing();
  EXPECT_ERROR(DataError, "log.parquet: the disk fell off", read(cut, context));
}

}  // namespace
}  // namespace stepform::test

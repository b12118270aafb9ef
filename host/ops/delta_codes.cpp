// A `Delta` as integers: one record for each plain delta, angle, pose and sincos, in the order of
// their columns. Saved modules and statistics hold them, so a new kind of record may be added, and
// no more.
//
//     0, at, state_at
//     1, at, state_at, the bits of the period as a float64
//     2, at, state_at, rotation, to, state_rotation, frame, degrees
//     3, at, count

#include <algorithm>
#include <bit>

#include "host/message.hpp"
#include "stepform/delta.hpp"
#include "stepform/gather_chunks.hpp"

namespace stepform {
namespace {

using std::int64_t;

constexpr int64_t kPlain = 0;
constexpr int64_t kAngle = 1;
constexpr int64_t kPose = 2;
constexpr int64_t kSincos = 3;

class CodeReader {
 public:
  explicit CodeReader(const std::vector<int64_t>& codes) : codes_(codes) {}

  bool done() const { return read_ == codes_.size(); }

  int64_t next(int64_t most) {
    if (done()) host::fail("the codes of relative end inside a record");
    const int64_t code = codes_[read_++];
    if (code < 0 || code > most) {
      host::fail("code ", read_ - 1, " of relative must be from 0 to ", most, ", not ", code);
    }
    return code;
  }

  template <class Enum>
  Enum next_up_to(Enum last) {
    return static_cast<Enum>(next(static_cast<int64_t>(last)));
  }

 private:
  const std::vector<int64_t>& codes_;
  std::size_t read_ = 0;
};

}  // namespace

std::vector<int64_t> to_codes(const Delta& delta) {
  std::vector<std::vector<int64_t>> records;
  const std::vector<int64_t> columns =
      delta_columns(delta, std::ssize(delta.dimensions), kMaxWidth);
  for (int64_t at = 0; at < std::ssize(columns); ++at) {
    if (columns[at] >= 0) records.push_back({kPlain, at, columns[at]});
  }
  for (const Angle& angle : delta.angles) {
    records.push_back({kAngle, angle.at, angle.state_at.value_or(angle.at),
                       std::bit_cast<int64_t>(angle.period)});
  }
  for (const Pose& pose : delta.poses) {
    records.push_back({kPose, pose.at, pose.state_at.value_or(pose.at),
                       static_cast<int64_t>(pose.rotation),
                       static_cast<int64_t>(pose.to.value_or(pose.rotation)),
                       static_cast<int64_t>(pose.state_rotation.value_or(pose.rotation)),
                       static_cast<int64_t>(pose.frame), pose.degrees ? 1 : 0});
  }
  for (const Sincos& span : delta.sincos) records.push_back({kSincos, span.at, span.count});
  std::ranges::sort(records, {}, [](const auto& record) { return record[1]; });
  std::vector<int64_t> codes;
  for (const auto& record : records) codes.insert(codes.end(), record.begin(), record.end());
  return codes;
}

Delta from_codes(const std::vector<int64_t>& codes) {
  Delta delta;
  for (CodeReader reader(codes); !reader.done();) {
    const int64_t kind = reader.next(kSincos);
    const int64_t at = reader.next(kMaxWidth - 1);
    if (kind == kSincos) {
      delta.sincos.push_back({at, reader.next(kMaxRelativeWidth)});
      continue;
    }
    const int64_t state_at = reader.next(kMaxWidth - 1);
    if (kind == kPlain) {
      delta.dimensions.resize(std::max(at + 1, std::ssize(delta.dimensions)));
      delta.state_index.resize(delta.dimensions.size());
      delta.dimensions[at] = true;
      delta.state_index[at] = state_at;
    } else if (kind == kAngle) {
      delta.angles.push_back({at, std::bit_cast<double>(reader.next(INT64_MAX)), state_at});
    } else {
      Pose& pose = delta.poses.emplace_back(Pose{.at = at, .state_at = state_at});
      pose.rotation = reader.next_up_to(Rotation::kIntrinsicZyx);
      pose.to = reader.next_up_to(Rotation::kIntrinsicZyx);
      pose.state_rotation = reader.next_up_to(Rotation::kIntrinsicZyx);
      pose.frame = reader.next_up_to(PoseFrame::kAbsolute);
      pose.degrees = reader.next(1) != 0;
    }
  }
  return delta;
}

}  // namespace stepform

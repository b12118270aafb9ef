#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "stepform/array.hpp"
#include "stepform/context.hpp"
#include "stepform/export.hpp"
#include "stepform/rotation.hpp"

namespace stepform {

/// The most columns, as stored and as the model sees them, of actions with poses or angles.
inline constexpr std::int64_t kMaxRelativeWidth = 2048;

/// What a pose `(p, R)` becomes, given the state's `(ps, Rs)`.
enum class PoseFrame : std::uint8_t {
  kBody,      ///< `Rsᵀ (p - ps)` and `Rsᵀ R`
  kWorld,     ///< `p - ps` and `R Rsᵀ`
  kMixed,     ///< `p - ps` and `Rsᵀ R`
  kAbsolute,  ///< `p` and `R`: it only converts, and needs no state.
};

/// From "body", "world", "mixed" or "absolute". Throws `ArgumentError` for another name.
STEPFORM_API PoseFrame parse_pose_frame(std::string_view name);

/// Three columns of position from action column `at` on, and then a rotation.
struct Pose {
  std::int64_t at = 0;
  Rotation rotation = Rotation::kQuatXyzw;
  std::optional<Rotation> to{};  ///< The form that the model sees; by default `rotation`.
  PoseFrame frame = PoseFrame::kBody;
  std::optional<std::int64_t> state_at{};    ///< By default `at`.
  std::optional<Rotation> state_rotation{};  ///< By default `rotation`.
  bool degrees = false;                      ///< Of Euler angles and rotation vectors.
};

/// A column whose difference from the state is wrapped into `[-period / 2, period / 2)`.
struct Angle {
  std::int64_t at = 0;
  double period = 6.283185307179586;
  std::optional<std::int64_t> state_at{};  ///< By default `at`.
};

/// `count` angles in radians, from column `at` on, which become all their sines and then all their
/// cosines. Only the state takes these, since they cannot be undone.
struct Sincos {
  std::int64_t at = 0;
  std::int64_t count = 1;
};

/// Which dimensions of a track, the actions or a history of states, are relative to the state at
/// the chunk's frame. All of it counts the stored columns.
struct STEPFORM_API Delta {
  std::vector<bool> dimensions{};           ///< One flag per leading action dimension.
  std::vector<std::int64_t> state_index{};  ///< The state column of each; empty means its own.
  std::vector<Pose> poses{};
  std::vector<Angle> angles{};
  std::vector<Sincos> sincos{};

  bool is_plain() const { return poses.empty() && angles.empty() && sincos.empty(); }
  /// Whether any dimension is relative to the state, and not only converted.
  bool reads_state() const;
  bool changes_rows() const { return !is_plain() || reads_state(); }
};

/// For each of `width` action dimensions, the state column of its plain delta or -1. Empty if none
/// is one. `state_width` is 0 where there is no state.
STEPFORM_API std::vector<std::int64_t> delta_columns(const Delta& delta, std::int64_t width,
                                                     std::int64_t state_width);

/// The columns that the model sees of `width` stored ones. Throws `ArgumentError` for columns that
/// overlap, or that the actions or the state do not have.
STEPFORM_API std::int64_t model_width(const Delta& delta, std::int64_t width,
                                      std::int64_t state_width);

/// The same for the state's own track.
STEPFORM_API std::int64_t model_state_width(const Delta& delta, std::int64_t state_width);

/// For each of the model's dimensions, the one of `width` stored columns that it stands for.
STEPFORM_API std::vector<std::int64_t> stored_columns(const Delta& delta, std::int64_t width);

/// The stored columns that `model_width` columns come from. Throws if those end inside a pose.
STEPFORM_API std::int64_t stored_width(const Delta& delta, std::int64_t model_width);

/// All of a `Delta` as integers, which is how the custom ops take one and saved modules hold it.
STEPFORM_API std::vector<std::int64_t> to_codes(const Delta& delta);
/// Throws `ArgumentError` unless the codes are such as `to_codes` gives.
STEPFORM_API Delta from_codes(const std::vector<std::int64_t>& codes);

/// A `Delta` that has been checked against the stored widths, and laid out for the kernels on the
/// context's device. Making one waits for its upload. Copies share it.
class STEPFORM_API DeltaPlan {
 public:
  DeltaPlan(const Delta& delta, std::int64_t width, std::int64_t state_width,
            const Context& context = {});

  std::int64_t width() const { return width_; }
  std::int64_t model_width() const { return model_width_; }
  /// One more than the last state column that is read, or 0.
  std::int64_t least_state_width() const { return least_state_width_; }
  std::int64_t pose_count() const { return pose_count_; }
  bool has_sincos() const { return has_sincos_; }
  /// The layout, whose contents are the kernels' own.
  const View& parts() const { return parts_.view(); }

 private:
  std::int64_t width_;
  std::int64_t model_width_;
  std::int64_t least_state_width_ = 0;
  std::int64_t pose_count_;
  bool has_sincos_;
  Array parts_;
};

/// The columns of a padded row: at least `pad_to`, and enough for `width` dimensions, or for their
/// `slots` if there are any. Throws `ArgumentError` unless those are one column for each dimension,
/// all different. `name` is what errors call them.
STEPFORM_API std::int64_t padded_width(std::int64_t width, const std::vector<std::int64_t>& slots,
                                       std::int64_t pad_to = 0, const char* name = "slots");

/// The padded row's column for each of the model's dimensions, laid out for the kernels on the
/// context's device. Making one waits for its upload. Copies share it.
class STEPFORM_API SlotPlan {
 public:
  explicit SlotPlan(const std::vector<std::int64_t>& slots, const Context& context = {});

  std::int64_t model_width() const { return model_width_; }
  /// One more than the last column that is used.
  std::int64_t least_width() const { return map_.shape()[0] - model_width_; }
  /// The layout, whose contents are the kernels' own.
  const View& map() const { return map_.view(); }

 private:
  std::int64_t model_width_;
  Array map_;
};

}  // namespace stepform

#include <algorithm>

#include "host/message.hpp"
#include "host/ops/delta_plan.hpp"
#include "stepform/gather_chunks.hpp"

namespace stepform {

std::int64_t padded_width(std::int64_t width, const std::vector<std::int64_t>& slots,
                          std::int64_t pad_to, const char* name) {
  if (slots.empty()) return std::max(width, pad_to);
  if (std::ssize(slots) != width) {
    host::fail(name, " needs a column for each of the model's ", width, " dimensions, but has ",
               slots.size());
  }
  if (width > kMaxRelativeWidth)
    host::fail("rows with ", name, " may have ", kMaxRelativeWidth, " dimensions, not ", width);
  std::vector<std::int64_t> sorted = slots;
  std::ranges::sort(sorted);
  for (const std::int64_t end : {sorted.front(), sorted.back()}) {
    if (end < 0 || end >= kMaxWidth)
      host::fail("each of ", name, " must be from 0 to ", kMaxWidth - 1, ", not ", end);
  }
  if (const auto twice = std::ranges::adjacent_find(sorted); twice != sorted.end())
    host::fail(name, " has column ", *twice, " twice");
  return std::max(sorted.back() + 1, pad_to);
}

SlotPlan::SlotPlan(const std::vector<std::int64_t>& slots, const Context& context)
    : model_width_(std::ssize(slots)) {
  if (slots.empty()) host::fail("slots must not be empty");
  std::vector<std::int32_t> map(model_width_ + padded_width(model_width_, slots), -1);
  for (int dimension = 0; dimension < model_width_; ++dimension) {
    map[dimension] = static_cast<std::int32_t>(slots[dimension]);
    map[model_width_ + slots[dimension]] = dimension;
  }
  map_ = copy_to({map.data(), {std::ssize(map)}}, context.device, context.stream);
}

kernels::SlotMap host::check_slots(const SlotPlan& slots, std::int64_t width,
                                   std::int64_t padded_width, const Context& context) {
  if (slots.map().device != context.device)
    fail("the slots are on ", slots.map().device, ", but the call runs on ", context.device);
  if (slots.model_width() != width)
    fail("the slots are for ", slots.model_width(), " dimensions, not ", width);
  if (slots.least_width() > padded_width)
    fail("the slots need rows of ", slots.least_width(), " columns, not ", padded_width);
  return {static_cast<const int*>(slots.map().data), static_cast<int>(width),
          static_cast<int>(slots.least_width())};
}

}  // namespace stepform

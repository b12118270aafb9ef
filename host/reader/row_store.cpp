#include <algorithm>
#include <array>
#include <utility>

#include "host/message.hpp"
#include "host/reader/row_store.hpp"
#include "host/reader/uploader.hpp"
#include "runtime/host_memory.hpp"
#include "stepform/gather_chunks.hpp"

namespace stepform::host {
namespace {

Array allocate_rows(std::int64_t rows, std::int64_t width, Device device,
                    const Allocator& allocator) {
  const Dims shape{rows, width};
  if (!allocator || !device.is_cuda()) return {DType::kFloat32, shape, device};
  Array array = allocator(DType::kFloat32, shape, device);
  const View& view = array.view();
  if (view.dtype != DType::kFloat32 || view.shape != shape || view.device != device) {
    fail("the allocator was asked for float32 ", shape, " on ", device, ", and gave ", view.dtype,
         " ", view.shape, " on ", view.device);
  }
  return array;
}

class HostRows final : public RowStore {
 public:
  explicit HostRows(std::int64_t width) : width_(width) {}

  std::span<float> extend(std::int64_t rows) override {
    const std::size_t first = size_;
    size_ += rows * width_;
    buffer_.reserve(size_ * sizeof(float));
    return {reinterpret_cast<float*>(buffer_.data()) + first, size_ - first};
  }

  Array finish() override {
    return {buffer_.release(size_ * sizeof(float)),
            DType::kFloat32,
            {static_cast<std::int64_t>(size_) / width_, width_}};
  }

 private:
  std::int64_t width_;
  std::size_t size_ = 0;
  runtime::GrowingBuffer buffer_;
};

class DeviceRows final : public RowStore {
 public:
  DeviceRows(std::int64_t width, std::int64_t expected_rows, Device device, Allocator allocator)
      : width_(width), allocator_(std::move(allocator)), uploader_(device) {
    grow(std::max<std::int64_t>(expected_rows, 1));
  }

  std::span<float> extend(std::int64_t rows) override {
    if (std::ssize(room_) < width_) {
      flush();
      const std::span<std::byte> buffer = uploader_.buffer();
      room_ = {reinterpret_cast<float*>(buffer.data()), buffer.size() / sizeof(float)};
    }
    rows = std::min(rows, std::ssize(room_) / width_);
    const std::span<float> granted = room_.first(rows * width_);
    room_ = room_.subspan(granted.size());
    staged_ += rows;
    return granted;
  }

  Array finish() override {
    flush();
    runtime::synchronize(uploader_.context());
    return {memory_, DType::kFloat32, {uploaded_, width_}, uploader_.context().device};
  }

 private:
  std::size_t bytes(std::int64_t rows) const { return rows * width_ * sizeof(float); }

  void grow(std::int64_t capacity) {
    const Context context = uploader_.context();
    runtime::Handle larger = allocate_rows(capacity, width_, context.device, allocator_).memory();
    runtime::copy(larger.get(), memory_.get(), bytes(uploaded_), context);
    runtime::synchronize(context);
    memory_ = std::move(larger);
    capacity_ = capacity;
  }

  void flush() {
    if (staged_ == 0) return;
    if (uploaded_ + staged_ > capacity_) grow(std::max(uploaded_ + staged_, capacity_ * 3 / 2));
    uploader_.submit(static_cast<std::byte*>(memory_.get()) + bytes(uploaded_), bytes(staged_));
    uploaded_ += staged_;
    staged_ = 0;
  }

  std::int64_t width_;
  Allocator allocator_;
  runtime::Handle memory_;  // Declared first: the uploader waits for its copies as it dies.
  Uploader uploader_;
  std::span<float> room_;
  std::int64_t capacity_ = 0;
  std::int64_t uploaded_ = 0;
  std::int64_t staged_ = 0;
};

}  // namespace

std::unique_ptr<RowStore> RowStore::create(std::int64_t width, std::int64_t expected_rows,
                                           Device device, const Allocator& allocator) {
  if (device.is_cuda()) {
    return std::make_unique<DeviceRows>(width, expected_rows, device, allocator);
  }
  return std::make_unique<HostRows>(width);
}

Array permute_rows(const Array& rows, std::span<const std::int64_t> order,
                   const Allocator& allocator) {
  // Chunks of one step, from one episode that holds everything, are just the rows asked for.
  const Context context{rows.view().device};
  const std::int64_t count = std::ssize(order);
  const std::int64_t width = rows.shape()[1];
  const std::array<std::int64_t, 2> whole{0, rows.shape()[0]};
  const Array offsets = copy_to({whole.data(), {2}}, context.device);
  const Array frames = copy_to({order.data(), {count}}, context.device);
  const Array is_pad(DType::kBool, {count, 1}, context.device);
  Array result = allocate_rows(count, width, context.device, allocator);
  const View chunks(result.data<float>(), {count, 1, width}, context.device);
  gather_chunks({rows.view(), std::nullopt, offsets.view()}, frames.view(), {}, {},
                {chunks, std::nullopt, is_pad.view()}, context);
  synchronize(context);
  return result;
}

}  // namespace stepform::host

#pragma once

namespace thrust {

template <class T>
class counting_iterator {
 public:
  explicit counting_iterator(T first) : first_(first) {}

  T operator[](T index) const { return first_ + index; }

 private:
  T first_;
};

}  // namespace thrust

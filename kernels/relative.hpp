#pragma once

// The step between the stored actions and the table: making an action relative to the state.
//
// Chunks, statistics and unnormalizing all take it from here, on every back end. A loop asks where
// a dimension comes from, once; reads its base, once for each chunk; and applies the step to each
// value, which may be a scalar or a vector. Rows that have poses or angles take it from parts.hpp.

#include <cmath>
#include <type_traits>

#include "kernels/portable.hpp"
#include "stepform/dtype.hpp"

namespace stepform::kernels {

struct Relative {
  /// The dimensions that the step gives. Tables, statistics and padding count these, and never the
  /// stored columns.
  int64_t width = 0;
  const int64_t* delta_columns = nullptr;  ///< Each dimension's state column or -1; or null.
  int64_t state_width = 0;

  /// The stored columns that a dimension is made from.
  struct Source {
    int64_t action_column;
    int64_t state_column;  ///< Negative unless it `reads_state`.
    /// Columns on a GPU cannot be checked before the launch: one past the state gives NaN.
    bool is_past_state;

    STEPFORM_SHARED bool reads_state() const { return state_column >= 0; }

    /// What `forward` takes, given `state_at(column)` for the chunk's own frame.
    template <class T, class StateAt>
    STEPFORM_SHARED T base(const StateAt& state_at) const {
      return state_or(T{0}, state_at);
    }

    /// What `inverse` takes. Adding -0, like subtracting +0, keeps even the sign of a zero.
    template <class T, class StateAt>
    STEPFORM_SHARED T inverse_base(const StateAt& state_at) const {
      return state_or(-T{0}, state_at);
    }

   private:
    template <class T, class StateAt>
    STEPFORM_SHARED T state_or(T neutral, const StateAt& state_at) const {
      if (reads_state()) return state_at(state_column);
      return is_past_state ? static_cast<T>(NAN) : neutral;
    }
  };

  STEPFORM_SHARED bool reads_state() const { return delta_columns != nullptr; }

  STEPFORM_SHARED Source source(int64_t dimension) const {
    const int64_t column = reads_state() ? delta_columns[dimension] : -1;
    return {dimension, column < state_width ? column : -1, column >= state_width};
  }

  template <class Value>
  STEPFORM_SHARED static Value forward(const Value& action, const Value& base) {
    return action - base;
  }

  /// Only float64 episodes subtract in float64, so a wider output does not change the difference.
  template <class T>
  STEPFORM_SHARED static T forward(T action, T base, DType stored) {
    const T value = forward(action, base);
    if constexpr (std::is_same_v<T, double>) {
      if (stored != DType::kFloat64) return static_cast<float>(value);
    }
    return value;
  }

  template <class Value>
  STEPFORM_SHARED static Value inverse(const Value& value, const Value& base) {
    return value + base;
  }
};

}  // namespace stepform::kernels

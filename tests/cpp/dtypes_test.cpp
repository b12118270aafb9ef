// Kernels that read any dtype have a branch for each. Each must give what the same values give in
// the dtype that they are computed in.

#include "tests/cpp/reference.hpp"

namespace stepform::test {
namespace {

constexpr int64_t kRows = 9;
constexpr int64_t kWidth = 13;

/// It has a rotation of six values, which is the most that any is read from.
const Delta kParts{.poses = {{0, Rotation::kRot6dRows}}, .angles = {{9}}};

class DTypes : public BackendTest {
 protected:
  /// `run(rows)` takes `[kRows, kWidth]`. Integers and booleans are compared with float32, and each
  /// floating dtype with its own result from the CPU.
  void expect_each_alike(const std::function<Values(const View&)>& run) {
    for (int number = 0; number <= static_cast<int>(DType::kFloat64); ++number) {
      const auto dtype = static_cast<DType>(number);
      const Values values = random_values(kRows * kWidth, dtype, 1, 100);
      const Values found = run(input(values, dtype, {kRows, kWidth}));
      const Context given = std::exchange(context, Context{});
      const Values expected = run(input(values, result_dtype(dtype), {kRows, kWidth}));
      context = given;
      EXPECT_TRUE(close(found, expected, DType::kFloat64)) << to_string(dtype);
      forget();
    }
  }

  View table(DType dtype) {
    const ReferenceTable reference(0, kWidth, true);
    return input(reference.cells, dtype, reference.shape);
  }
};

STEPFORM_BACKEND_SUITE(DTypes);

TEST_P(DTypes, Chunks) {
  for (const DType dtype : kFloatingDTypes) {
    for (const bool has_parts : {false, true}) {
      expect_each_alike([&](const View& rows) {
        ChunkTransform transform{.delta_columns = {}, .action_table = {}, .state_table = {}};
        transform.state_table = table(compute_dtype(rows.dtype, dtype));
        if (has_parts) {
          transform.plan = DeltaPlan(kParts, kWidth, kWidth, context);
        } else {
          transform.delta_columns = indices(std::vector<int64_t>(kWidth, 2));
        }
        const Chunks out{output(dtype, {1, 3, kWidth}), output(dtype, {1, kWidth}),
                         output(DType::kBool, {1, 3})};
        gather_chunks({rows, rows, indices({0, kRows})}, indices({3}), {3, 0, 2}, transform, out,
                      context);
        Values all = result(out.actions);
        std::ranges::copy(result(*out.state), std::back_inserter(all));
        return all;
      });
    }
  }
}

TEST_P(DTypes, RowsWithAState) {
  for (const auto op : {encode_rows, decode_rows}) {
    for (const bool has_parts : {false, true}) {
      expect_each_alike([&](const View& rows) {
        const View y = output(result_dtype(rows.dtype), rows.shape);
        const DeltaPlan plan(kParts, kWidth, kWidth, context);
        RowTransform transform{.table = table(compute_dtype(rows.dtype, y.dtype)), .state = rows};
        if (has_parts) {
          transform.plan = &plan;
        } else {
          transform.delta_columns = indices(std::vector<int64_t>(kWidth, 2));
        }
        op(rows, transform, y, context);
        return result(y);
      });
    }
  }
}

TEST_P(DTypes, TheStateOfAGradient) {
  for (const DType dtype : {DType::kFloat32, DType::kFloat64}) {
    expect_each_alike([&](const View& state) {
      const View values = input(random_values(kRows * kWidth, dtype), dtype, state.shape);
      const View out = output(dtype, state.shape);
      plan_gradient(values, DeltaPlan(kParts, kWidth, kWidth, context), state, values, out,
                    context);
      return result(out);
    });
  }
}

TEST_P(DTypes, Rotations) {
  expect_each_alike([&](const View& rows) {
    const View y = output(result_dtype(rows.dtype), {kRows, 3});
    convert_rotation(strided_view(rows, 0, {kRows, 6}, rows.strides), Rotation::kRot6dCols,
                     Rotation::kRotvec, false, y, context);
    return result(y);
  });
}

}  // namespace
}  // namespace stepform::test

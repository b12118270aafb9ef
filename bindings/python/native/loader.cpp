#include <nanobind/stl/vector.h>

#include "bindings/python/native/bound_chunker.hpp"
#include "bindings/python/native/module.hpp"
#include "bindings/python/native/operand.hpp"
#include "bindings/python/native/values.hpp"
#include "host/loader/blocks.hpp"
#include "stepform/loader.hpp"

namespace stepform::python {
namespace {

/// Views of Python's arrays, which last as long as this does.
class HeldViews {
 public:
  ConstView of(nb::handle array, const char* name) {
    return operands_.emplace_back(input(array, name)).view;
  }

  std::optional<ConstView> if_any(nb::handle array, const char* name) {
    return array.is_none() ? std::nullopt : std::optional(of(array, name));
  }

 private:
  std::vector<Operand> operands_;
};

/// Each source is its offsets and its starts.
void create_loader_plan(LoaderPlan* self, const std::vector<nb::tuple>& sources, bool shuffle,
                        std::int64_t seed, std::int64_t drop_last_frames, bool is_mixture,
                        std::vector<double> weights) {
  HeldViews held;
  std::vector<LoaderSource> views;
  views.reserve(sources.size());
  for (const nb::tuple& source : sources) {
    views.push_back({held.of(source[0], "offsets"), held.if_any(source[1], "starts")});
  }
  new (self) LoaderPlan(views, {shuffle, seed, drop_last_frames, is_mixture, std::move(weights)});
}

/// The order is made without the GIL, on a copy, since another thread may read the state meanwhile.
Iteration begin_iteration(LoaderPlan& plan, const Batching& batching) {
  LoaderPlan begun = plan;
  Iteration iteration;
  {
    const nb::gil_scoped_release released;
    iteration = begun.begin(batching);
  }
  plan = std::move(begun);
  return iteration;
}

void bind_loader_plan(nb::module_& module) {
  using std::int64_t;
  nb::class_<Batching>(module, "Batching")
      .def(nb::init<int64_t, bool, int64_t, int64_t, int64_t, int64_t>());
  nb::class_<Iteration>(module, "Iteration").def_prop_ro("rows", [](const Iteration& self) {
    return to_python(self.rows);
  });
  nb::class_<LoaderPlan>(module, "LoaderPlan")
      .def("__init__", &create_loader_plan)
      .def("saved",
           [](const LoaderPlan& self) {
             return nb::make_tuple(to_python(self.frames()), to_python(self.state(), false),
                                   self.resumes());
           })
      .def_static("restored",
                  [](nb::handle frames, const nb::dict& state, bool resumes) {
                    return LoaderPlan(input(frames, "frames").view, to_value(state), resumes);
                  })
      .def("batches", &LoaderPlan::batches)
      .def("check", &LoaderPlan::check)
      .def_prop_rw("epoch", &LoaderPlan::epoch, &LoaderPlan::set_epoch)
      .def("begin", &begin_iteration)
      .def("advance", &LoaderPlan::advance)
      .def("finish", &LoaderPlan::finish)
      .def("state", [](const LoaderPlan& self) { return to_python(self.state(), false); })
      .def("load_state",
           [](LoaderPlan& self, const nb::dict& state) { self.load_state(to_value(state)); });
}

void check_alike_op(const nb::list& chunkers) {
  std::vector<std::shared_ptr<const Chunker>> held;
  std::vector<const Chunker*> each;
  for (const nb::handle chunker : chunkers)
    each.push_back(held.emplace_back(chunker_in(chunker)).get());
  host::check_alike(each);
}

nb::dict row_shapes(nb::handle chunker) {
  nb::dict shapes;
  for (const auto& [name, shape, dtype] : host::batch_fields(*chunker_in(chunker))) {
    shapes[name] = nb::make_tuple(shape, to_string(dtype));
  }
  return shapes;
}

struct BoundPlanner {
  HeldViews held;
  host::BlockPlanner planner;
};

/// Each source is its chunker, offsets, index and dataset_index.
void create_planner(BoundPlanner* self, const std::vector<nb::tuple>& sources, bool is_mixture,
                    std::int64_t batch_size, std::int64_t most_batches) {
  HeldViews held;
  std::vector<std::shared_ptr<const Chunker>> chunkers;
  std::vector<host::LabelledSource> views;
  views.reserve(sources.size());
  for (const nb::tuple& source : sources) {
    views.push_back({chunkers.emplace_back(chunker_in(source[0])).get(),
                     held.of(source[1], "offsets"), held.if_any(source[2], "index"),
                     held.if_any(source[3], "dataset_index")});
  }
  new (self) BoundPlanner{std::move(held), {views, is_mixture, batch_size, most_batches}};
}

nb::tuple plan_blocks(const BoundPlanner& self, nb::handle rows_object) {
  const Operand rows = input(rows_object, "rows");
  host::Blocks made;
  run_released(rows, [&] { made = self.planner.plan(rows.view); });
  nb::list blocks;
  for (const auto& [first, size, counts] : made.blocks) {
    blocks.append(nb::make_tuple(first, size, counts));
  }
  nb::list lists;
  lists.append(to_python(made.frames));
  if (made.places) lists.append(to_python(*made.places));
  nb::dict labels;
  for (const auto& [name, values] : made.labels) labels[name] = to_python(values);
  return nb::make_tuple(blocks, lists, labels);
}

}  // namespace

void bind_loader(nb::module_& module) {
  bind_loader_plan(module);
  module.def("check_alike", &check_alike_op);
  module.def("row_shapes", &row_shapes);
  nb::class_<BoundPlanner>(module, "BlockPlanner")
      .def("__init__", &create_planner)
      .def_prop_ro("batches_per_block",
                   [](const BoundPlanner& self) { return self.planner.batches_per_block(); })
      .def_prop_ro("pitch", [](const BoundPlanner& self) { return self.planner.pitch(); })
      .def("plan", &plan_blocks);
}

}  // namespace stepform::python

#pragma once

#include <nanobind/nanobind.h>

namespace stepform::python {

// The parts of `stepform._core`, which _core.pyi describes. A device is a CUDA index, or -1.
void bind_device_array(nanobind::module_& module);
void bind_foreign_arrays(nanobind::module_& module);
void bind_relative(nanobind::module_& module);
void bind_plan(nanobind::module_& module);
void bind_ops(nanobind::module_& module);
void bind_tokens(nanobind::module_& module);
void bind_recipe(nanobind::module_& module);
void bind_formats(nanobind::module_& module);
void bind_codec(nanobind::module_& module);
void bind_executor(nanobind::module_& module);
void bind_reader(nanobind::module_& module);
void bind_corpus(nanobind::module_& module);
void bind_recordings(nanobind::module_& module);
void bind_rlds(nanobind::module_& module);
void bind_chunker(nanobind::module_& module);
void bind_arguments(nanobind::module_& module);
void bind_episodes(nanobind::module_& module);
void bind_loader(nanobind::module_& module);
void bind_cli(nanobind::module_& module);
void bind_dataset(nanobind::module_& module);
void bind_stats(nanobind::module_& module);
void bind_rules(nanobind::module_& module);

}  // namespace stepform::python

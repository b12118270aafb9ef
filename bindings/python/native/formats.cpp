// Statistics files: matching their keys, what a trainer's file can hold, recipes and checkpoints.

#include <nanobind/stl/function.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/string_view.h>

#include "bindings/python/native/casters.hpp"
#include "bindings/python/native/module.hpp"
#include "bindings/python/native/operand.hpp"
#include "bindings/python/native/values.hpp"
#include "host/formats/checkpoint.hpp"
#include "host/formats/gr00t_keys.hpp"
#include "host/formats/key_joints.hpp"
#include "host/formats/lerobot_steps.hpp"
#include "host/formats/misuse.hpp"
#include "host/formats/recipe_file.hpp"
#include "host/formats/version_one.hpp"
#include "host/recipe/fields.hpp"

namespace stepform::python {
namespace {

using namespace nb::literals;
using formats::Checkpoint;
using formats::FileFormat;
using formats::Match;
using formats::TrainerFile;

nb::dict arrays_in(const NormStats& stats) {
  nb::dict fields;
  for (const auto& [name, numbers] : stats) fields[name.c_str()] = to_python(numbers);
  return fields;
}

formats::DatasetFiles dataset_files(const nb::dict& files) {
  const Value both = json_value(files);
  const auto part = [&](const char* name) { return both.find(name) ? both.at(name) : Value{}; };
  return {part("info.json"), part("modality.json")};
}

formats::Scaled scaled(const RecipeOptions& options, const nb::dict& by_role) {
  formats::Scaled result{options, {}};
  for (const auto& [role, fields] : by_role)
    result.stats[nb::cast<Role>(role)] = to_norm_stats(nb::cast<nb::dict>(fields));
  return result;
}

void bind_keyed_stats(nb::module_& module) {
  using formats::Key;
  using formats::Origin;
  using formats::Part;
  nb::class_<FileFormat>(module, "FileFormat")
      .def_ro("name", &FileFormat::name)
      .def_ro("file_name", &FileFormat::file_name)
      .def_ro("is_by_column", &FileFormat::is_by_column)
      .def_ro("has_groups", &FileFormat::has_groups)
      .def_ro("has_fingerprints", &FileFormat::has_fingerprints)
      .def_ro("embodiment", &FileFormat::embodiment)
      .def_prop_ro("edge",
                   [](const FileFormat& self) { return to_python(host::write(self.edge), true); });
  module.def("file_format", &formats::file_format);
  module.def("usual_format", &formats::usual_format);

  nb::class_<Part>(module, "StatsPart")
      .def("__init__",
           [](Part* self, const Text& key, const nb::dict& fields, decltype(Part::rows) rows,
              bool counts_frames, bool is_relative) {
             new (self) Part{key,           to_norm_stats(fields), std::move(rows),
                             counts_frames, is_relative,           true};
           })
      .def_ro("key", &Part::key)
      .def_prop_ro("fields", [](const Part& self) { return arrays_in(self.stats); })
      .def_ro("rows", &Part::rows)
      .def_ro("counts_frames", &Part::counts_frames)
      .def_ro("is_relative", &Part::is_relative)
      .def_ro("is_as_given", &Part::is_as_given);
  module.def("joined", [](const formats::Parts& parts, const RecipeOptions& options) {
    return arrays_in(formats::joined(parts, options));
  });

  nb::class_<Origin>(module, "Origin")
      .def(
          "__init__",
          [](Origin* self, const Text& name, const std::string& format,
             std::optional<host::Record> record, bool is_checkpoint,
             decltype(Origin::role_keys) role_keys, const nb::dict& dataset) {
            new (self) Origin{name,          formats::file_format(format), std::move(record),
                              is_checkpoint, std::move(role_keys),         dataset_files(dataset)};
          },
          "name"_a, "format"_a, "record"_a.none(), "is_checkpoint"_a, "role_keys"_a, "dataset"_a)
      .def("joints", &formats::joints_of);
  nb::class_<Key>(module, "StatsKey")
      .def(
          "__init__",
          [](Key* self, const Text& name, const nb::dict& fields, bool is_column,
             std::optional<RecipeOptions> chunk, const Text& fault) {
            new (self) Key{name, to_norm_stats(fields), is_column, std::move(chunk), fault};
          },
          "name"_a, "fields"_a, "is_column"_a, "chunk"_a.none(), "fault"_a);
  nb::class_<formats::KeyedStats>(module, "KeyedStats")
      .def(nb::init<Origin, std::vector<Key>, formats::PartsByRole, bool>())
      .def("match", &formats::match)
      .def("match_as_recorded", &formats::match_as_recorded)
      .def("match_to_data", &formats::match_to_data);
}

void bind_matching(nb::module_& module) {
  nb::class_<Match>(module, "Match")
      .def_ro("options", &Match::options, nb::rv_policy::copy)
      .def_ro("parts", &Match::parts)
      .def_ro("made_with", &Match::made_with)
      .def_ro("format", &Match::format)
      .def("record", &formats::matched_record)
      .def("implied_options",
           [](const Match& self, const formats::Origin& origin) {
             return to_python(formats::implied_options(origin, self), true);
           })
      .def("refuse_misuse", [](const Match& self, const formats::Origin& origin) {
        formats::refuse_misuse(origin, self);
      });
  module.def("are_absolute",
             [](const nb::dict& actions, const nb::dict& state, const RecipeOptions& options) {
               return formats::are_absolute(to_norm_stats(actions), to_norm_stats(state), options);
             });
  module.def("misuses", &formats::misuses);
  module.def("contradictions", &formats::contradictions);
  module.def("refuse_misuse",
             nb::overload_cast<const std::string&, const std::optional<RecipeOptions>&,
                               const RecipeOptions&>(&formats::refuse_misuse),
             "name"_a, "made_with"_a.none(), "options"_a);
  module.def(
      "check_features",
      [](const host::Record& record, const RecipeOptions& options, nb::handle features,
         std::optional<double> fps, const std::map<Role, std::string>& columns) {
        formats::check_features(record, options, json_value(features), fps, columns);
      },
      "record"_a, "options"_a, "features"_a.none(), "fps"_a.none(), "columns"_a);
}

void bind_trainer_files(nb::module_& module) {
  using formats::GroupKey;
  using formats::GroupPlan;
  nb::class_<TrainerFile>(module, "TrainerFile")
      .def("__init__",
           [](TrainerFile* self, const Text& file, const Text& folder, const FileFormat& format,
              const nb::dict& dataset) {
             new (self) TrainerFile{file, folder, format, dataset_files(dataset)};
           })
      .def("check", &TrainerFile::check)
      .def("check_recipe", &TrainerFile::check_recipe)
      .def("check_keys", &TrainerFile::check_keys)
      .def("check_joints", &TrainerFile::check_joints)
      .def("check_scaling",
           [](const TrainerFile& self, const host::Record& record, const nb::dict& own,
              const RecipeOptions& options, const nb::dict& in_file) {
             self.check_scaling(record.layout, scaled(record.options, own),
                                scaled(options, in_file));
           })
      .def("group_keys", &formats::recipe_group_keys);
  nb::class_<GroupKey>(module, "GroupKey")
      .def_ro("name", &GroupKey::name)
      .def_ro("dimensions", &GroupKey::dimensions)
      .def_ro("fingerprint", &GroupKey::fingerprint);
  nb::class_<GroupPlan>(module, "GroupPlan")
      .def_ro("options", &GroupPlan::options)
      .def_ro("counted", &GroupPlan::counted)
      .def_ro("keys", &GroupPlan::keys)
      .def_ro("left_out", &GroupPlan::left_out);
  module.def("plan_group_keys", &formats::plan_group_keys);
  module.def("column_fingerprint", &formats::column_fingerprint);
}

void bind_recipe_file(nb::module_& module) {
  using formats::RecordedRecipe;
  module.def("statistics_checksum",
             [](const nb::dict& keys) { return statistics_checksum(json_value(keys)); });
  module.def("fit_checksum",
             [](const nb::dict& recipe) { return fit_checksum(json_value(recipe)); });
  nb::class_<RecordedRecipe>(module, "RecordedRecipe")
      .def_prop_ro("record", [](const RecordedRecipe& self) { return as_stored(self.record); })
      .def_ro("files", &RecordedRecipe::files)
      .def_ro("keys", &RecordedRecipe::keys);
  module.def(
      "checked_recipe",
      [](nb::handle recipe, nb::handle own_keys, const Text& name, const nb::callable& keys_in) {
        return formats::checked_recipe(
            {json_value(recipe), json_value(own_keys), name,
             [&](const std::string& file) { return json_value(keys_in(file)); }});
      },
      "recipe"_a.none(), "own_keys"_a.none(), "name"_a, "keys_in"_a);
  module.def("record_of_version_one", [](const nb::dict& recipe) {
    return as_stored(formats::version_one::record_of(to_value(recipe)));
  });
}

void bind_checkpoints(nb::module_& module) {
  using formats::Folder;
  using Choice = std::optional<Text>;
  const auto as_dict = [](Value::Fields Checkpoint::* fields, bool frozen) {
    return [=](const Checkpoint& self) { return to_python({self.*fields}, frozen); };
  };
  nb::class_<Folder>(module, "Folder")
      .def("__init__", [](Folder* self, const Text& path, const nb::callable& json,
                          const nb::callable& tensors) {
        new (self) Folder{path, [json](const std::string& name) { return json_value(json(name)); },
                          [tensors](const std::string& name, const auto& prefix) {
                            return to_value(tensors(name, prefix));
                          }};
      });
  nb::class_<Checkpoint>(module, "Checkpoint")
      .def_ro("file", &Checkpoint::file)
      .def_ro("format", &Checkpoint::format)
      .def_prop_ro("keys", as_dict(&Checkpoint::keys, false))
      .def_prop_ro("said", as_dict(&Checkpoint::said, true))
      .def_prop_ro("usual", as_dict(&Checkpoint::usual, true))
      .def_ro("role_keys", &Checkpoint::role_keys)
      .def_ro("record", &Checkpoint::record, nb::rv_policy::copy);
  module.def(
      "checkpoint_kind",
      [](const Text& name, nb::handle top) {
        return formats::checkpoint_kind(name, json_value(top));
      },
      "name"_a, "top"_a.none());
  module.def(
      "read_checkpoint",
      [](const Folder& folder, const Text& name, nb::handle top, const Choice& embodiment,
         const nb::dict& given, bool to_use) {
        return formats::read_checkpoint(folder, name, json_value(top),
                                        {embodiment, to_value(given)}, to_use);
      },
      "folder"_a, "name"_a, "top"_a.none(), "embodiment"_a.none(), "given"_a, "to_use"_a);
  module.def("read_openpi_checkpoint", [](const Folder& folder, const Text& name,
                                          const nb::dict& keys, const nb::dict& given) {
    return formats::read_openpi_checkpoint(folder, name, json_value(keys), to_value(given));
  });
  module.def(
      "chosen",
      [](const Text& file, const std::vector<Text>& names, const std::string& kind,
         const Choice& embodiment) {
        return formats::chosen(file, {names.begin(), names.end()}, kind, embodiment);
      },
      "file"_a, "names"_a, "kind"_a, "embodiment"_a.none());
  module.def("refuse_choice", [](const Text& file) { formats::refuse_choice(file); });
  module.def("known_lerobot_steps", &formats::known_lerobot_steps);
  module.def("known_lerobot_policies", &formats::known_lerobot_policies);
}

}  // namespace

void bind_formats(nb::module_& module) {
  bind_keyed_stats(module);
  bind_matching(module);
  bind_trainer_files(module);
  bind_recipe_file(module);
  bind_checkpoints(module);
}

}  // namespace stepform::python

#pragma once

// The columns that the first file of a source decides, and that every other must then have.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "stepform/reader.hpp"

namespace stepform::host {

struct AvailableColumn {
  enum class Kind : std::uint8_t {
    kColumn,
    kNumericField,  ///< Of a struct. It is a default only for want of a real column.
    kOtherField,
    kLayoutsAction,  ///< One of those that the file's layout joins as the actions.
    kLayoutsState,
  };

  std::string name;
  Kind kind = Kind::kColumn;
};

/// A group of joints from meta/modality.json, and the column that holds it.
struct GroupColumn {
  bool is_state = false;
  std::string name;
  std::string column;
};

struct WantedColumns {
  std::optional<std::vector<std::string>> actions{};  ///< Unset means the data's default.
  std::optional<std::vector<std::string>> state{};
  std::vector<GroupColumn> groups{};
  bool needs_state = false;  ///< Whether actions will be made relative to it.
};

struct ChosenColumns {
  std::vector<std::string> actions;
  std::vector<std::string> state;
  bool actions_are_default = false;
  bool state_is_default = false;
  std::string chosen_in{};  ///< The file that decided them.
  std::string stand_in{};   ///< The default actions' other usual name, unless that file had both.
};

/// Throws `DataError`, naming `file`, if a wanted one is missing.
STEPFORM_API ChosenColumns choose_columns(const std::vector<AvailableColumn>& available,
                                          const WantedColumns& wanted, const std::string& file);

/// Those to decode of another file. Throws `DataError` if it lacks one, or has other defaults.
STEPFORM_API Columns match_columns(const std::vector<AvailableColumn>& available,
                                   const ChosenColumns& chosen, const std::string& file);

}  // namespace stepform::host

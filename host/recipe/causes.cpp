// The one table of the refusals that a user can overrule. The manual's follows it.

#include <algorithm>

#include "host/message.hpp"
#include "host/spelling.hpp"
#include "stepform/recipe.hpp"

namespace stepform {

std::vector<Cause> causes() {
  return {
      {"prepare",
       "the robot's program applies `prepare` to the state, and undoes it on the commands"},
      {"other_reading",
       "`prepare`, `starts` or the weights differ on purpose from those of the fit"},
      {"unknown_statistics", "statistics that do not say how they were made are of this chunk"},
      {"large_state",
       "the model can take a state that encodes beyond 1,000, or data of quite another size"},
      {"token_range", "such a chunk may get ids that do not decode to it, as in FAST's reference"},
      {"binary", "the robot's program turns commands of 0 and 1 into those of its gripper"},
      {"delta", "each delta is taken against the right state column, and is no delta already"},
      {"rotation", "angles and poses are as they are declared"},
      {"held_rows", "the actions between held rows are dropped on purpose"},
      {"not_finite", "the trainer leaves out the NaN and infinite values of its batches"},
      {"precision", "float32 is precise enough for these values"},
      {"other_joints", "joints of other names are the same joints, in the same order"},
      {"other_fps", "steps of data at different rates may be pooled"},
      {"episodes", "the episodes begin and end where stepform reads them to"},
      {"incomplete", "the data is meant to lack the files, rows or chunks that are missing"},
      {"trainer_file",
       "the trainer may use a file that is not of its whole dataset's absolute values"},
  };
}

void refuse(std::string_view cause, const std::string& problem,
            const std::vector<std::string>& accepted) {
  if (std::ranges::find(accepted, cause) != accepted.end()) return;
  for (const Cause& known : causes()) {
    if (known.name != cause) continue;
    const Value value{Value::List{{std::string(cause)}}};
    throw Refusal(known, host::message(host::escaped(problem), ". If ", known.claim, ", give ",
                                       host::setting("accept", value)));
  }
  host::fail("there is no cause '", cause, "'");
}

}  // namespace stepform

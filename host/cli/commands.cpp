// The one table of the flags that are no option of a recipe, with the commands that take each.

#include <algorithm>
#include <array>

#include "host/cli/flags.hpp"
#include "host/recipe/fields.hpp"
#include "stepform/presets.hpp"

namespace stepform::host {
namespace {

constexpr std::array<std::string_view, 4> kCommands{"inspect", "transform", "stats", "check"};
constexpr unsigned kInspect = 1U << 0;
constexpr unsigned kTransform = 1U << 1;
constexpr unsigned kStats = 1U << 2;
constexpr unsigned kCheck = 1U << 3;
constexpr unsigned kWithRecipe = kTransform | kStats | kCheck;
constexpr unsigned kAll = kInspect | kWithRecipe;

/// Collects one command's flags.
struct FlagList {
  unsigned command;
  std::vector<Flag> flags{};
  const char* group = "";

  void add(unsigned commands, const char* name, const char* kind, const char* example,
           std::string help, std::vector<std::string> choices = {}) {
    if ((commands & command) == 0) return;
    std::string option = name + 2;
    std::ranges::replace(option, '-', '_');
    flags.push_back({name, option, kind, example, std::move(help), std::move(choices), group});
  }

  void add_switch(unsigned commands, const char* name, const char* help) {
    add(commands, name, "switch", "", help);
  }

  void reword(unsigned commands, std::string_view name, const char* help) {
    if ((commands & command) != 0) std::ranges::find(flags, name, &Flag::name)->help = help;
  }
};

void add_file_flags(FlagList& list) {
  list.add(kStats, "--output", "output", "FILE", "a .json file or folder");
  list.add(kTransform, "--output", "output", "DIR", "the folder to write");
  list.add(kStats, "--recipe", "path", "FILE", "take the options from this earlier file");
  list.add(kStats, "--embodiment", "text", "TAG",
           "the tag that the trainer knows this data by (default: new_embodiment), and the one to "
           "take from a checkpoint given as --recipe");
  list.group = kExclusiveFlags;
  list.add(kTransform | kCheck, "--recipe", "path", "FILE",
           "what `stats` wrote, or a checkpoint: its statistics, and every option of the recipe");
  list.add(kTransform, "--stats", "path", "FILE",
           "normalize with these statistics; flags add to what their file records");
  list.add(kCheck, "--stats", "path", "FILE",
           "the statistics to audit (default: the dataset's own)");
  list.group = "";
  list.add(kTransform | kCheck, "--embodiment", "text", "NAME",
           "which of a checkpoint's embodiments or datasets");
}

void add_job_flags(FlagList& list) {
  list.add(kStats, "--format", "choice", "", "default: that of --for, else openpi",
           {"openpi", "lerobot", "gr00t", "gr00t_n16"});
  list.add_switch(kStats, "--correlation", "add the actions' action_correlation_cholesky");
  list.add_switch(kStats, "--pad-stats", "widen the file's statistics to --pad-to too");
  list.add(kStats, "--resume", "path", "DIR", "record finished work here, and go on from it");
  list.add(kStats, "--checkpoint-seconds", "number", "S",
           "the time between checkpoints (default: 30)");
  list.add_switch(kInspect | kCheck, "--json", "print JSON in place of tables");
  list.add(kInspect, "--plot", "path", "FILE.png", "draw the episodes over each other");
  list.add(kCheck, "--plot", "path", "FILE.png", "draw the spread and the distributions");
  list.add(kCheck, "--tolerance", "number", "SHARE",
           "how far a field may be off, as a share of the data's spread (default: 0.1)");
  list.add(kInspect, "--actions", "names", "COLUMNS", "default: the usual column");
  list.add(kInspect, "--state", "names", "COLUMNS", "default: the usual column");
}

void add_recipe_flags(FlagList& list) {
  if ((list.command & kWithRecipe) == 0) return;
  std::vector<std::string> policies;
  for (const Preset& preset : presets()) policies.emplace_back(preset.name);
  list.group = kRecipeFlags;
  list.add(kWithRecipe, "--for", "text", "POLICY",
           message("Take the format and the scaling of a trainer: ", joined(policies), "."));
  list.flags.back().option = "policy";
  for (Flag& flag : recipe_flags()) list.flags.push_back(std::move(flag));
  list.reword(kStats, "--quantiles",
              "those to compute; two are the range of mode quantile (default: the format's)");
  list.reword(kCheck, "--horizon",
              "steps per chunk (default: as many as the statistics were made for)");
  list.reword(kCheck, "--mode", "judge only this mode's fields (default: all of them)");
  list.reword(kTransform, "--edge", "");  // It shapes only statistics.
}

void add_reading_flags(FlagList& list) {
  list.group = "reading and running";
  list.add(kAll, "--weights", "weights", "3,1",
           "how much each DATA counts, whatever its size (default: every frame alike)");
  list.reword(kInspect | kTransform, "--weights", "");  // They refuse it, with advice.
  list.add(kAll, "--episodes", "episodes", "0-9,20", "values of episode_index to keep");
  list.add(kAll, "--split", "text", "NAME",
           "an RLDS split (default: train), or a robomimic filter key");
  list.add(kAll, "--source-fps", "weights", "X",
           "the rate of data that declares none, or with --weights one for each DATA");
  list.reword(kInspect | kTransform, "--source-fps", "the rate of data that declares none");
  list.add(kAll, "--prepare", "text", "MODULE:FUNCTION",
           "called on each episode as (actions, state) -> (actions, state)");
  list.add(kAll, "--starts", "text", "MODULE:FUNCTION",
           "which frames begin a chunk, called on each episode as (actions, state) -> booleans");
  list.add_switch(kAll, "--skip-bad", "leave out bad files and episodes, and list them");
  list.add(kAll, "--max-frames", "integer", "N", "stop after the first N frames");
  list.add(kWithRecipe, "--device", "text", "", "auto (default), cpu, cuda or cuda:N");
  list.add(kWithRecipe, "--engine", "choice", "", "default: local. Under torchrun: distributed",
           {"local", "ray", "distributed"});
  list.add(kAll, "--memory", "text", "SIZE", "larger data is read in shards (default: 4GiB)");
  list.add(kAll, "--cache", "text", "DIR", "keep the episodes there, and map them in later runs");
  list.add_switch(kAll, "--quiet", "print only results and problems");
}

}  // namespace

std::vector<Flag> command_flags(std::string_view command) {
  const auto* const found = std::ranges::find(kCommands, command);
  if (found == kCommands.end()) fail("no command '", command, "' reads data");
  FlagList list{1U << (found - kCommands.begin())};
  add_file_flags(list);
  add_job_flags(list);
  add_recipe_flags(list);
  add_reading_flags(list);
  return std::move(list.flags);
}

}  // namespace stepform::host

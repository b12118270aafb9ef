#include <dirent.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <map>
#include <memory>
#include <system_error>

#include "host/corpus/paths.hpp"
#include "host/corpus/urls.hpp"

namespace stepform::corpus {
namespace {

using PathBuffer = std::array<char, PATH_MAX>;

[[noreturn]] void fail_with_errno(const std::string& path) {
  const int code = errno;
  throw std::system_error(code, std::generic_category(), shown(path));
}

std::string rebuilt(string_view path, bool goes_up) {
  std::vector<string_view> parts;
  for (const string_view part : pieces_of(path, "/")) {
    if (goes_up && part == "..") {
      if (!parts.empty()) parts.pop_back();
    } else if (!part.empty() && part != ".") {
      parts.push_back(part);
    }
  }
  const std::size_t slashes = std::min(path.find_first_not_of('/'), path.size());
  // POSIX lets two leading slashes have a meaning of their own.
  const std::string made = (slashes == 2 ? "//" : slashes > 0 ? "/" : "") + listed(parts, "/");
  return made.empty() ? "." : made;
}

std::string from_root(const std::string& path) {
  if (path.starts_with('/')) return path;
  PathBuffer here;
  if (getcwd(here.data(), here.size()) == nullptr) fail_with_errno(path);
  return joined(here.data(), path);
}

std::string parent_of(const std::string& path) {
  const std::string folder = folder_of(path);
  return folder.empty() ? "/" : folder;
}

/// The name in its real folder. The file itself may be a link.
std::string entry_at(const std::string& path) {
  return joined(real_path(parent_of(path)), name_of(path));
}

std::optional<struct stat> status_of(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 ? std::optional(status) : std::nullopt;
}

/// The entry that a link names. Empty if this is no link.
std::string target_of(const std::string& link) {
  PathBuffer target{};
  if (readlink(link.c_str(), target.data(), target.size() - 1) <= 0) return "";
  return entry_at(
      tidy_path(target[0] == '/' ? target.data() : joined(folder_of(link), target.data())));
}

/// Of some places among `files` that have the same bytes, one for each name in one folder.
std::vector<std::size_t> own_names(const std::vector<LocalFile>& files,
                                   std::vector<std::size_t> places) {
  std::ranges::stable_sort(places, {}, [&](std::size_t place) {
    const LocalFile& file = files[place];
    return std::pair(!file.is_in_lerobot_folder, real_path(file.path) != tidy_path(file.path));
  });
  const std::string folder = folder_of(entry_at(tidy_path(files[places[0]].path)));
  std::map<std::string, std::size_t> beside;
  for (const std::size_t place : places) {
    const std::string entry = entry_at(tidy_path(files[place].path));
    if (folder_of(entry) == folder) beside.emplace(entry, place);
  }
  places.clear();
  for (const auto& [entry, place] : beside) {
    // A link to one of them, such as `latest.parquet`, is a second path to that name.
    if (!beside.contains(target_of(entry))) places.push_back(place);
  }
  return places;
}

}  // namespace

std::string tidy_path(string_view path) { return rebuilt(path, false); }

std::string absolute_path(const std::string& path) {
  if (path.find("..") != kNowhere) {
    const std::string folder = parent_of(path);
    const std::string real = real_path(folder);
    if (real_path(rebuilt(from_root(folder), true)) != real)
      return tidy_path(joined(real, name_of(path)));
  }
  return rebuilt(from_root(path), true);
}

std::string real_path(const std::string& path) {
  PathBuffer real;
  if (realpath(path.c_str(), real.data()) != nullptr) return real.data();
  const std::string whole = tidy_path(from_root(path));
  std::size_t end = whole.rfind('/');  // Of the nearest folder above it that exists.
  while (end > 0 && realpath(whole.substr(0, end).c_str(), real.data()) == nullptr)
    end = whole.rfind('/', end - 1);
  return rebuilt(joined(end > 0 ? real.data() : "", whole.substr(end + 1)), true);
}

bool is_folder(const std::string& path) {
  const auto status = status_of(path);
  return status && S_ISDIR(status->st_mode);
}

bool is_file(const std::string& path) {
  const auto status = status_of(path);
  return status && S_ISREG(status->st_mode);
}

bool exists(const std::string& path) {
  struct stat status{};
  return lstat(path.c_str(), &status) == 0;
}

bool are_one_file(const std::string& path, const std::string& other) {
  const auto first = status_of(path);
  const auto second = status_of(other);
  return first && second && first->st_dev == second->st_dev && first->st_ino == second->st_ino;
}

std::vector<Entry> entries_of(const std::string& folder) {
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(folder.c_str()), closedir);
  if (!listing) fail_with_errno(folder);
  std::vector<Entry> entries;
  while (true) {
    errno = 0;  // It alone tells a failure from the end.
    const dirent* const entry = readdir(listing.get());
    if (entry == nullptr) break;
    const std::string name = entry->d_name;
    if (name == "." || name == "..") continue;
    entries.push_back({name, entry->d_type != DT_REG && is_folder(joined(folder, name))});
  }
  if (errno != 0) fail_with_errno(folder);
  std::ranges::sort(entries, {}, &Entry::name);
  return entries;
}

std::vector<bool> second_paths(const std::vector<LocalFile>& files) {
  std::map<std::pair<std::uint64_t, std::string>, std::vector<std::size_t>> alike;
  for (std::size_t place = 0; place < files.size(); ++place) {
    // Some file systems give every file the inode 0.
    if (files[place].inode != 0) alike[{files[place].inode, files[place].state}].push_back(place);
  }
  std::vector<bool> is_second(files.size());
  for (const auto& [identity, places] : alike) {
    if (places.size() == 1) continue;
    for (const std::size_t place : places) is_second[place] = true;
    for (const std::size_t place : own_names(files, places)) is_second[place] = false;
  }
  return is_second;
}

}  // namespace stepform::corpus

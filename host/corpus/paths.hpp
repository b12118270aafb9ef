#pragma once

// Local paths: their forms, what they lead to, and which of them lead to one file.

#include "host/corpus/text.hpp"

namespace stepform::corpus {

struct Entry {
  std::string name;
  bool is_folder;
};

/// Without empty parts and ".", as Python's `Path` prints it.
std::string tidy_path(string_view path);
/// It keeps links, but after a link, ".." is the parent of the link's target.
std::string absolute_path(const std::string& path);
/// With every link followed, as far as it exists.
std::string real_path(const std::string& path);

bool is_folder(const std::string& path);
bool is_file(const std::string& path);
/// A link to nothing does too.
bool exists(const std::string& path);
bool are_one_file(const std::string& path, const std::string& other);

/// Throws `std::system_error` if the folder cannot be listed.
std::vector<Entry> entries_of(const std::string& folder);

struct LocalFile {
  std::string path;
  std::uint64_t inode;
  std::string state;  ///< Its device, size and time, in any form that is the same for one file.
  bool is_in_lerobot_folder;
};

/// Whether each is a second path to another of them. Two names in one folder are two files,
/// whatever they hold. Of several folders, a LeRobot dataset's is kept, or else one that is no
/// link.
std::vector<bool> second_paths(const std::vector<LocalFile>& files);

}  // namespace stepform::corpus

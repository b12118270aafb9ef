#include <fnmatch.h>

#include <set>
#include <span>

#include "host/corpus/search.hpp"
#include "host/corpus/urls.hpp"
#include "host/message.hpp"

namespace stepform::corpus {
namespace {

bool has_wildcard(string_view text) { return text.find_first_of("*?[") != kNowhere; }

void add_to(Found& found, const Found& more) {
  found.datasets.insert(found.datasets.end(), more.datasets.begin(), more.datasets.end());
  found.files.insert(found.files.end(), more.files.begin(), more.files.end());
}

Found zarr_store(const std::string& folder) {
  return {.files = {{joined(folder, ""), FileKind::kZarr}}};
}

/// `inside` searches one of its folders.
template <class Inside>
Found search_entries(const std::string& folder, const std::vector<Entry>& entries,
                     const Inside& inside) {
  const auto is_metadata = [](const Entry& entry) { return contains(kZarrMetadata, entry.name); };
  if (is_named_as_zarr(path_of(folder)) || std::ranges::any_of(entries, is_metadata))
    return zarr_store(folder);
  Found found;
  for (const auto& [name, is_inner] : entries) {
    if (is_hidden(name)) continue;
    const std::string location = folder == "." ? name : joined(folder, name);
    if (is_inner) {
      add_to(found, inside(location));
    } else {
      found.files.push_back({location, kind_by_suffix(location)});
    }
  }
  return found;
}

/// `above` has the real paths of the folders that led to it, since a link may lead back.
Found walk_folder(const std::string& folder, Names above, const Storage& storage) {
  storage.check_interrupt();
  if (is_file(joined(folder, kLeRobotInfo))) return {.datasets = {folder}};
  const std::string real = real_path(folder);
  if (contains(above, real)) return {};
  above.push_back(real);
  return search_entries(folder, entries_of(folder), [&](const std::string& inner) {
    return walk_folder(inner, above, storage);
  });
}

Found walk_url(const std::string& url, bool is_listed, const Storage& storage) {
  constexpr std::size_t kLongestUrl = 8192;  // Servers take no more, unless their links go round.
  if (url.size() > kLongestUrl)
    host::fail<DataError>(shown(without_secrets(url).substr(0, 200)),
                          "...: these folders never end");
  const std::vector<Entry> entries = storage.entries(url, is_listed);
  const bool has_meta = std::ranges::count(entries, "meta", &Entry::name) > 0;
  if (is_listed && has_meta && !is_named_as_zarr(path_of(url)) &&
      storage.has_file(joined(url, kLeRobotInfo))) {
    return {.datasets = {url}};
  }
  return search_entries(url, entries,
                        [&](const std::string& inner) { return walk_url(inner, true, storage); });
}

/// A server need not list a LeRobot folder's top, or a file's folder.
Found search_url(const std::string& url, const Storage& storage) {
  if (is_named_as_zarr(path_of(url))) return zarr_store(url);
  if (const MaybeKind kind = kind_by_suffix(url)) return {.files = {{url, kind}}, .is_named = true};
  if (storage.has_file(joined(url, kLeRobotInfo))) return {.datasets = {url}};
  return walk_url(url, false, storage);
}

/// Whether the pattern matches the URL, or a folder above it.
bool matches_start(string_view pattern, string_view url) {
  const std::size_t star = next_of(pattern, "*");
  if (!url.starts_with(pattern.substr(0, star))) return false;
  url.remove_prefix(star);
  pattern.remove_prefix(star);
  if (pattern.empty()) return next_of(url, "/?") == 0;
  const std::size_t size = pattern.starts_with("**/") ? 3 : pattern.starts_with("**") ? 2 : 1;
  const std::size_t most = size == 1 ? next_of(url, "/") : url.size();
  for (std::size_t taken = 0; taken <= most; ++taken) {
    const bool may_end = size < 3 || taken == 0 || url[taken - 1] == '/';
    if (may_end && matches_start(pattern.substr(size), url.substr(taken))) return true;
  }
  return false;
}

/// Only `*` and `**` are special, since a `?` starts the query.
Found match_url(const std::string& url, const Storage& storage) {
  const std::size_t query = next_of(url, "?");
  const string_view pattern = without_last_slashes(string_view(url).substr(0, query));
  const std::size_t user = url.size() - without_user(url).size();  // A password may have a star.
  const std::size_t star = url.find('*', url.find("://") + user);
  const std::string folder = url.substr(0, url.rfind('/', star)) + url.substr(query);
  Found found = search_url(folder, storage);
  std::erase_if(found.datasets, [&](const auto& root) { return !matches_start(pattern, root); });
  std::erase_if(found.files,
                [&](const FoundFile& file) { return !matches_start(pattern, file.location); });
  found.is_named = false;
  return found;
}

Found search_path(const std::string& path, const Storage& storage) {
  if (is_folder(path)) return walk_folder(tidy_path(path), {}, storage);
  if (without_secrets(path) != path && !exists(path)) {
    host::fail<DataError>(shown(path),
                          ": there is no such file; give a URL as text, with its two slashes");
  }
  return {.files = {{path, kind_by_suffix(path)}}, .is_named = true};
}

/// A folder that matches is searched, and so what matches inside it is passed over.
Found match_paths(const std::string& pattern, const Storage& storage) {
  std::set<std::string> matches;
  for (const std::string& match : storage.glob(pattern)) matches.insert(tidy_path(match));
  const auto is_inside_another = [&](std::string path) {
    while (path != "." && !path.empty()) {
      path = folder_of(path);
      if (matches.contains(path)) return true;
    }
    return false;
  };
  const std::string suffix = suffix_of(tidy_path(pattern));
  Found found{.is_named = !matches.empty() && suffix.size() > 1 && !has_wildcard(suffix)};
  for (const std::string& match : matches) {
    if (is_inside_another(match)) continue;
    const Found own = search_path(match, storage);
    found.is_named = found.is_named && own.is_named;
    add_to(found, own);
  }
  return found;
}

Names match_parts(const std::string& url, std::span<const string_view> parts, bool is_listed,
                  const Storage& storage) {
  const std::string part(parts[0]);
  const bool is_wild = has_wildcard(part);
  Names names(is_wild ? 0 : 1, part);
  for (const Entry& entry : is_wild ? storage.entries(url, is_listed) : std::vector<Entry>{}) {
    const bool fits = fnmatch(part.c_str(), entry.name.c_str(), FNM_NOESCAPE) == 0;
    if (fits && entry.is_folder == (parts.size() > 1) && !is_hidden(entry.name))
      names.push_back(entry.name);
  }
  if (parts.size() == 1) return names;
  Names paths;
  for (const std::string& name : names) {
    for (const auto& below : match_parts(joined(url, name), parts.subspan(1), is_wild, storage))
      paths.push_back(joined(name, below));
  }
  return paths;
}

}  // namespace

Found search(const std::string& location, bool opens_datasets, const Storage& storage) {
  if (location.find('\0') != kNowhere) host::fail("a path cannot have a null byte");
  if (!is_url(location)) {
    const bool is_pattern = has_wildcard(location) && !exists(location);
    return is_pattern ? match_paths(location, storage) : search_path(location, storage);
  }
  const bool is_pattern = path_of(location).find('*') != kNowhere;
  Found found = is_pattern ? match_url(location, storage) : search_url(location, storage);
  for (const std::string& dataset : opens_datasets ? found.datasets : Names{}) {
    add_to(found, walk_url(dataset, false, storage));
  }
  return found;
}

Names matching_urls(const std::string& url, const std::string& pattern, const Storage& storage) {
  const string_view relative = string_view(pattern).substr(pattern.starts_with("./") ? 2 : 0);
  return match_parts(url, pieces_of(relative, "/"), false, storage);
}

}  // namespace stepform::corpus

#pragma once

// The parts of a location, which is a path or a URL, and how to show one without its secrets.

#include "host/corpus/text.hpp"

namespace stepform::corpus {

/// fsspec chains file systems with "::", as in "simplecache::https://host/a.parquet".
bool is_url(string_view location);

/// A URL, or text that quotes some, less each user's name, token and password.
std::string without_user(string_view text);
/// The same, and less the queries, which hold signatures.
std::string without_secrets(string_view text);
/// A library's message about a URL, which may also quote its user or its password alone.
std::string without_secrets_of(string_view url, string_view message);
/// For a message: without secrets, and with the bytes that are not UTF-8 spelled as Python does.
std::string shown(string_view location);

/// With each "%XX" decoded.
std::string unquoted(string_view text);

/// A URL's path, without its query. A local path is given back.
std::string path_of(string_view location);
/// From the last dot of its name, in lower case. Empty if it has none.
std::string suffix_of(string_view location);

/// A folder's signature goes with each of its files.
std::string joined(string_view folder, string_view name);
std::string folder_of(string_view file);
std::string name_of(string_view file);

}  // namespace stepform::corpus

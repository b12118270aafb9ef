#include <array>
#include <functional>

#include "host/corpus/urls.hpp"
#include "host/tokens/text.hpp"

namespace stepform::corpus {
namespace {

constexpr string_view kSpaces = " \t\n\r\f\v";

bool is_in_scheme(char c) { return is_in_word(c) || c == '+' || c == '.' || c == '-'; }

/// Whether a user may follow the ":/" that ends `before` and begins `after`.
bool may_have_user(string_view before, string_view after) {
  constexpr std::size_t kLongestScheme = 31;
  // In these, what stands before the "@" names a container or a repository.
  constexpr std::array kWithoutUsers{"abfs", "abfss", "az", "wasb", "wasbs", "oci", "github"};
  string_view scheme = before.substr(before.size() - std::min(before.size(), kLongestScheme));
  scheme.remove_prefix(std::find_if_not(scheme.rbegin(), scheme.rend(), is_in_scheme).base() -
                       scheme.begin());
  scheme.remove_prefix(std::ranges::find_if(scheme, is_letter) - scheme.begin());
  if (after.starts_with("://")) return !scheme.empty() && !contains(kWithoutUsers, scheme);
  const std::string small = lowered(scheme);  // A `Path` keeps only one slash.
  return small.ends_with("http") || small.ends_with("https") || small.ends_with("ftp");
}

/// The place of the "@" that ends the user information which `text` begins with, if it has any.
std::size_t end_of_user(string_view text) {
  const std::size_t last = text.substr(0, next_of(text, "/?#\n")).rfind('@');
  if (last != kNowhere) return last;

  // A password may have a "/" that was not quoted. A port, or a chain's "::", is no password.
  const string_view word = text.substr(0, next_of(text, kSpaces));
  const std::size_t colon = word.find_first_of("/?#@:[");
  if (colon == kNowhere || word[colon] != ':' || word.substr(colon).starts_with("::"))
    return kNowhere;
  const std::size_t past_port = past_digits(word, colon + 1);
  return past_port == word.size() || word[past_port] == '/' ? kNowhere : word.find('@', colon);
}

/// The user information of each URL in the text, without its "@".
std::vector<string_view> users_in(string_view text) {
  std::vector<string_view> users;
  std::size_t taken = 0;
  for (std::size_t at = 0; (at = text.find(":/", at)) != kNowhere; ++at) {
    if (!may_have_user(text.substr(taken, at - taken), text.substr(at))) continue;
    const std::size_t first = at + (text.substr(at).starts_with("://") ? 3 : 2);
    if (const std::size_t size = end_of_user(text.substr(first)); size != kNowhere) {
      users.push_back(text.substr(first, size));
      at = first + size;
      taken = at + 1;
    }
  }
  return users;
}

/// Where a URL's query begins, or else the end.
std::size_t end_of_path(string_view location) {
  return is_url(location) ? next_of(location, "?") : location.size();
}

}  // namespace

bool is_url(string_view location) {
  const std::size_t end = location.find("://");
  if (end == kNowhere) return false;
  string_view scheme = location.substr(0, end);
  for (std::size_t link = 0; (link = scheme.find("::")) != kNowhere;) {
    if (link == 0 || !std::ranges::all_of(scheme.substr(0, link), is_in_word)) return false;
    scheme.remove_prefix(link + 2);
  }
  return !scheme.empty() && is_letter(scheme[0]) && std::ranges::all_of(scheme, is_in_scheme);
}

std::string without_user(string_view text) {
  if (text.find('@') == kNowhere) return std::string(text);
  std::string kept;
  std::size_t first = 0;
  for (const string_view user : users_in(text)) {
    const auto at = static_cast<std::size_t>(user.data() - text.data());
    kept += text.substr(first, at - first);
    first = at + user.size() + 1;
  }
  return kept.append(text.substr(first));
}

std::string without_secrets(string_view text) {
  std::string kept = without_user(text);
  for (std::size_t at = 0; (at = kept.find(":/", at)) != kNowhere;) {
    const string_view before = string_view(kept).substr(0, at);
    if (kept[at + 2] != '/' && !before.ends_with("http") && !before.ends_with("https")) {
      ++at;
      continue;
    }
    at = next_of(kept, "?\n", at);
    if (kept[at] == '?') kept.erase(at, next_of(kept, kSpaces, at) - at);
  }
  return kept;
}

std::string without_secrets_of(string_view url, string_view message) {
  constexpr std::size_t kShortestPiece = 4;  // Replacing less would garble the message around it.
  Names secrets;
  for (const string_view user : users_in(url)) {
    for (const string_view piece : pieces_of(user, ":/?#@")) {
      secrets.push_back(lowered(piece));
      secrets.push_back(lowered(unquoted(piece)));
    }
  }
  std::ranges::sort(secrets, std::greater(), &std::string::size);
  std::string kept = without_secrets(message);
  for (const std::string& secret : secrets) {
    if (secret.size() < kShortestPiece) break;
    for (std::size_t at = 0; (at = lowered(kept).find(secret, at)) != kNowhere; at += 3) {
      kept.replace(at, secret.size(), "...");
    }
  }
  return kept;
}

std::string shown(string_view location) {
  constexpr string_view kHex = "0123456789abcdef";
  const std::string plain = without_secrets(location);
  std::string text;
  for (string_view rest = plain; !rest.empty();) {
    const auto [point, size] = host::first_character(rest);
    const auto byte = static_cast<unsigned char>(rest[0]);
    if (point < 0) {
      text.append("\\udc").append({kHex[byte / 16], kHex[byte % 16]});
    } else {
      text += rest.substr(0, size);
    }
    rest.remove_prefix(size);
  }
  return text;
}

std::string unquoted(string_view text) {
  std::string plain;
  for (std::size_t at = 0; at < text.size(); ++at) {
    unsigned char byte = 0;
    const char* const code = text.data() + at + 1;
    const bool is_quoted = text[at] == '%' && at + 2 < text.size() &&
                           std::from_chars(code, code + 2, byte, 16).ptr == code + 2;
    plain += is_quoted ? static_cast<char>(byte) : text[at];
    at += is_quoted ? 2 : 0;
  }
  return plain;
}

std::string path_of(string_view location) {
  if (!is_url(location)) return std::string(location);
  const std::string url = without_secrets(location);
  return url.substr(next_of(url, "/", url.find("://") + 3));
}

std::string suffix_of(string_view location) {
  const std::string path = path_of(location);
  const std::size_t name = path.find_first_not_of('.', path.rfind('/') + 1);
  const std::size_t dot = path.rfind('.');
  return dot != kNowhere && dot > name ? lowered(string_view(path).substr(dot)) : "";
}

std::string joined(string_view folder, string_view name) {
  const std::size_t end = end_of_path(folder);
  std::string file(without_last_slashes(folder.substr(0, end)));
  return file.append("/").append(name).append(folder.substr(end));
}

std::string folder_of(string_view file) {
  const std::size_t end = end_of_path(file);
  const std::size_t slash = file.substr(0, end).rfind('/');
  return std::string(slash == kNowhere ? "." : file.substr(0, slash)).append(file.substr(end));
}

std::string name_of(string_view file) {
  const string_view path = file.substr(0, end_of_path(file));
  return std::string(path.substr(path.rfind('/') + 1));
}

}  // namespace stepform::corpus

#include <algorithm>
#include <array>
#include <cstring>

#include "host/corpus/file_kinds.hpp"
#include "host/recipe/fields.hpp"
#include "host/recordings/json_members.hpp"
#include "host/recordings/zarr.hpp"

namespace stepform::recordings {
namespace {

/// They turn bytes into numbers and do nothing else. Others, such as `pickle`, may run code.
constexpr std::array kPlainCodecs{"blosc",
                                  "bz2",
                                  "gzip",
                                  "lz4",
                                  "lzma",
                                  "pcodec",
                                  "zfpy",
                                  "zlib",
                                  "zstd",
                                  "astype",
                                  "bitround",
                                  "delta",
                                  "fixedscaleoffset",
                                  "packbits",
                                  "quantize",
                                  "shuffle",
                                  "adler32",
                                  "crc32",
                                  "crc32c",
                                  "fletcher32",
                                  "jenkins_lookup3",
                                  "bytes",
                                  "sharding_indexed",
                                  "transpose"};

std::vector<int64_t> extents_of(const Value& list, int64_t least) {
  std::vector<int64_t> extents;
  for (const Value& extent : items_of(&list)) {
    if (extent.as<int64_t>() == nullptr || *extent.as<int64_t>() < least)
      host::fail(to_string(list), " is not a shape");
    extents.push_back(*extent.as<int64_t>());
  }
  return extents;
}

/// In the order of encoding. A shard's own codecs come before it. `key` holds a codec's name.
void add_codec(const Value* codec, const char* key, Names& names) {
  constexpr std::string_view kLibrary = "numcodecs.";
  if (codec == nullptr || codec->is_null()) return;
  if (const Value* settings = codec->find("configuration")) {
    for (const char* list : {"codecs", "index_codecs"}) {
      for (const Value& inner : items_of(settings->find(list))) add_codec(&inner, key, names);
    }
  }
  const std::string& name = text_of(codec->at(key));
  names.push_back(name.substr(name.starts_with(kLibrary) ? kLibrary.size() : 0));
}

}  // namespace

ZarrArray::ZarrArray(const Value& metadata, int format)
    : shape(extents_of(metadata.at("shape"), 0)) {
  const Value& type = metadata.at(format == 2 ? "dtype" : "data_type");
  dtype = type.as<std::string>() == nullptr ? "O" : text_of(type);
  const Value& grid = format == 2 ? metadata.at("chunks")
                                  : metadata.at("chunk_grid").at("configuration").at("chunk_shape");
  chunk_ = extents_of(grid, std::ranges::count(shape, 0) > 0 ? 0 : 1);
  if (chunk_.size() != shape.size()) host::fail("its chunks and its shape differ in their axes");
  if (!shape.empty()) chunk_rows = std::max<int64_t>(chunk_[0], 1);

  Names codecs;
  if (format == 2) {
    for (const Value& filter : items_of(metadata.find("filters"))) add_codec(&filter, "id", codecs);
    has_whole_rows = codecs.empty() && text_of(metadata.at("order")) == "C" && !shape.empty() &&
                     std::equal(shape.begin() + 1, shape.end(), chunk_.begin() + 1);
    add_codec(metadata.find("compressor"), "id", codecs);
    separator_ = text_or(metadata.find("dimension_separator"), ".");
  } else {
    for (const Value& codec : items_of(&metadata.at("codecs"))) add_codec(&codec, "name", codecs);
    const Value* const encoding = metadata.find("chunk_key_encoding");
    read_key_encoding(encoding == nullptr ? Value{std::string("default")} : *encoding);
  }
  if (separator_ != "." && separator_ != "/") host::fail("its separator is neither '.' nor '/'");
  is_blosc_ = !codecs.empty() && codecs.back() == "blosc";
  const auto odd = std::ranges::find_if(
      codecs, [](const std::string& name) { return !corpus::contains(kPlainCodecs, name); });
  if (odd != codecs.end())
    refusal = "has the codec " + to_string(Value{*odd}) + ", which is never run";
}

void ZarrArray::read_key_encoding(const Value& encoding) {
  const Value* const named = encoding.find("name");
  const std::string& name = text_of(named == nullptr ? encoding : *named);
  if (name != "default" && name != "v2") host::fail("its chunks' keys are of an unknown kind");
  const Value* const settings = encoding.find("configuration");
  separator_ = text_or(settings == nullptr ? nullptr : settings->find("separator"),
                       name == "v2" ? "." : "/");
  if (name == "default") key_prefix_ = "c" + separator_;
}

Names ZarrArray::keys_of(int64_t row) const {
  Names keys{key_prefix_ + std::to_string(row / chunk_rows)};
  for (std::size_t axis = 1; axis < shape.size(); ++axis) {
    Names longer;
    for (const std::string& key : keys) {
      for (int64_t place = 0; place <= (shape[axis] - 1) / std::max<int64_t>(chunk_[axis], 1);
           ++place)
        longer.push_back(key + separator_ + std::to_string(place));
    }
    keys = std::move(longer);
  }
  return keys;
}

void ZarrArray::check_chunk(const std::string& key, std::string_view contents) const {
  constexpr std::size_t kSizeAt = 12;  // Where Blosc's header has the length of the whole buffer.
  std::uint32_t declared = 1;
  if (is_blosc_) declared = kSizeAt + sizeof(declared);
  if (is_blosc_ && contents.size() >= declared)
    std::memcpy(&declared, contents.data() + kSizeAt, sizeof(declared));
  if (contents.size() < declared) host::fail("chunk ", key, " is cut short, or is not a chunk");
}

ZippedStore::ZippedStore(Names files) {
  constexpr std::size_t kMostNamed = 10;
  std::erase_if(files, [](const std::string& file) { return file.starts_with("__MACOSX/"); });
  std::set<std::string> stores;
  for (const std::string& file : files) {
    std::string folder;
    for (std::size_t slash = 0; (slash = file.find('/', folder.size())) != std::string::npos;) {
      folders_[folder].insert(file.substr(folder.size(), slash - folder.size()));
      folder = file.substr(0, slash + 1);
      if (corpus::is_named_as_zarr(folder)) stores.insert(folder);
    }
    if (corpus::contains(corpus::kZarrMetadata, file.substr(folder.size()))) stores.insert(folder);
  }
  Names roots;  // Those that lie in no other. A folder sorts just before what it holds.
  for (const std::string& store : stores) {
    if (roots.empty() || !store.starts_with(roots.back())) roots.push_back(store);
  }
  if (roots.size() != 1) {
    Names& named = roots.empty() ? files : roots;
    if (named.size() > kMostNamed) {
      named.resize(kMostNamed);
      named.emplace_back("...");
    }
    host::fail("it holds ", roots.empty() ? "no store, but: " : "several stores: ",
               named.empty() ? "nothing" : host::joined(named));
  }
  root_ = roots[0];
}

Names ZippedStore::folders(const std::string& folder) const {
  const auto found = folders_.find(root_ + folder);
  return found == folders_.end() ? Names{} : Names(found->second.begin(), found->second.end());
}

}  // namespace stepform::recordings

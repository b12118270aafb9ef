#include <cstdio>
#include <exception>
#include <optional>
#include <string_view>

#include "bindings/torch/library.hpp"
#include "stepform/error.hpp"

namespace stepform::libtorch {
namespace {

/// 2.10. Later releases lay out a kernel's stack as this one does, if they are told to.
constexpr std::uint64_t kStackVersion = 0x020a000000000000;

std::string with_lists_as_tensors(std::string schema) {
  for (const std::string_view list : {"int[]", "float[]"}) {
    for (std::size_t at = schema.find(list); at != std::string::npos; at = schema.find(list)) {
      schema.replace(at, list.size(), "Tensor");
    }
  }
  return schema;
}

std::optional<Library> load() noexcept {
  try {
    Library library;
    define_ops(library);
    return library;
  } catch (const std::exception& error) {
    // There is no caller to throw to.
    std::fprintf(stderr, "%s\n", error.what());
    return std::nullopt;
  }
}

const std::optional<Library> loaded = load();

}  // namespace

Library::Library() {
  LibraryHandle handle = nullptr;
  shim().open_schemas("stepform", __FILE__, __LINE__, &handle);
  schemas_.reset(handle);
  shim().open_kernels("stepform", "CompositeExplicitAutograd", __FILE__, __LINE__, &handle);
  kernels_.reset(handle);
}

void Library::define(const std::string& schema, BoxedKernel kernel, Capture capture) {
  const Shim& torch = shim();
  if (capture == Capture::kSafe) {
    torch.add_schema(schemas_.get(), schema.c_str());
  } else {
    torch.add_uncapturable_schema(schemas_.get(), schema.c_str());
  }
  std::string name = schema.substr(0, schema.find('('));
  if (!torch.get_list_size && schema.find("[]") != std::string::npos) {
    name = "_packed_" + name;
    torch.add_schema(schemas_.get(), ("_packed_" + with_lists_as_tensors(schema)).c_str());
  }
  if (torch.add_versioned_kernel) {
    torch.add_versioned_kernel(kernels_.get(), name.c_str(), kernel, kStackVersion);
  } else {
    torch.add_kernel(kernels_.get(), name.c_str(), kernel);
  }
}

}  // namespace stepform::libtorch

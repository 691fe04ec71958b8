#include "engine/backend/registry.h"

#include <dlfcn.h>

#include <filesystem>
#include <system_error>

#include "absl/strings/str_join.h"
#include "engine/backend/cpu/cpu_backend.h"
#include "engine/backend/module.h"
#include "engine/backend/reference/reference_backend.h"
#include "engine/base/status.h"
#include "spdlog/spdlog.h"

namespace reprise {
namespace {

using BackendOr = absl::StatusOr<std::unique_ptr<Backend>>;

struct Entry {
  std::string_view name;
  BackendOr (*create)(const BackendOptions&);  // Null if it is loaded from a module (module.h).
  bool automatic;                              // Whether "auto" may take it.
};

// Fastest first.
constexpr Entry kBackends[] = {
    {"cuda", nullptr, true},
    {"vulkan", nullptr, true},
    {"cpu", CreateCpuBackend, true},
    {"reference", CreateReferenceBackend, false},
};

// A module is never closed: its objects and its driver's threads may last until the process ends.
BackendOr CreateFromModule(std::string_view name, const BackendOptions& options,
                           bool allow_software) {
  std::error_code error;
  std::filesystem::path path = std::filesystem::read_symlink("/proc/self/exe", error);
  if (error) return absl::InternalError(Cat("cannot find the executable: ", error.message()));
  path.replace_filename(Cat("libreprise_", name, ".so"));
  if (!std::filesystem::exists(path, error)) {
    return absl::UnavailableError(Cat("there is no module ", path.string(),
                                      "; install the package ", "reprise-", name,
                                      ", or build with that back end"));
  }
  void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = module != nullptr ? dlsym(module, "RepriseCreateBackend") : nullptr;
  if (entry == nullptr) return absl::UnavailableError(Cat("its module did not load: ", dlerror()));
  BackendOr backend;
  reinterpret_cast<decltype(&RepriseCreateBackend)>(entry)(options, allow_software, backend);
  return backend;
}

BackendOr CreateOnHost(const Entry& entry, const BackendOptions& options) {
  if (options.device.empty()) return entry.create(options);
  return InvalidArgument("it runs on no card, so --device \"", options.device,
                         "\" cannot be met; leave that out, or choose --backend cuda or vulkan");
}

BackendOr Create(const Entry& entry, const BackendOptions& options, bool is_named) {
  BackendOr backend = entry.create != nullptr ? CreateOnHost(entry, options)
                                              : CreateFromModule(entry.name, options, is_named);
  RETURN_IF_ERROR(WithContext(backend.status(), Cat("back end ", entry.name, " cannot start")));
  return backend;
}

BackendOr CreateFirstThatStarts(const BackendOptions& options) {
  BackendOr backend;
  for (const Entry& entry : kBackends) {
    if (!entry.automatic) continue;
    backend = Create(entry, options, /*is_named=*/false);
    if (backend.ok()) {
      spdlog::info("auto: chose back end {} on {}", entry.name, (*backend)->info().device);
      break;
    }
    if (absl::IsInvalidArgument(backend.status())) break;
    spdlog::info("auto: {}", Cat(backend.status().message()));
  }
  return backend;
}

}  // namespace

std::vector<std::string> BackendNames() {
  std::vector<std::string> names = {std::string(kAutoBackend)};
  for (const Entry& entry : kBackends) names.emplace_back(entry.name);
  return names;
}

BackendOr CreateBackend(std::string_view name, const BackendOptions& options) {
  if (name == kAutoBackend) return CreateFirstThatStarts(options);
  for (const Entry& entry : kBackends) {
    if (entry.name == name) return Create(entry, options, /*is_named=*/true);
  }
  return InvalidArgument("there is no back end \"", name, "\"; choose one of ",
                         absl::StrJoin(BackendNames(), ", "));
}

}  // namespace reprise

#include "engine/checkpoint/family_format.h"

#include "engine/base/status.h"
#include "engine/checkpoint/json_fields.h"

namespace reprise {

absl::StatusOr<int> FindFamily(const std::string& name) {
  std::string names;
  for (int i = 0; i < std::ssize(kFamilies); ++i) {
    if (kFamilies[i].name == name) return i;
    names += Cat(i == 0 ? "\"" : " or \"", kFamilies[i].name, "\"");
  }
  return InvalidArgument("model_type: expected ", names, ", found ", Quoted(name));
}

}  // namespace reprise

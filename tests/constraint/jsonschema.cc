#include "tests/constraint/jsonschema.h"

#include "engine/base/status.h"
#include "tests/constraint/example_schemas.h"
#include "tests/support/paths.h"
#include "tests/support/process.h"

namespace reprise {

absl::Status CheckJsonschemaIsInstalled() {
  // It only looks for the modules, because importing them takes seconds.
  constexpr char kProbe[] =
      "python3 -c 'from importlib.util import find_spec; "
      "assert find_spec(\"jsonschema\") and find_spec(\"rfc3339_validator\")'";
  static const int status = Shell(kProbe).status;
  if (status == 0) return absl::OkStatus();
  return absl::NotFoundError(
      "needs a python3 with jsonschema and its format extras on PATH; scripts/test installs one");
}

absl::StatusOr<std::vector<std::string>> JsonschemaVerdicts(const Documents& documents) {
  const TempFolder folder;
  Save(folder.path() / "documents.json", ToJson(documents));
  const Outcome outcome = Process({"python3", SourcePath("tests/constraint/validate.py"),
                                   folder.path() / "documents.json"})
                              .Wait();
  std::vector<std::string> verdicts = Lines(outcome.out);
  if (outcome.status == 0 && verdicts.size() == documents.size()) return verdicts;
  return absl::InternalError(Cat("expected ", documents.size(),
                                 " verdicts from validate.py, found ", verdicts.size(), ": ",
                                 outcome.err));
}

}  // namespace reprise

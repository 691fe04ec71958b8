// Choosing among a repository's GGUF files by the tag in org/name:TAG.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace reprise {

// What a repository that has only GGUF files gives when no tag is named.
inline constexpr std::string_view kDefaultTag = "Q4_K_M";

// Whether `path` is a language model in GGUF or a part of one, and no projector, draft module or
// importance matrix.
bool IsGgufModelFile(std::string_view path);

// The files of the one model among `paths` that has `tag`, in any letter case, as whole words of
// its path. No tag stands for the only model there is, or else for kDefaultTag. Every part of a
// split model is listed, in order, even one that `paths` lacks. An error lists the tags that there
// are.
absl::StatusOr<std::vector<std::string>> ChooseGguf(const std::vector<std::string>& paths,
                                                    std::string_view tag);

}  // namespace reprise

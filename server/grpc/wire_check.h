// Checks a request's bytes before protobuf parses them. Parsing would silently drop an unknown
// field in a map's entry, and would turn each empty list entry of two bytes into a hundred bytes of
// memory.
#pragma once

#include <google/protobuf/descriptor.h>

#include <cstdint>
#include <span>

#include "absl/status/status.h"

namespace reprise {

// BAD_REQUEST for an unknown field or enum value at any depth, or a list that is too long.
absl::Status CheckWire(std::span<const uint8_t> bytes, const google::protobuf::Descriptor& type);

// The BAD_REQUEST error for bytes that are not a valid message of `type`.
absl::Status MalformedError(const google::protobuf::Descriptor& type);

}  // namespace reprise

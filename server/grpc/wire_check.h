// Looks over a request's bytes before they are parsed. Parsing would drop an unknown field of a
// map's entry without a trace, and would make a hundred bytes in memory of an empty entry of two.
#pragma once

#include <google/protobuf/descriptor.h>

#include <cstdint>
#include <span>

#include "absl/status/status.h"

namespace reprise {

// BAD_REQUEST for an unknown field or enum value at any depth, or a list that is too long.
absl::Status CheckWire(std::span<const uint8_t> bytes, const google::protobuf::Descriptor& type);

// The BAD_REQUEST for bytes that are no message of that type.
absl::Status Malformed(const google::protobuf::Descriptor& type);

}  // namespace reprise

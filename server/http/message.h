// HTTP requests and responses, as plain data.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace reprise {

// All of a request that comes before its body.
struct RequestHead {
  std::string method;
  std::string path;  // Without the query.
  // By lower-case name. The values of a repeated header are joined by commas.
  std::map<std::string, std::string, std::less<>> headers;
  std::optional<uint64_t> content_length;
  bool is_http_1_0 = false;
  bool keep_alive = false;

  // The header's value, or "".
  std::string_view Header(std::string_view name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? std::string_view() : found->second;
  }
};

// No name or value may have a line break.
using HeaderList = std::vector<std::pair<std::string, std::string>>;

struct Response {
  int status = 200;
  HeaderList headers;
  std::string body;
};

}  // namespace reprise

#include "engine/chat/jinja/json.h"

#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/base/utf8.h"
#include "nlohmann/json.hpp"

namespace reprise::jinja {
namespace {

// Builds the value from the parser's events, with no recursion.
class Reader : public nlohmann::json_sax<nlohmann::json> {
 public:
  absl::StatusOr<Value> Read(std::string_view text) && {
    nlohmann::json::sax_parse(text, this);
    return std::move(result_);
  }

  bool null() override { return Add(Value(None())); }
  bool boolean(bool flag) override { return Add(Value(flag)); }
  bool number_integer(int64_t integer) override { return Add(Value(integer)); }
  bool number_unsigned(uint64_t integer) override {
    if (integer > std::numeric_limits<int64_t>::max()) return Add(Value(LongInteger{Cat(integer)}));
    return Add(Value(static_cast<int64_t>(integer)));
  }
  bool number_float(double number, const std::string& text) override {
    return Add(text.find_first_of(".eE") == text.npos ? Value(LongInteger{text}) : Value(number));
  }
  bool string(std::string& text) override { return Add(Value(MarkedText(text, Origin::kRequest))); }
  bool binary(binary_t&) override { return false; }

  bool start_array(size_t) override { return Open(/*is_object=*/false); }
  bool end_array() override { return Close(Value(std::move(open_.back().list))); }
  bool start_object(size_t) override { return Open(/*is_object=*/true); }
  bool end_object() override { return Close(Value(std::move(open_.back().dict))); }

  // As in Python, a repeated key keeps its first position and takes its last value.
  bool key(std::string& key) override {
    Container& object = open_.back();
    const auto [place, is_new] = object.index_of_key.try_emplace(key, object.dict.size());
    if (is_new) object.dict.emplace_back(MarkedText(key, Origin::kRequest), Value());
    object.current_index = place->second;
    return true;
  }

  bool parse_error(size_t, const std::string&, const nlohmann::json::exception& error) override {
    const std::string_view what = error.what();  // "[json.exception.KIND] MESSAGE"
    return Fail(InvalidArgument("not valid JSON: ",
                                Excerpt(Utf8Stream().Add(what.substr(what.find(' ') + 1)), 200)));
  }

 private:
  struct Container {
    bool is_object = false;
    List list;
    Dict dict;
    absl::flat_hash_map<std::string, size_t> index_of_key;  // Indices into `dict`.
    size_t current_index = 0;  // The entry that the next value belongs to.
  };

  bool Open(bool is_object) {
    if (open_.size() == kMaxJsonDepth) {
      return Fail(InvalidArgument("nested deeper than the limit of ", kMaxJsonDepth, " levels at ",
                                  Excerpt(Path(), 100)));
    }
    open_.push_back({.is_object = is_object});
    return true;
  }

  bool Close(Value container) {
    open_.pop_back();
    return Add(std::move(container));
  }

  bool Add(Value value) {
    if (++values_ > kMaxElements) {
      return Fail(InvalidArgument("more values than the limit of ", kMaxElements));
    }
    if (open_.empty()) {
      result_ = std::move(value);
    } else if (Container& parent = open_.back(); parent.is_object) {
      parent.dict[parent.current_index].second = std::move(value);
    } else {
      parent.list.push_back(std::move(value));
    }
    return true;
  }

  bool Fail(const absl::Status& status) {
    result_ = status;
    return false;
  }

  std::string Path() const {
    std::string path = "#";
    for (const Container& parent : open_) {
      path += parent.is_object
                  ? Cat("/", parent.dict[parent.current_index].first.As<MarkedText>()->view())
                  : Cat("/", parent.list.size());
    }
    return path;
  }

  std::vector<Container> open_;
  size_t values_ = 0;
  absl::StatusOr<Value> result_;
};

}  // namespace

absl::StatusOr<Value> ReadJsonObject(std::string_view text) {
  ASSIGN_OR_RETURN(Value value, Reader().Read(text));
  if (value.Is<Dict>()) return value;
  return InvalidArgument("expected a JSON object, found ", value.TypeName());
}

}  // namespace reprise::jinja

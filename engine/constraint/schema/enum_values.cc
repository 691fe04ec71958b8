#include "engine/constraint/schema/enum_values.h"

#include <cmath>
#include <utility>

#include "engine/base/status.h"
#include "engine/base/utf8.h"

namespace reprise::constraint {
namespace {

using Kind = JsonValue::Kind;

// A schema that only the array or object `container` meets.
absl::StatusOr<const Schema*> Exactly(const JsonValue& container,
                                      absl::FunctionRef<Schema&()> new_schema,
                                      const Budget& budget) {
  RETURN_IF_ERROR(budget.Check());
  Schema& schema = new_schema();
  const int32_t size = container.children.size();
  const bool is_array = container.kind == Kind::kArray;
  schema.scalars.types = is_array ? kArrayType : kObjectType;
  (is_array ? schema.item_count : schema.property_count) = {size, size};
  for (const JsonValue& child : container.children) {
    if (child.is_repeated)
      return InvalidArgument("the key \"", Excerpt(child.key), "\" comes twice");
    Schema& value = new_schema();
    ASSIGN_OR_RETURN(value.any_of.emplace_back(),
                     EnumAsAlternatives({&child, 1}, new_schema, budget));
    if (is_array) {
      schema.prefix_items.push_back(&value);
    } else {
      schema.properties[child.key] = &value;
      schema.property_order.push_back(child.key);
      schema.RequireAnywhere(child.key);
    }
  }
  return &schema;
}

}  // namespace

absl::StatusOr<Alternatives> EnumAsAlternatives(std::span<const JsonValue> values,
                                                absl::FunctionRef<Schema&()> new_schema,
                                                const Budget& budget) {
  RETURN_IF_ERROR(budget.Check());
  Schema& scalars = new_schema();
  Alternatives alternatives = {{&scalars}};
  std::set<std::string> strings;
  std::set<Number> numbers;
  int types = 0;
  for (const JsonValue& value : values) {
    if (value.kind == Kind::kNull) types |= kNullType;
    if (value.kind == Kind::kBoolean) types |= value.boolean ? kTrueType : kFalseType;
    if (value.kind == Kind::kString) strings.insert(value.string);
    if (value.kind == Kind::kNumber) numbers.insert(value.number);
    if (std::abs(value.number) >= 0x1p64L) {
      return InvalidArgument("a number is past the limit of 2^64");
    }
    if (value.kind >= Kind::kArray) {
      ASSIGN_OR_RETURN(alternatives.options.emplace_back(), Exactly(value, new_schema, budget));
    }
  }
  scalars.scalars.types =
      types | (strings.empty() ? 0 : kStringType) | (numbers.empty() ? 0 : kNumberTypes);
  scalars.scalars.strings.enum_values = std::make_shared<std::set<std::string>>(std::move(strings));
  scalars.scalars.numbers.enum_values = std::move(numbers);
  return alternatives;
}

}  // namespace reprise::constraint

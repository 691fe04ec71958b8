#include "engine/checkpoint/packed/activation_order.h"

#include <algorithm>
#include <span>

#include "engine/base/status.h"
#include "kernels/arithmetic.h"

namespace reprise {

absl::StatusOr<std::shared_ptr<ActivationOrder>> ActivationOrder::Find(const PackedModule& module,
                                                                       int64_t group_size) {
  auto order = std::make_shared<ActivationOrder>();
  order->name_ = module.column_groups;
  order->width_ = module.shape.width;
  order->group_size_ = group_size;
  const Packing::Share share =
      group_size < order->width_ ? module.packing.activation_order : Packing::kNoModule;
  if (share == Packing::kEveryModule || module.tensors.Has(order->name_)) {
    ASSIGN_OR_RETURN(order->tensor_,
                     module.tensors.FindRaw(order->name_, {"I32"}, {order->width_}));
    order->has_order_ = share != Packing::kNoModule;
  }
  return order;
}

absl::Status ActivationOrder::Sort() {
  if (!tensor_) return absl::OkStatus();
  const StoredTensor& tensor = *tensor_;
  std::vector<int32_t> group_of(width_);
  RETURN_IF_ERROR(tensor.file->Read(tensor.offset, std::as_writable_bytes(std::span(group_of))));
  std::vector<int64_t> members(CeilDiv(width_, group_size_));
  if (has_order_) columns_.resize(width_);
  for (int32_t column = 0; column < width_; ++column) {
    const int32_t group = group_of[column];
    if (group < 0 || group >= std::ssize(members)) {
      return Unexpected(name_, tensor, "groups from 0 to ", members.size() - 1, ", found ", group);
    }
    const int64_t place = group * group_size_ + members[group]++;
    if (place >= std::min((group + 1) * group_size_, width_)) {
      return Unexpected(name_, tensor, "groups of ", group_size_, " columns, found more in group ",
                        group);
    }
    if (has_order_) {
      columns_[place] = column;
    } else if (place != column) {
      return Unexpected(name_, tensor, "the groups in order, as config.json states no activation ",
                        "order, found column ", column, " in group ", group);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<const std::vector<int32_t>*> ActivationOrder::Columns() {
  std::call_once(sorted_, [this] { status_ = Sort(); });
  RETURN_IF_ERROR(status_);
  return &columns_;
}

std::shared_ptr<const WeightSource> ActivationOrder::AsWeight() {
  if (!has_order_) return nullptr;
  const auto read = [self = shared_from_this()](int64_t /*first_row*/, int64_t rows,
                                                std::byte* out) {
    ASSIGN_OR_RETURN(const std::vector<int32_t>* const columns, self->Columns());
    if (rows > 0) Encode(Encoding::kF32, std::vector<float>(columns->begin(), columns->end()), out);
    return absl::OkStatus();
  };
  return std::make_shared<const WeightSource>(WeightSource{{1, width_}, Encoding::kF32, read});
}

}  // namespace reprise

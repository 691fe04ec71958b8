// With activation order, the columns of a group are scattered over the row, and the tensor g_idx
// gives each column's group. A stable sort by g_idx brings each group together.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/checkpoint/packed/formats.h"

namespace reprise {

// Whether a module has an order follows from the settings and the headers, because the graph is
// recorded before any tensor is read.
class ActivationOrder : public std::enable_shared_from_this<ActivationOrder> {
 public:
  static absl::StatusOr<std::shared_ptr<ActivationOrder>> Find(const PackedModule& module,
                                                               int64_t group_size);

  // The file's columns in sorted order, or an empty list if the module has no order. The first call
  // reads and checks g_idx. Several threads may call it at once.
  absl::StatusOr<const std::vector<int32_t>*> Columns();

  // For WeightSource::column_order. Null if the module has no order.
  std::shared_ptr<const WeightSource> AsWeight();

 private:
  absl::Status Sort();

  std::string name_;
  std::optional<StoredTensor> tensor_;
  int64_t width_ = 0, group_size_ = 0;
  bool has_order_ = false;

  std::once_flag sorted_;
  absl::Status status_;
  std::vector<int32_t> columns_;
};

}  // namespace reprise

// Reads tensors that are stored transposed. A row of the result is a column in the file, which
// would take a read for each value. So a band of columns is read and transposed at once, by all the
// threads that ask for it, and kept until each of its rows has been read.
#pragma once

#include <cstdint>
#include <list>
#include <memory>

#include "engine/base/mutex.h"
#include "engine/checkpoint/packed/stored_rows.h"

namespace reprise {

// The tensors of a checkpoint share one Transposer, which bounds the memory of their bands.
class Transposer : public std::enable_shared_from_this<Transposer> {
 public:
  // Of the tensor in the file.
  struct Layout {
    int64_t rows = 0, columns = 0;
    int bits = 0;  // Of a value: 4, 16 or 32. Rows of 4-bit values are padded to 32 bits.
    // Whether each 32 bits hold four even columns and then four odd ones, as in AWQ.
    bool has_even_columns_first = false;
    // Added to each 32 bits of 4-bit values as one number, so a value may carry into the next.
    uint32_t word_addend = 0;

    // The size of a row of the result, which is padded in the same way.
    int64_t column_bytes() const;
  };

  // Row i of the result is column i of `tensor`. The Transposer must be owned by a shared_ptr.
  StoredRows ColumnsOf(const StoredTensor& tensor, Layout layout);

 private:
  struct Source;
  class Band;

  // Returns the band that starts at `first_column`, and counts `columns` of it as read.
  std::shared_ptr<Band> Take(const std::shared_ptr<const Source>& source, int64_t first_column,
                             int64_t columns);

  struct Kept {
    std::shared_ptr<Band> band;
    int64_t unread_columns;
  };

  Mutex mutex_;
  std::list<Kept> kept_ ABSL_GUARDED_BY(mutex_);  // The most recently used first.
  int64_t kept_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace reprise

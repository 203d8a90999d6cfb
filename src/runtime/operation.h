// One call of a kernel-backed function: where it runs, and what it may do there whichever place that is.
#pragma once

#include <algorithm>
#include <optional>
#include <string_view>

#include "base/threads.h"
#include "runtime/arrays.h"
#include "runtime/cuda.h"
#include "runtime/steps.h"

namespace featcache {

template <class Step>
void launch_step(int64_t count, const Step& step, Stream stream);
template <class Step>
void launch_step(const Groups& groups, const Step& step, Stream stream);

/// On a device, that device is current while it lives, and all work is queued on the stream.
class Operation {
 public:
  /// Runs where an operand lies. `name` and `subject` are literals for messages, such as "spmm" and "the graph is".
  Operation(const char* name, Placement operand, const char* subject, Stream stream);

  /// The CPU or a device.
  [[nodiscard]] Placement where() const { return where_; }
  [[nodiscard]] bool on_device() const { return where_.on_device(); }
  [[nodiscard]] Stream stream() const { return stream_; }

  /// Throws unless the work can use memory that lies there. Messages say "{what} {verb} on".
  void require_here(Placement operand, std::string_view what, std::string_view verb) const;
  /// The same, and keeps a pooled array from being reused while the work is queued.
  void use(const ArrayView& array, std::string_view what, std::string_view verb) const;

  /// Whether the work is being recorded in a CUDA graph.
  [[nodiscard]] bool is_captured() const { return on_device() && cuda::stream_info(stream_).capturing; }
  /// Throws, with the operation's name and the reason, if its stream is being captured in a CUDA graph. The methods
  /// below that a graph cannot hold call it themselves.
  void refuse_capture(std::string_view reason) const;

  /// An array that may outlive the operation.
  [[nodiscard]] Array empty(Shape shape, DType dtype) const;
  /// An array that does not.
  [[nodiscard]] Array scratch(Shape shape, DType dtype) const;
  /// Scratch for `count` records of a trivial type.
  template <class T>
  [[nodiscard]] Array records(int64_t count) const {
    return scratch({count}, {DType::Kind::kOpaque, sizeof(T)});
  }
  /// Fills a packed array with zero bytes, and returns it.
  [[nodiscard]] Array zeroed(Array array) const;
  /// A copy here. It does not block.
  template <class T>
  [[nodiscard]] Array upload(const std::vector<T>& values) const {
    return upload(values.data(), std::ssize(values),
                  std::is_same_v<T, int64_t> ? kInt64 : DType{DType::Kind::kOpaque, sizeof(T)});
  }
  /// The value at an address here. It waits for the work that is queued.
  template <class T>
  [[nodiscard]] T fetch(const T* address) const {
    T value;
    fetch(&value, address, sizeof value);
    return value;
  }
  [[nodiscard]] int64_t fetch(const IdSpan& ids, int64_t position) const;

  /// Replaces each of the packed int64 `counts` by the sum of those before it, and waits for the last of those sums.
  [[nodiscard]] int64_t scan(const Array& counts) const;

  /// Calls step(item) for each item below `count`. `cost` is an item's work in units of a few loads and stores.
  template <class Step>
  void for_each(int64_t count, const Step& step, int64_t cost = 1) const {
    if (!on_device()) {
      parallel_for(count, kItemsPerTask / std::max<int64_t>(cost, 1), [&step](int64_t begin, int64_t end) {
        const Step own = step;  // Stores cannot alias a copy, so its members stay in registers.
        for (int64_t item = begin; item < end; ++item) own(item);
      });
    } else if constexpr (cuda::kBuilt) {
      launch_step(count, step, stream_);
    }
  }

  /// Calls step(group, item) for each item. A large group is shared among threads.
  template <class Step>
  void for_each(const Groups& groups, const Step& step) const {
    if (!on_device()) {
      parallel_for(groups.items, kItemsPerTask, [&](int64_t item, int64_t end) {
        const Step own = step;
        for (int64_t group = owner_of_edge(groups.offsets, groups.count, item); item < end; ++group) {
          for (const int64_t stop = std::min(end, groups.offsets[group + 1]); item < stop; ++item) own(group, item);
        }
      });
    } else if constexpr (cuda::kBuilt) {
      launch_step(groups, step, stream_);
    }
  }

 private:
  static constexpr int64_t kItemsPerTask = int64_t{1} << 15;

  [[nodiscard]] Array upload(const void* values, int64_t count, DType dtype) const;
  void fetch(void* to, const void* from, int64_t bytes) const;

  const char* name_;
  Placement operand_;
  const char* subject_;
  Placement where_;
  Stream stream_;
  std::optional<cuda::DeviceScope> scope_;
};

}  // namespace featcache

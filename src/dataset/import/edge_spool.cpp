#include "dataset/import/edge_spool.h"

#include <algorithm>
#include <utility>

namespace featcache {
namespace {

constexpr size_t kEndsPerBlock = size_t{1} << 16;

}  // namespace

void EdgeSpool::add(std::span<const int64_t> ends) {
  std::vector<uint32_t> narrowed;
  for (size_t at = 0; at < ends.size(); at += kEndsPerBlock) {
    const std::span block = ends.subspan(at, std::min(kEndsPerBlock, ends.size() - at));
    for (size_t i = 1; destinations_ascend_ && i < block.size(); i += 2)
      destinations_ascend_ = std::exchange(last_destination_, block[i]) <= block[i];
    int64_t bits = 0;
    for (const int64_t id : block) bits |= id;
    const bool narrow = bits <= UINT32_MAX;
    if (narrow) narrowed.assign(block.begin(), block.end());
    file_.append(narrow ? static_cast<const void*>(narrowed.data()) : block.data(),
                 std::ssize(block) * (narrow ? 4 : 8));
    blocks_.push_back({std::ssize(block), narrow});
    count_ += std::ssize(block) / 2;
  }
}

void EdgeSpool::for_each_block(const std::function<void(std::span<const int64_t>)>& visit, bool last_time) const {
  constexpr int64_t kDiscardBytes = int64_t{64} << 20;
  int64_t discarded = 0;
  std::vector<uint32_t> narrowed(kEndsPerBlock);
  std::vector<int64_t> ends(kEndsPerBlock);
  int64_t offset = 0;
  for (const Block& block : blocks_) {
    const int64_t bytes = block.ends * (block.narrow ? 4 : 8);
    file_.read(block.narrow ? static_cast<void*>(narrowed.data()) : ends.data(), bytes, offset);
    if (block.narrow) std::copy_n(narrowed.begin(), block.ends, ends.begin());
    offset += bytes;
    if (last_time && offset - discarded >= kDiscardBytes)
      file_.discard(std::exchange(discarded, discarded + kDiscardBytes), kDiscardBytes);
    visit(std::span(ends).first(block.ends));
  }
}

}  // namespace featcache

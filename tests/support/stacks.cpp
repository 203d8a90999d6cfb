#include "support/stacks.h"

#include <algorithm>
#include <cstring>

#include "cache/host/host_cache.h"
#include "runtime/arrays.h"
#include "support/table_kinds.h"
#include "table/stored_features.h"

namespace featcache::test {

Stack::Stack(std::string layers, const Array& table, Access access)
    : layers_(std::move(layers)),
      table_(access == Access::kUpdatable ? Array::copy_of(table) : table),
      access_(access) {
  reopen();
}

void Stack::reopen() {
  tiers_.clear();
  for (std::string rest = layers_; !rest.empty();) {
    const size_t slash = rest.rfind('/');
    const std::string layer = rest.substr(slash + 1);
    tiers_.push_back(tiers_.empty() ? open_bottom(layer) : open_cache(layer));
    rest.resize(slash == std::string::npos ? 0 : slash);
  }
}

void Stack::discard() {
  tiers_.clear();
  std::filesystem::remove_all(updates());
  file_.clear();
}

std::shared_ptr<Feature> Stack::open_bottom(const std::string& kind) {
  if (kind == "pinned" || kind == "device") table_ = table_.to(kind == "pinned" ? "pinned" : "cuda:0");
  if (kind == "managed") table_ = managed_copy(table_);
  if (kind == "pageable" || table_.placement() != Placement::cpu()) return MemoryFeature::create(table_);

  if (std::ranges::find(kFileKinds, kind) != std::end(kFileKinds)) return save_as(kind, table_, folder_).open();

  const bool first_time = file_.empty();
  if (kind == "kv") {
    file_ = folder_ / "kv";
    auto kv = open_kv_feature(file_, {row_shape_of(table_.shape()), table_.dtype()}, control_.database().files());
    if (first_time) kv->update(ids_from(0, table_.shape()[0]), table_);
    return kv;
  }
  if (first_time) file_ = folder_.save(table_);
  const DiskOptions options{.io_backend = kind == "pread" ? IoBackend::kPread : IoBackend::kAuto,
                            .direct_io = kind != "buffered",
                            .updates = access_ == Access::kUpdatable ? folder_ / "updates" : ""};
  return access_ == Access::kUpdatable ? control_.open(file_, options) : DiskFeature::open(file_, options);
}

std::shared_ptr<Feature> Stack::open_cache(const std::string& layer) const {
  const size_t size_start = layer.find(':') + 1;
  Capacity capacity = layer.substr(size_start, layer.find(':', size_start) - size_start);
  if (top()->num_rows() == Feature::kNoRowCount) capacity = capacity.bytes(byte_size(table_.shape(), table_.dtype()));
  const Policy policy = layer.ends_with(":lru") ? Policy::kLru : Policy::kLfu;
  if (layer.starts_with("back")) return create_write_back_cache(top(), capacity, {policy}, /*batch_bytes=*/8 << 10);
  if (layer.starts_with("gpu"))
    return GpuCache::create(top(), capacity, {.policy = policy, .write_back = layer.starts_with("gpuback")});
  return HostCache::create(top(), capacity, {policy, layer.starts_with("host")});
}

std::vector<std::string> updatable_stacks() {
  std::vector<std::string> stacks = stacks_under_test();
  const auto kv_stacks =
      target().on_device() ? std::array{"gpu:30%/kv", "gpu:10%:lru/host:30%/kv"} : std::array{"kv", "host:30%/kv"};
  stacks.insert(stacks.end(), kv_stacks.begin(), kv_stacks.end());
  return stacks;
}

std::vector<std::string> with_write_back(std::vector<std::string> stacks) {
  if (target().on_device()) {
    stacks.emplace_back("gpu:10%/back:30%/disk");
  } else {
    stacks.insert(stacks.end(), {"back:30%/disk", "host:10%:lru/back:50%/kv"});
  }
  return stacks;
}

std::string stack_name(const testing::TestParamInfo<std::string>& stack) {
  std::string name = stack.param;
  std::ranges::replace_if(name, [](char letter) { return std::isalnum(letter) == 0; }, '_');
  return name;
}

void apply_to(const Array& table, const Ids& ids, const ArrayView& values) {
  const std::string bytes = bytes_of(values);
  const int64_t row_bytes = byte_size(row_shape_of(table.shape()), table.dtype());
  for (int64_t i = 0; i < std::ssize(ids); ++i) std::memcpy(rows_of(table)[ids[i]], &bytes[i * row_bytes], row_bytes);
}

}  // namespace featcache::test

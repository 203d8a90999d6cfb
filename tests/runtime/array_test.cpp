#include "runtime/arrays.h"
#include "support/tables.h"

namespace featcache::test {
namespace {

TEST(Array, CopiesAnyStridesToAPackedArray) {
  const Array values = ids_from(0, 12);
  const auto packed = [](const Array& view) { return ids_of(reshaped(Array::copy_of(view), {view.size()})); };
  EXPECT_EQ(packed(relaid(values, 0, kInt64, {2, 3}, {8, 32})), (Ids{0, 4, 8, 1, 5, 9}));
  EXPECT_EQ(packed(relaid(values, 88, kInt64, {3}, {-16})), (Ids{11, 9, 7}));
  EXPECT_EQ(packed(relaid(values, 8, kInt64, {2, 2}, {0, 8})), (Ids{1, 2, 1, 2}));
  EXPECT_EQ(packed(relaid(values, 40, kInt64, {}, {})), Ids{5});
}

TEST(Array, KeepsItsOwnerAliveAndRespectsReadOnlyViews) {
  auto owner = std::make_shared<Ids>(ids_from(0, 3));
  const std::weak_ptr<Ids> watcher = owner;
  std::optional<Array> array = Array::borrow(ArrayView(*owner), owner);
  owner.reset();
  EXPECT_EQ(array->values<int64_t>()[2], 2);
  EXPECT_RAISES(ValueError, array->mutable_view(), "read-only");
  EXPECT_RAISES(ValueError, array->values<float>(), "int64", "float32");
  array.reset();
  EXPECT_TRUE(watcher.expired());
}

TEST(Array, RejectsImpossibleShapes) {
  EXPECT_RAISES(ValueError, Array::empty({2, -1}, kFloat32), "(2, -1)");
  EXPECT_RAISES(ValueError, Array::empty({int64_t{1} << 40, int64_t{1} << 40}, kFloat32), "too large");
  EXPECT_RAISES(MemoryError, Array::empty({int64_t{1} << 58}, kUInt8), "cannot allocate");
  EXPECT_RAISES(ValueError, ArrayView(nullptr, kFloat32, {1}), "null");
}

TEST(Array, ReusesTheMemoryOfADroppedArrayOfSimilarSize) {
  const void* first = Array::empty({77'000'000}, kUInt8).data();
  EXPECT_EQ(Array::empty({76'900'000}, kUInt8).data(), first);
}

TEST(Placement, IsParsedFromItsName) {
  for (const char* name : {"cpu", "pinned", "cuda:0", "cuda:12"}) EXPECT_EQ(Placement(name).name(), name);
  EXPECT_EQ(Placement("cuda"), Placement::cuda(0));
  for (const char* name : {"", "gpu", "cuda:", "cuda:-1", "cuda:1x", "cuda:99999999999"})
    EXPECT_RAISES(ValueError, Placement(name), "not a device");
}

TEST(Placement, AnAbsentGpuIsADeviceError) {
  EXPECT_RAISES(DeviceError, Array::empty({1}, kFloat32, "cuda:999"), "cuda:999");
  EXPECT_RAISES(DeviceError, GpuCache::create(MemoryFeature::create(make_table({2, 2})), 100, {.device = 999}),
                "cuda:999");
}

}  // namespace
}  // namespace featcache::test

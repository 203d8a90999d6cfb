#include <algorithm>

#include "runtime/arrays.h"
#include "support/placed.h"

namespace featcache::test {
namespace {

using Entry = std::array<int64_t, 3>;

Array index_array(const std::vector<Entry>& entries, DType dtype = kInt64) {
  Ids ids;
  for (const Entry& entry : entries) ids.insert(ids.end(), entry.begin(), entry.end());
  // Transposed, as torch.nonzero gives it.
  return relaid(placed_ids(ids, dtype), 0, dtype, {3, std::ssize(entries)}, {dtype.bytes, 3 * dtype.bytes});
}

void expect_dense_product(Dice& dice, const std::vector<Entry>& entries, const Shape& shape, int64_t width,
                          DType dtype) {
  SCOPED_TRACE(shape_text(shape) + " x " + std::to_string(width) + " " + dtype.name() + ", " +
               std::to_string(entries.size()));
  const int64_t count = std::ssize(entries);
  const Values values = dice.coarse(count);
  const Values dense = dice.coarse(shape[0] * shape[2] * width);
  const Values grad = dice.coarse(shape[0] * shape[1] * width);
  EdgeList block_diagonal{{}, {}, shape[0] * shape[2], shape[0] * shape[1]};
  for (const auto& [matrix, row, column] : entries) {
    block_diagonal.src.push_back(matrix * shape[2] + column);
    block_diagonal.dst.push_back(matrix * shape[1] + row);
  }
  const Aggregated expected = aggregate(block_diagonal, dense, width, values, 1, Reduce::kSum, grad);

  const Array indices = index_array(entries, dice.one_of({kInt32, kInt64}));
  const Array v = placed_floats(values, dice.one_of({dtype, kFloat32}), {count});
  const Array x = placed_floats(dense, dtype, {shape[0], shape[2], width});
  const Array g = placed_floats(grad, dtype, {shape[0], shape[1], width});
  const Array out = sparse_bmm(indices, v, shape, x);
  EXPECT_EQ(out.shape(), g.shape());
  EXPECT_EQ(out.placement(), target());
  EXPECT_TRUE(are_close(out, expected.out));
  EXPECT_TRUE(are_close(sparse_bmm_dense_grad(indices, v, shape, g), expected.rows_grad));
  EXPECT_TRUE(are_close(sparse_bmm_values_grad(indices, shape, x, g), expected.weights_grad));
}

TEST(SparseBmm, TheFirstMatrixMayBeEmpty) {
  const Array out = sparse_bmm(index_array({{1, 0, 0}}), placed_floats({1}, kFloat32, {1}), {2, 1, 1},
                               placed_floats({3, 4, 5, 6}, kFloat32, {2, 1, 2}));
  EXPECT_TRUE(are_close(out, {0, 0, 5, 6}));
}

TEST(SparseBmm, AnyMatricesMayBeEmpty) {
  Dice dice(21);
  for (int filled = 0; filled < 8; ++filled) {
    std::vector<Entry> entries;
    for (const int64_t matrix : {0, 1, 2}) {
      if ((filled >> matrix & 1) != 0) entries.insert(entries.end(), {{matrix, 0, 2}, {matrix, 1, 0}});
    }
    expect_dense_product(dice, entries, {3, 2, 3}, 5, kFloat32);
    std::ranges::reverse(entries);
    expect_dense_product(dice, entries, {3, 2, 3}, 5, kFloat32);
  }
  for (const Shape& shape : {Shape{0, 2, 3}, Shape{2, 0, 3}, Shape{2, 3, 0}})
    expect_dense_product(dice, {}, shape, 4, kFloat32);
  expect_dense_product(dice, {{0, 1, 1}}, {1, 2, 2}, 0, kFloat32);
}

TEST(SparseBmm, UnsortedAndRepeatedEntriesGiveTheDenseProduct) {
  Dice dice(22);
  for (const DType dtype : kFloatTypes) {
    for (const int64_t count : {1, 9, 80, 4000}) {
      const Shape shape{dice.between(1, 4), dice.between(1, count > 100 ? 2 : 9), dice.between(1, 9)};
      std::vector<Entry> entries(count);
      for (Entry& entry : entries)
        entry = {dice.between(0, shape[0] - 1), dice.between(0, shape[1] - 1), dice.between(0, shape[2] - 1)};
      if (dice.between(0, 2) == 0) std::ranges::sort(entries);
      expect_dense_product(dice, entries, shape, dice.one_of({1, 7, 16, 40}), dtype);
    }
  }
}

TEST(SparseBmm, ManyEntriesMayLoseTheirOrderAnywhere) {
  if (target().on_device()) GTEST_SKIP() << "this is about the CPU's tasks";
  Dice dice(23);
  const Shape shape{5, 4000, 6};
  std::vector<Entry> sorted(70'000);
  for (Entry& entry : sorted) entry = {dice.one_of({1, 3}), dice.between(0, 3999), dice.between(0, 5)};
  std::ranges::sort(sorted);
  expect_dense_product(dice, sorted, shape, 2, kFloat32);
  for (const size_t at : {0, 32'767, 32'768, 40'000, 69'999}) {
    for (const Entry& stray : {Entry{0, 0, 0}, {4, 3999, 5}}) {
      std::vector<Entry> entries = sorted;
      entries[at] = stray;
      expect_dense_product(dice, entries, shape, 2, kFloat32);
    }
    for (const int axis : {0, 1, 2}) {
      std::vector<Entry> entries = sorted;
      entries[at][axis] = shape[axis];
      EXPECT_RAISES(IndexError,
                    sparse_bmm(index_array(entries), placed_floats(Values(70'000), kFloat32, {70'000}), shape,
                               placed_floats(Values(30), kFloat32, {5, 6, 1})),
                    "entry " + std::to_string(at) + " ");
    }
  }
}

TEST(SparseBmm, MatricesMayBeColumnSlicesOrHaveNoAddress) {
  const Array wide = placed_floats({1, 0, 2, 0, 3, 0, 4, 0}, kFloat32, {2, 2, 2});
  const auto column = [&](int64_t i) { return relaid(wide, 4 * i, kFloat32, {2, 2, 1}, {16, 8, 4}); };
  const Array indices = index_array({{1, 0, 1}, {0, 1, 0}});
  const Array values = placed_floats({10, 100}, kFloat32, {2});
  sparse_bmm_into(indices, values, {2, 2, 2}, column(0), column(1).mutable_view());
  EXPECT_TRUE(are_close(wide, {1, 0, 2, 100, 3, 40, 4, 0}));
  EXPECT_RAISES(ValueError, sparse_bmm_into(indices, values, {2, 2, 2}, column(0), column(0).mutable_view()),
                "overlaps");
  EXPECT_EQ(sparse_bmm(indices, values, {2, 2, 2}, ArrayView(nullptr, kFloat32, {2, 2, 0})).placement(), target());
}

TEST(SparseBmm, RejectsBadEntriesAndLeavesTheOutputAlone) {
  const Array values = placed_floats({1, 1}, kFloat32, {2});
  const Array dense = placed_floats(Values(2 * 4 * 2, 1), kFloat32, {2, 4, 2});
  const Array out = placed_floats(Values(2 * 3 * 2, 7), kFloat32, {2, 3, 2});
  for (const Entry& bad : {Entry{2, 0, 0}, {0, 3, 0}, {0, 0, 4}, {-1, 0, 0}, {1, -1, 0}, {1, 0, INT64_MIN}}) {
    EXPECT_RAISES(IndexError,
                  sparse_bmm_into(index_array({{0, 0, 0}, bad}), values, {2, 3, 4}, dense, out.mutable_view()),
                  "entry 1", shape_text({bad.begin(), bad.end()}), "(2, 3, 4)");
  }
  EXPECT_TRUE(are_close(out, Values(12, 7)));

  const Array indices = index_array({{0, 0, 0}, {1, 2, 3}});
  EXPECT_RAISES(ValueError, sparse_bmm(indices, values, {3, 4}, dense), "(B, M, K)");
  EXPECT_RAISES(ValueError, sparse_bmm(indices, values, {2, -3, 4}, dense), "negative");
  EXPECT_RAISES(ValueError, sparse_bmm(indices, values, {2, INT64_MAX, 4}, dense), "too large");
  EXPECT_RAISES(ValueError, sparse_bmm(indices, values, {2, 3, 5}, dense), "(2, 4, 2)", "(2, 5, N)");
  EXPECT_RAISES(ValueError, sparse_bmm(slice(indices, 0, 2), values, {2, 3, 4}, dense), "(3, N)", "(2, 2)");
  EXPECT_RAISES(ValueError, sparse_bmm(indices, slice(values, 0, 1), {2, 3, 4}, dense), "2 entries", "1 rows");
  EXPECT_RAISES(ValueError, sparse_bmm(indices, values, {2, 3, 4}, relaid(dense, 0, kFloat32, {2, 4, 2}, {8, 16, 4})),
                "evenly spaced");
  EXPECT_RAISES(ValueError, sparse_bmm_values_grad_into(indices, {2, 3, 4}, dense, dense, values.mutable_view()),
                "(2, 3, 2)");
  EXPECT_RAISES(ValueError, sparse_bmm_dense_grad_into(indices, values, {2, 3, 4}, out, out.mutable_view()),
                "(2, 4, 2)");
}

}  // namespace
}  // namespace featcache::test

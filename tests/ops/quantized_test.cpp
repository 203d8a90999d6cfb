// Quantised rows: what they decode to, and the operations on their leases.
#include <cmath>
#include <cstring>

#include "base/fail.h"
#include "runtime/arrays.h"
#include "runtime/codes.h"
#include "runtime/row_format.h"
#include "support/placed.h"
#include "support/table_kinds.h"

namespace featcache::test {
namespace {

class Quantized : public testing::Test {
 protected:
  /// Under a cache on the target.
  std::shared_ptr<Feature> quantized(const Array& table, Codec codec, const DiskOptions& options = {}) {
    report_ = quantize(MemoryFeature::create(table), path_, codec);
    return make_cache(DiskFeature::open(path_, options), "50%");
  }
  RowLease lease_of(const Shape& shape, Codec codec, uint64_t seed = 0) {
    const Array table = floats_as(random_values(byte_size(shape, kUInt8), seed), kFloat32, shape);
    return quantized(table, codec)->acquire(ids_from(0, shape[0]));
  }

  TempFolder folder_;
  const std::filesystem::path path_ = folder_ / "small.npy";
  QuantizeReport report_;
};

/// Of the values that the codec has around this one.
double step_of(Codec codec, double value, double least, double most) {
  if (codec != Codec::kFloat8) return (most - least) / (codec == Codec::kInt8 ? 255 : 15);
  return std::ldexp(1, std::max(value == 0 ? -6 : std::ilogb(value), -6) - 3);
}

TEST_F(Quantized, RowsAreWithinHalfAStepAndTheSameOnEveryDevice) {
  for (const Codec codec : kCodecs) {
    for (const int64_t width : {1, 2, 7, 16, 33, 100, 128, 301}) {
      SCOPED_TRACE(fmt::format("{} x {}", codec_name(codec), width));
      Values values = random_values(20 * width, width);
      for (int64_t i = 0; i < 20 * width; ++i)
        values[i] = std::ldexp(values[i] + (i / width % 3 == 0 ? 1.5 : 0), 7 - static_cast<int>(i / width));
      const Array table = floats_as(values, width % 2 == 0 ? kFloat32 : kFloat16, {20, width});
      values = doubles_of(table);
      const Array rows = quantized(table, codec)->read();
      ASSERT_EQ(rows.dtype(), kFloat32);
      EXPECT_EQ(bytes_of(rows), bytes_of(DiskFeature::open(path_)->read()));

      const Values decoded = doubles_of(rows);
      double largest = 0;
      double squared = 0;
      for (int64_t i = 0; i < 20 * width; ++i) {
        const auto [least, most] = std::ranges::minmax(std::span(values).subspan(i / width * width, width));
        const double error = std::abs(decoded[i] - values[i]);
        // The scale has 16 bits, and the decoded value is rounded to float32.
        ASSERT_LE(error, step_of(codec, values[i], least, most) / 2 * (1 + 0x1p-13) + std::abs(values[i]) * 0x1p-23)
            << i;
        largest = std::max(largest, error);
        squared += error * error;
      }
      EXPECT_EQ(report_.max_error, largest);
      EXPECT_NEAR(report_.rms_error, std::sqrt(squared / static_cast<double>(20 * width)), 1e-9 * largest);
    }
  }
}

TEST_F(Quantized, ALeasePointsAtTheDocumentedLayout) {
  const Array table = floats_as({1, 16, 2}, kFloat32, {1, 3});
  using namespace std::string_literals;
  const std::string one = "\0\0\x80\x3f"s;
  for (const auto& [codec, expected] : {std::pair{Codec::kInt8, "\0\xf1\x70\x3d"s + one + "\0\xff\x11\0\0\0\0\0"s},
                                        {Codec::kInt4, one + one + "\xf0\x01\0\0\0\0\0\0"s},
                                        {Codec::kFloat8, "\x38\x58\x40"s}}) {
    const RowLease lease = quantized(table, codec)->acquire(Ids{0});
    EXPECT_EQ(lease.codec(), codec);
    EXPECT_EQ(report_.row_bytes, std::ssize(expected));
    const void* row = nullptr;
    std::memcpy(static_cast<void*>(&row),
                bytes_of(ArrayView(static_cast<const void*>(lease.addresses()), kInt64, {1})).data(), sizeof row);
    EXPECT_EQ(bytes_of(ArrayView(row, kUInt8, {std::ssize(expected)})), expected);
  }
}

TEST_F(Quantized, EveryFloat8CodeHasItsValue) {
  std::string codes;
  for (int code = 0; code < 256; ++code) codes += static_cast<char>(code);
  write_file(folder_ / "codes", codes);
  for (const int64_t width : {1, 64}) {
    const Values values = doubles_of(
        make_cache(DiskFeature::open(folder_ / "codes", {.dtype = kFloat8, .row_shape = Shape{width}}), 0)->read());
    for (int code = 0; code < 256; ++code) {
      const int exponent = code >> 3 & 15;
      const double magnitude = exponent == 0 ? std::ldexp(code & 7, -9) : std::ldexp(8 + (code & 7), exponent - 10);
      if ((code & 0x7f) == 0x7f) {
        EXPECT_TRUE(std::isnan(values[code]));
        continue;
      }
      EXPECT_EQ(values[code], code < 128 ? magnitude : -magnitude) << code;
      EXPECT_EQ(to_float8(static_cast<float>(values[code])), code);
    }
  }
}

TEST_F(Quantized, ExtremeRowsAreKeptOrRefusedByTheirNumber) {
  for (const Codec codec : {Codec::kInt8, Codec::kInt4}) {
    const Values kept{5, 5, 0, 0, 3e38, 3e38, 0, 1e-44, -1e38, 1e38};
    const Values decoded = doubles_of(quantized(floats_as(kept, kFloat32, {5, 2}), codec)->read());
    for (size_t i = 0; i < kept.size(); ++i) EXPECT_NEAR(decoded[i], kept[i], 1e-4 * std::abs(kept[i]) + 1e-44);
    EXPECT_RAISES(ValueError, quantized(floats_as({0, 0, -3e38, 3e38}, kFloat32, {2, 2}), codec), "row 1 spans");
  }
  const std::string before = read_file(path_);
  for (const Codec codec : kCodecs) {
    for (const double bad : {std::nan(""), HUGE_VAL, -HUGE_VAL, 1e300}) {
      Values values(3000);
      values[2001] = values[2900] = bad;
      const auto table = MemoryFeature::create(floats_as(values, kFloat64, {1500, 2}).to(target()));
      EXPECT_RAISES(ValueError, quantize(table, path_, codec, {.memory = 100'000}), "row 1000 has", "position 1");
    }
  }
  EXPECT_RAISES(ValueError, quantized(floats_as({463, 464}, kFloat32, {2, 1}), Codec::kFloat8), "row 1 has 464", "448");
  EXPECT_EQ(read_file(path_), before);
}

TEST_F(Quantized, AnUpdateIsEncodedOrRefusedWhole) {
  const auto feature =
      quantized(floats_as(Values(16), kFloat32, {4, 4}), Codec::kInt4, {.updates = folder_ / "updates"});
  feature->update(Ids{2}, placed_floats({0, 0.4, 7.6, 15}, kFloat32, {1, 4}));
  EXPECT_EQ(doubles_of(feature->read(Ids{2})), (Values{0, 0, 8, 15}));
  EXPECT_RAISES(ValueError, feature->update(Ids{2, 3}, placed_floats({1, 1, 1, 1, 0, NAN, 0, 0}, kFloat32, {2, 4})),
                "row 3 has nan");
  EXPECT_EQ(doubles_of(feature->read(Ids{2})), (Values{0, 0, 8, 15}));
}

TEST_F(Quantized, CachesHoldAndTheDiskReadsTheSmallRows) {
  quantize(MemoryFeature::create(table_for("int4", {4000, 128})), path_, Codec::kInt4);
  const auto cache = make_cache(DiskFeature::open(path_), 4000 * 128);
  static_cast<void>(cache->read());
  const std::vector<TierStats> tiers = cache->stats().tiers;
  EXPECT_GE(tiers[0].capacity_rows, 4000);
  EXPECT_EQ(tiers[1].capacity_bytes, 4000 * 72);
  EXPECT_LT(tiers[1].disk_bytes, 4000 * 80);
}

TEST_F(Quantized, SpmmOfALeaseHasTheBitsOfThatOfItsDecodedRows) {
  Dice dice(1);
  const EdgeList edges = EdgeList::with_degrees(dice, 30, {3, 0, 70, 1, 9});
  const Graph graph = edges.graph(target(), kInt32);
  for (const Codec codec : kCodecs) {
    for (const Shape& row :
         {Shape{1}, Shape{7}, Shape{12}, Shape{37}, Shape{128}, Shape{3, 5}, Shape{3, 19}, Shape{2, 16}}) {
      SCOPED_TRACE(codec_name(codec) + shape_text(row));
      const RowLease lease = lease_of(with_rows(30, row), codec);
      const Array rows = lease.gather();
      const Shape heads = row.size() == 2 ? Shape{edges.size(), row[0]} : Shape{edges.size()};
      const Array weights = placed_floats(random_values(byte_size(heads, kUInt8), 2), kFloat32, heads);
      for (const SpmmOptions& options :
           {SpmmOptions{Reduce::kMean}, {Reduce::kSum, weights}, {Reduce::kMax}, {Reduce::kMin, weights}})
        EXPECT_EQ(bytes_of(spmm(graph, lease, options)), bytes_of(spmm(graph, rows, options)));
      const SpmmOptions most{Reduce::kMax, weights};
      const Array grad = spmm(graph, rows);
      EXPECT_EQ(bytes_of(spmm_rows_grad(graph, lease, grad, most)), bytes_of(spmm_rows_grad(graph, rows, grad, most)));
      EXPECT_TRUE(are_close(spmm_weights_grad(graph, lease, grad, most),
                            doubles_of(spmm_weights_grad(graph, rows, grad, most)), 1e-4));
    }
  }
}

TEST_F(Quantized, SddmmAndReadoutTakeLeasesAtEitherEnd) {
  Dice dice(2);
  const Graph graph = EdgeList::random(dice, 12, 9, 40).graph(target());
  const Segments groups = Segments::from_ids(placed_ids({0, 0, 0, 0, 0, 2, 2, 2, 2, 2, 2, 2}));
  for (const Codec codec : kCodecs) {
    for (const Shape& row : {Shape{1}, Shape{37}, Shape{128}, Shape{3, 19}, Shape{2, 16}}) {
      SCOPED_TRACE(codec_name(codec) + shape_text(row));
      const RowLease sources = lease_of(with_rows(12, row), codec);
      const RowLease destinations = lease_of(with_rows(9, row), Codec::kInt4, 1);
      const Values expected = doubles_of(sddmm(graph, sources.gather(), destinations.gather()));
      EXPECT_TRUE(are_close(sddmm(graph, sources, destinations), expected, 1e-5));
      EXPECT_TRUE(are_close(sddmm(graph, sources.gather(), destinations), expected, 1e-5));
      EXPECT_EQ(bytes_of(readout(groups, sources)), bytes_of(readout(groups, sources.gather())));
    }
  }
}

}  // namespace
}  // namespace featcache::test

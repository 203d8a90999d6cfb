#include "formats/safetensors.h"

#include <rapidcheck.h>

#include "formats/json_file.h"
#include "runtime/arrays.h"
#include "support/table_kinds.h"

namespace featcache::test {
namespace {

class Safetensors : public testing::Test {
 protected:
  std::map<std::string, StoredTensor> parse(const std::string& bytes) const {
    write_file(path_, bytes);
    return read_safetensors_header(File::open(path_));
  }

  TempFolder folder_;
  const std::filesystem::path path_ = folder_ / "model.safetensors";
};

TEST_F(Safetensors, AnyTensorsAreFoundInAnyOrderAndLayoutAndNoOtherSizeIsAccepted) {
  EXPECT_TRUE(rc::check([&] {
    const auto types = rc::gen::element<std::pair<std::string, int64_t>>(
        std::pair{"BOOL", 1}, std::pair{"F8_E4M3", 1}, std::pair{"BF16", 2}, std::pair{"I32", 4}, std::pair{"F64", 8});
    const auto names =
        *rc::gen::unique<std::vector<std::string>>(rc::gen::container<std::string>(rc::gen::inRange<char>(0, 127)));
    Json header = Json::object();
    if (*rc::gen::arbitrary<bool>()) header["__metadata__"] = {{"format", "pt"}};
    std::map<std::string, std::pair<Shape, std::string>> expected;
    std::string data;
    for (const std::string& name : names) {
      const auto [type, bytes] = *types;
      const Shape shape =
          *rc::gen::resize(3, rc::gen::container<Shape>(rc::gen::resize(100, rc::gen::inRange<int64_t>(0, 5))));
      const std::string own = bytes_of(make_table({byte_size(shape, kUInt8) * bytes}, kUInt8, data.size()));
      header[name] = {{"dtype", type}, {"shape", shape}, {"data_offsets", {data.size(), data.size() + own.size()}}};
      expected[name] = {shape, own};
      data += own;
    }
    const std::string text = header.dump(*rc::gen::inRange(-1, 3)) + std::string(*rc::gen::inRange(0, 8), ' ');
    const std::string bytes = safetensors_bytes(text, data);
    std::map<std::string, std::pair<Shape, std::string>> found;
    for (const auto& [name, tensor] : parse(bytes))
      found[name] = {tensor.shape, bytes.substr(tensor.begin, tensor.end - tensor.begin)};
    RC_ASSERT(found == expected);
    RC_ASSERT_THROWS_AS(parse(bytes + "x"), IoError);
    RC_ASSERT_THROWS_AS(parse(bytes.substr(0, *rc::gen::inRange<size_t>(0, bytes.size()))), IoError);
  }));
}

TEST_F(Safetensors, AHeaderThatDoesNotAddUpIsRefusedWithTheFileAndTheCause) {
  const auto entry = [](const std::string& name, const std::string& shape, const std::string& offsets) {
    return '"' + name + R"(": {"dtype": "F32", "shape": )" + shape + R"(, "data_offsets": )" + offsets + "}";
  };
  const std::string first = entry("a", "[1]", "[0, 4]");
  const std::pair<std::string, std::string> faults[] = {
      {entry("a", "[3]", "[0, 8]"), "it has 8 bytes, but (3) F32 are 12"},
      {entry("a", "[-2]", "[0, 8]"), "whole numbers"},
      {entry("a", "[2.0]", "[0, 8]"), "whole numbers"},
      {entry("a", "[4294967296, 4294967296]", "[0, 8]"), "\"a\""},
      {entry("a", "[2]", "[8, 0]"), "a start and an end"},
      {entry("a", "[2]", "[9223372036854775799, 9223372036854775807]"), "a start and an end"},
      {entry("a", "[3]", "[0, 12]"), "cut short"},
      {first, "its tensors end at byte"},
      {first + ", " + entry("b", "[2]", "[0, 8]"), "overlap"},
      {first + ", " + entry("a", "[1]", "[4, 8]"), "a gap"},
      {R"("a": 7)", "must be a text"},
      {R"("a": )" + std::string(100, '['), "nested"},
      {first + ",", "syntax error"}};
  for (const auto& fault : faults)
    EXPECT_RAISES(IoError, parse(safetensors_bytes("{" + fault.first + "}", "12345678")), path_.string(), fault.second);
  EXPECT_RAISES(IoError, parse(std::string("\xff\xff\xff\x7f\0\0\0\0{}", 10)), "it claims 2147483647 bytes");
  EXPECT_RAISES(IoError, parse("version https://git-lfs"), "not a safetensors file");
}

}  // namespace
}  // namespace featcache::test

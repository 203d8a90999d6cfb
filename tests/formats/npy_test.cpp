#include "formats/npy.h"

#include "formats/stored_array.h"
#include "support/tables.h"

namespace featcache::test {
namespace {

using namespace std::string_literals;

class Npy : public testing::Test {
 protected:
  NpyHeader header_of(const std::string& contents) {
    write_file(path_, contents);
    return read_npy_header(File::open(path_));
  }
  NpyHeader with_type(const std::string& descr) {
    return header_of(
        npy_bytes("{'descr': " + descr + ", 'fortran_order': False, 'shape': (1,)}", std::string(200, 'x')));
  }

  TempFolder folder_;
  const std::filesystem::path path_ = folder_ / "a.npy";
};

TEST_F(Npy, ReadsHeadersHoweverTheyAreSpelled) {
  for (const char* text : {"{'descr': '<i2', 'fortran_order': False, 'shape': (2, 3), }      \n",
                           R"({"shape":(2,3,),"fortran_order":False,"descr":"<i2"})",
                           "{u'descr': u'=i2', 'shape': (2L, 3L),\r\n\t'fortran_order': False}"}) {
    for (const int version : {1, 2, 3}) {
      const std::string contents = npy_bytes(text, "abcdefghijkl", version);
      const NpyHeader header = header_of(contents);
      EXPECT_EQ(header.dtype.name(), "int16");
      EXPECT_EQ(header.shape, (Shape{2, 3}));
      EXPECT_EQ(header.data_end, std::ssize(contents));
      EXPECT_EQ(bytes_of(load_npy(path_)), "abcdefghijkl");
    }
  }
}

TEST_F(Npy, KnowsTheSizeOfEveryFixedSizeType) {
  const std::pair<const char*, int64_t> types[] = {
      {"'|b1'", 1},     {"'<f2'", 2},
      {"'<u8'", 8},     {"'<c16'", 16},
      {"'<f16'", 16},   {"'|S7'", 7},
      {"'<U5'", 20},    {"'|V2'", 2},
      {"'<M8[ns]'", 8}, {"[('a', '<f4', (2, 3)), ('', '|V4'), (('title', 'it\\'s'), [('c', '<i8')])]", 36}};
  for (const auto& [descr, bytes] : types) EXPECT_EQ(with_type(descr).dtype.bytes, bytes) << descr;
  EXPECT_RAISES(IoError, with_type("'|O'"), "a.npy", "objects");
  for (const char* descr : {"''", "'<f3'", "'<i'", "'<i4x'", "'<x4'", "4", "[4]", "[]", "'|S0'"})
    EXPECT_RAISES(IoError, with_type(descr), "a.npy") << descr;
}

TEST_F(Npy, ExplainsDamagedFiles) {
  const auto with_shape = [](const std::string& shape) {
    return npy_bytes("{'descr': '<f4', 'fortran_order': False, 'shape': " + shape + "}");
  };
  EXPECT_RAISES(IoError, header_of(""), "not a .npy");
  EXPECT_RAISES(IoError, header_of("0,1\n1,2\n"), "not a .npy");
  EXPECT_RAISES(IoError, header_of("PK\3\4 an archive"), ".npz");
  EXPECT_RAISES(IoError, header_of(npy_bytes("{}", "", 4)), "version 4.0");
  EXPECT_RAISES(IoError, header_of(npy_bytes("{'descr': '<f4', 'shape': ()}")), "'fortran_order' is missing");
  EXPECT_RAISES(IoError, header_of(with_shape("(-1, 2)")), "negative");
  EXPECT_RAISES(IoError, header_of(with_shape("(4611686018427387904, 4)")), "too large");
  EXPECT_RAISES(IoError, header_of(with_shape("(99999999999999999999,)")), "smaller number");
  EXPECT_RAISES(IoError, header_of(with_shape(std::string(50'000, '('))), "nesting");
}

TEST_F(Npy, AnyCutOrChangedByteGivesAnErrorOrAFileThatFits) {
  const std::string good =
      npy_bytes("{'descr': [('a', '<f4', (2,))], 'fortran_order': True, 'shape': (2, 3)}\n", std::string(48, 'x'));
  for (size_t at = 0; at < good.size(); ++at) {
    EXPECT_RAISES(IoError, header_of(good.substr(0, at)), "a.npy");
    for (const char letter : "\0\xff'\\(]9-,"s) {
      std::string changed = good;
      changed[at] = letter;
      try {
        EXPECT_LE(header_of(changed).data_end, std::ssize(good));
        EXPECT_LE(bytes_of(load_npy(path_)).size(), good.size());
      } catch (const IoError& error) {
        EXPECT_TRUE(mentions(error.what(), {"a.npy"}));
      }
    }
  }
}

TEST_F(Npy, ConvertsFortranOrderAndBigEndian) {
  write_file(path_, npy_bytes("{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3)}", "aAdDbBeEcCfF"));
  EXPECT_EQ(bytes_of(load_npy(path_)), "AaBbCcDdEeFf");
  const StoredArray stored = StoredArray::from_npy(File::open(path_));
  EXPECT_EQ(bytes_of(stored.read(1, 2)), "DdEeFf");
  EXPECT_EQ(bytes_of(stored.read(1, 3, 1)), "BbCcEeFf");

  write_file(path_, npy_bytes("{'descr': '>c8', 'fortran_order': False, 'shape': (1,)}", "12345678"));
  EXPECT_EQ(bytes_of(load_npy(path_)), "43218765");
  EXPECT_TRUE(header_of(npy_bytes("{'descr': '>u1', 'fortran_order': True, 'shape': (3, 1)}", "abc")).is_native());
}

TEST_F(Npy, WritesWhatNumPyReads) {
  save_npy(path_, std::vector<int32_t>{1});
  const std::string dict = "{'descr': '<i4', 'fortran_order': False, 'shape': (1, )}";
  EXPECT_EQ(read_file(path_), npy_bytes(dict + std::string(4085 - dict.size(), ' ') + "\n", "\1\0\0\0"s));
  EXPECT_RAISES(IoError, save_npy(path_, Ids{2}), "exists");
}

}  // namespace
}  // namespace featcache::test

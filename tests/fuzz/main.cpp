// The libFuzzer target for the parser that FEATCACHE_FUZZ names.
#include <cstdint>
#include <cstdlib>
#include <map>

#include "fuzz/parsers.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace featcache::test;
  static const std::map<std::string_view, void (*)(std::string_view)> parsers{{"npy", try_npy},
                                                                              {"table", try_table},
                                                                              {"manifest", try_manifest},
                                                                              {"pickle", try_pickle},
                                                                              {"safetensors", try_safetensors}};
  static const char* const chosen = std::getenv("FEATCACHE_FUZZ");
  parsers.at(chosen != nullptr ? chosen : "table")({reinterpret_cast<const char*>(data), size});
  return 0;
}

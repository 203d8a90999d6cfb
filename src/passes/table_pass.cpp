#include "passes/table_pass.h"

#include "base/fail.h"
#include "runtime/float_arrays.h"

namespace featcache {

Tier& input_of_pass(const std::shared_ptr<Feature>& feature, const std::filesystem::path& output,
                    std::string_view job) {
  if (!feature) fail<ValueError>("the feature to {} is null", job);
  if (feature->num_rows() == Feature::kNoRowCount)
    fail<ValueError>("cannot {} a KvFeature, which has no row count", job);
  float_type(feature->dtype(), fmt::format("the rows to {}", job));
  Tier& tier = Tier::of(*feature);
  for (const std::filesystem::path& input : tier.table().source_info().files) {
    if (std::error_code unknown; std::filesystem::equivalent(input, output, unknown))
      fail<ValueError>("{} holds the rows to {}, which would be lost; choose another path", output.string(), job);
  }
  return tier.without_device_caches();
}

}  // namespace featcache

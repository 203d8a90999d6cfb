// The GPU path beside its baselines, on cuda:0, as one line of JSON per case. Every result is checked before it is
// timed.
#include <CLI/CLI.hpp>
#include <cstdio>

#include "cases.h"

int main(int argc, char** argv) try {
  using namespace featcache::bench;
  Settings settings;
  CLI::App app("Times featcache's GPU path beside a plain gather, the bus and cuSPARSE. It takes 6 GiB of the GPU.");
  app.add_flag("--untimed", settings.untimed, "Run each case only to check it, as for a profiler");
  app.add_flag("--check", settings.small, "The same with small inputs, for a simulator");
  app.add_flag("--sweep", settings.sweep, "Also time each case with other values of the kernels' sizes");
  app.add_option("--only", settings.groups, "The groups of cases to run")
      ->check(CLI::IsMember({"hits", "misses", "products", "sampling", "steps"}));
  app.add_option("--large-table-gib", settings.large_table_gib, "Also read from a pinned table of this size")
      ->check(CLI::Range(0, 4096));
  CLI11_PARSE(app, argc, argv);
  settings.untimed |= settings.small;

  const Runner runner(settings);
  if (settings.includes("hits")) time_hits(runner);
  if (settings.includes("products")) time_products(runner);
  if (settings.includes("sampling")) time_sampling(runner);
  if (settings.includes("steps")) time_steps(runner);
  if (settings.includes("misses")) time_misses(runner);
} catch (const std::exception& error) {
  std::fprintf(stderr, "gpu_bench: %s\n", error.what());
  return 1;
}

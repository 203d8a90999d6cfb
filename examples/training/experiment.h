// What the trainers share besides their layers: the command line, and the report.
#pragma once

#include <featcache/featcache.h>

#include <functional>
#include <string>

namespace training {

struct Experiment {
  std::string data;
  /// Of the sparse operations.
  featcache::Placement device;
  int64_t epochs = 0;
  uint64_t seed = 0;
  /// For a trainer that has a loader.
  featcache::PackFolders packed = {};
};

/// The body of `main`, for `PROGRAM DATA [--seeds N] [--epochs N] [--device cpu|cuda:N] [--packed FOLDER]`. It calls
/// `train` once for each seed, and prints the test accuracies that it returns, and their mean.
int run_experiments(int argc, char** argv, int64_t default_epochs,
                    const std::function<double(const Experiment&)>& train);

/// Throws unless it has features, a label per node, and the splits.
featcache::Dataset open_labelled(const std::string& folder);

}  // namespace training

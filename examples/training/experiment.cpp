#include "experiment.h"

#include <charconv>
#include <iomanip>
#include <iostream>

namespace training {
namespace {

int64_t positive_number(const std::string& flag, const std::string& text) {
  int64_t number = 0;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, number).ptr != end || number < 1)
    throw featcache::ValueError(flag + " takes a positive number, not " + text);
  return number;
}

}  // namespace

int run_experiments(int argc, char** argv, int64_t default_epochs,
                    const std::function<double(const Experiment&)>& train) try {
  const std::string usage =
      std::string("usage: ") + argv[0] + " DATA [--seeds N] [--epochs N] [--device cpu|cuda:N] [--packed FOLDER]";
  if (argc % 2 != 0 || argv[1][0] == '-') throw featcache::ValueError(usage);
  Experiment experiment{argv[1], "cpu", default_epochs};
  uint64_t seeds = 1;
  for (int i = 2; i < argc; i += 2) {
    const std::string flag = argv[i];
    if (flag == "--seeds") {
      seeds = positive_number(flag, argv[i + 1]);
    } else if (flag == "--epochs") {
      experiment.epochs = positive_number(flag, argv[i + 1]);
    } else if (flag == "--device") {
      experiment.device = argv[i + 1];
    } else if (flag == "--packed") {
      experiment.packed = argv[i + 1];
    } else {
      throw featcache::ValueError(usage);
    }
  }

  double total = 0;
  std::cout << std::fixed << std::setprecision(2);
  for (; experiment.seed < seeds; ++experiment.seed) {
    const double percent = 100 * train(experiment);
    std::cout << "seed " << experiment.seed << ": test accuracy " << percent << "%\n" << std::flush;
    total += percent;
  }
  std::cout << "mean test accuracy " << total / static_cast<double>(seeds) << "%\n";
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

featcache::Dataset open_labelled(const std::string& folder) {
  featcache::Dataset data = featcache::Dataset::open(folder);
  if (!data.features || data.features->row_shape().size() != 1 || !data.labels ||
      data.labels->size() != data.graph.num_nodes() || data.train.size() == 0 || data.test.size() == 0) {
    throw featcache::ValueError(folder + " needs a matrix of features, a label per node, and training and test nodes");
  }
  return data;
}

}  // namespace training

// The checks that epoch_runner.h declares.
#include "base/fail.h"
#include "loader/epoch_runner.h"

namespace featcache {

PipelineLimits limits_of(const LoaderOptions& options) { return {options.batches_in_flight, options.lookahead}; }

LoaderOptions checked(const LoaderOptions& options) {
  if (options.batch_size < 1) fail<ValueError>("the batch size is {}, but must be at least 1", options.batch_size);
  limits_of(options).check();
  if (const int64_t most = options.max_batches.value_or(0); most < 0)
    fail<ValueError>("max_batches is {}, but must not be negative", most);
  if (options.world_size < 1) fail<ValueError>("world_size is {}, but must be at least 1", options.world_size);
  if (!in_range(options.rank, options.world_size))
    fail<ValueError>("the rank is {}, but must be from 0 to {}", options.rank, options.world_size - 1);
  if (options.distinct_epochs < 1)
    fail<ValueError>("distinct_epochs is {}, but must be at least 1", options.distinct_epochs);
  if (options.distinct_epochs != 1 && options.packed.paths.empty())
    fail<ValueError>("distinct_epochs counts packed epochs, but no folder is given as packed");
  return options;
}

}  // namespace featcache

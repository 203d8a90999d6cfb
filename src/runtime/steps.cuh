// The kernels that run steps, and the macros that make them for one step.
#pragma once

#include "runtime/launch.cuh"
#include "runtime/operation.h"

namespace featcache {

template <class Step>
__global__ void FEATCACHE_KERNEL_BOUNDS step_kernel(int64_t count, Step step) {
  for (int64_t item = cuda::thread_index(); item < count; item += cuda::thread_count()) step(item);
}

/// Neighbouring threads search along the same path, so those loads are broadcasts from the cache.
template <class Step>
__global__ void FEATCACHE_KERNEL_BOUNDS grouped_step_kernel(Groups groups, Step step) {
  for (int64_t item = cuda::thread_index(); item < groups.items; item += cuda::thread_count())
    step(owner_of_edge(groups.offsets, groups.count, item), item);
}

template <class Step>
void launch_step(int64_t count, const Step& step, Stream stream) {
  cuda::launch(step_kernel<Step>, count, stream, count, step);
}

template <class Step>
void launch_step(const Groups& groups, const Step& step, Stream stream) {
  cuda::launch(grouped_step_kernel<Step>, groups.items, stream, groups, step);
}

#define FEATCACHE_STEP(Step) template void launch_step<Step>(int64_t, const Step&, Stream)
#define FEATCACHE_GROUPED_STEP(Step) template void launch_step<Step>(const Groups&, const Step&, Stream)

}  // namespace featcache

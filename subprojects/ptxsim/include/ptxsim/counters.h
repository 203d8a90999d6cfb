/* What a program has asked of ptxsim, for tests that tune by counts.
 *
 * The real runtime lacks these functions, so do not link to them. Look them up, and skip the test without them:
 *
 *   auto* read = reinterpret_cast<decltype(&ptxsim_kernel_counts)>(dlsym(RTLD_DEFAULT, "ptxsim_kernel_counts"));
 *
 * All are thread-safe. None runs queued work or counts as a CUDA call.
 */
#ifndef PTXSIM_COUNTERS_H
#define PTXSIM_COUNTERS_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Loads or stores of device and pinned memory. Sector efficiency is useful_bytes / (32 * sectors). */
struct PtxsimTraffic {
  uint64_t accesses;         /* one per thread and instruction */
  uint64_t accesses_16_byte; /* those that moved 16 bytes */
  uint64_t widest_bytes;
  uint64_t sectors;      /* distinct 32-byte sectors, summed over warp instructions */
  uint64_t useful_bytes; /* distinct bytes, summed over warp instructions */
};

struct PtxsimKernelCounts {
  uint64_t launches;
  uint64_t thread_instructions;
  uint64_t warp_instructions; /* one for all lanes that run an instruction together */
  /* The most times that one warp had to wait for device or pinned memory. Loads that are issued before the result of
   * any of them is used count as one wait. Instructions are taken in the order of the PTX. */
  uint64_t longest_load_chain;
  uint64_t bus_bytes; /* of the sectors of pinned memory that were loaded or stored */
  uint64_t atomics;   /* on device and pinned memory, one per thread and instruction */
  struct PtxsimTraffic loads;
  struct PtxsimTraffic stores;
};

struct PtxsimCallCounts {
  uint64_t calls; /* of any function but those that name an error or a version */
  uint64_t launches;
  uint64_t copies;
  uint64_t bus_bytes; /* that copies moved between the host and a device */
  uint64_t memsets;
  uint64_t device_allocations; /* cudaMalloc and cudaMallocManaged */
  uint64_t pinned_allocations; /* cudaHostAlloc, cudaMallocHost and cudaHostRegister */
  uint64_t synchronisations;   /* calls that wait for the device: synchronise, free, and copies that block */
};

/* Zeroes every count. Work that is already queued stays out of the new counts. */
void ptxsim_reset_counts(void);

/* Sums over the kernels whose demangled name contains `name_part`. Launches count when they are queued, and the rest
 * when they have run, so synchronise first. */
struct PtxsimKernelCounts ptxsim_kernel_counts(const char* name_part);

/* Calls made by all threads, and by the calling thread alone. */
struct PtxsimCallCounts ptxsim_process_counts(void);
struct PtxsimCallCounts ptxsim_thread_counts(void);

/* Calls by all threads of the functions whose name contains `name_part`. */
uint64_t ptxsim_calls_named(const char* name_part);

/* Calls that need a context, made while the device was current. A real runtime makes one there at the first. */
uint64_t ptxsim_calls_on_device(int device);

#ifdef __cplusplus
}
#endif

#endif

// Faulty programs. meson.build says what ptxsim must report for each.
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cassert>

#include "cases.cuh"

namespace {

// Streams.

void one_byte_shared_by_two_streams() {
  int* data = device_zeros(64);
  set_ints<<<1, 32, 0, new_stream()>>>(data, 1, 2);
  CUDA_OK(cudaMemsetAsync(reinterpret_cast<char*>(data + 40) + 3, 0, 5, new_stream()));
  synchronise();
}

void overwrite_before_read() {
  int* data = device_zeros(32);
  copy_ints<<<1, 32, 0, new_stream()>>>(device_zeros(32), data);
  set_ints<<<1, 32, 0, new_stream()>>>(data, 1);
  synchronise();
}

void legacy_stream_against_non_blocking() {
  int* data = device_zeros(32);
  set_ints<<<1, 32, 0, new_stream()>>>(data, 1);
  fetch(data);
  synchronise();
}

void event_recorded_too_early() {
  int* data = device_zeros(64);
  cudaStream_t producer = new_stream();
  cudaStream_t consumer = new_stream();
  CUDA_OK(cudaStreamWaitEvent(consumer, record(producer)));
  set_ints<<<1, 32, 0, producer>>>(data, 1);
  copy_ints<<<1, 32, 0, consumer>>>(data + 32, data);
  synchronise();
}

void synchronised_too_late() {
  int* data = device_zeros(64);
  cudaStream_t producer = new_stream();
  set_ints<<<1, 32, 0, producer>>>(data, 1);
  copy_ints<<<1, 32, 0, new_stream()>>>(data + 32, data);
  CUDA_OK(cudaStreamSynchronize(producer));
  synchronise();
}

void pageable_copy_still_in_flight() {
  int* data = device_zeros(2);
  const int one = 1;
  CUDA_OK(cudaMemcpy(data, &one, sizeof one, cudaMemcpyHostToDevice));
  copy_ints<<<1, 1, 0, new_stream()>>>(data + 1, data);
  synchronise();
}

void destroyed_stream() {
  cudaStream_t stream = new_stream();
  CUDA_OK(cudaStreamDestroy(stream));
  cudaStreamSynchronize(stream);
}

// The host.

void pinned_source_reused() {
  int* staging = pinned_zeros(1);
  CUDA_OK(cudaMemcpyAsync(device_zeros(1), staging, sizeof(int), cudaMemcpyDefault, new_stream()));
  *staging = 2;
  synchronise();
}

void pinned_result_read_early() {
  int* result = pinned_zeros(1);
  set_ints<<<1, 1, 0, new_stream()>>>(result, 7);
  CUDA_OK(cudaStreamSynchronize(new_stream()));
  EXPECT(*result == 7);
}

void unregistered_while_queued() {
  void* page = mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CUDA_OK(cudaHostRegister(page, 4096, cudaHostRegisterDefault));
  CUDA_OK(cudaMemcpyAsync(device_zeros(1), page, sizeof(int), cudaMemcpyDefault));
  CUDA_OK(cudaHostUnregister(page));
  synchronise();
}

void call_in_host_function() {
  CUDA_OK(cudaLaunchHostFunc(new_stream(), [](void*) { cudaFree(nullptr); }, nullptr));
  synchronise();
}

void call_in_forked_child() {
  synchronise();
  if (fork() == 0) _exit(cudaDeviceSynchronize());
  int status = 0;
  wait(&status);
  std::exit(WEXITSTATUS(status));
}

// Global memory.

void allocation_during_capture() {
  CUDA_OK(cudaStreamBeginCapture(new_stream(), cudaStreamCaptureModeGlobal));
  device_zeros(1);
}

void kernel_after_free() {
  int* data = device_zeros(1);
  CUDA_OK(cudaFree(data));
  device_zeros(1);
  set_ints<<<1, 1>>>(data, 1);
  synchronise();
}

void copy_after_free() {
  int* data = device_zeros(1);
  CUDA_OK(cudaFree(data));
  fetch(data);
}

void double_free() {
  int* data = device_zeros(1);
  cudaFree(data);
  cudaFree(data);
}

void write_past_the_end() {
  set_ints<<<1, 32>>>(device_zeros(31), 1);
  synchronise();
}

void copy_past_the_end() { cudaMemcpy(pinned_zeros(2), device_zeros(1), 2 * sizeof(int), cudaMemcpyDefault); }

void uninitialised_read() {
  const Dev<int> data(32);
  set_ints<<<1, 31>>>(data.p, 1);
  copy_ints<<<1, 32>>>(device_zeros(32), data.p);
  synchronise();
}

void uninitialised_through_a_copy() {
  const Dev<int> fresh(1);
  int* data = device_zeros(2);
  CUDA_OK(cudaMemcpy(data, fresh.p, sizeof(int), cudaMemcpyDefault));
  copy_ints<<<1, 1>>>(data + 1, data);
  synchronise();
}

// Inside kernels.

__global__ void swap_neighbours(int* out) {
  __shared__ int tile[32];
  tile[threadIdx.x] = threadIdx.x;
  out[threadIdx.x] = tile[threadIdx.x ^ 1];
}

void missing_syncwarp() {
  swap_neighbours<<<1, 32>>>(device_zeros(32));
  synchronise();
}

__global__ void count_threads(int* out) {
  __shared__ int count;
  if (threadIdx.x == 0) count = 0;
  if (threadIdx.x >= 32) atomicAdd(&count, 1);
  __syncthreads();
  if (threadIdx.x == 0) *out = count;
}

void shared_atomic_before_barrier() {
  count_threads<<<1, 64>>>(device_zeros(1));
  synchronise();
}

__global__ void index_arrays(int* out, int shared_index, int local_index) {
  __shared__ int first[8];
  __shared__ int second[8];
  int local[8];
  for (int i = 0; i < 8; ++i) first[i] = second[i] = local[i] = out[i];
  *out = first[shared_index] + second[local_index % 8] + local[local_index];
}

void shared_overrun() {
  index_arrays<<<1, 1>>>(device_zeros(8), 8, 0);
  synchronise();
}

void local_overrun() {
  index_arrays<<<1, 1>>>(device_zeros(8), 0, 8);
  synchronise();
}

__global__ void add_without_atomic(int* total) {
  if (threadIdx.x % 32 == 0) *total += 1;
}

void lose_updates(int blocks, int warps) {
  int* total = device_zeros(1);
  add_without_atomic<<<blocks, warps * 32>>>(total);
  EXPECT(fetch(total) == blocks * warps);
}

void race_between_warps() { lose_updates(1, 32); }
void race_between_blocks() { lose_updates(64, 1); }

__global__ void wait_in_two_places() {
  if (threadIdx.x < 16) {
    __syncwarp();
  } else {
    __syncthreads();
  }
}

void deadlock() {
  wait_in_two_places<<<1, 32>>>();
  synchronise();
}

__global__ void require_positive(int value) { assert(value > 0); }

void failed_assertion() {
  require_positive<<<1, 1>>>(0);
  synchronise();
}

// Launch limits.

__global__ void __launch_bounds__(64) bounded() {}

void grid_too_tall() { bounded<<<dim3(1, 65536), 1>>>(); }
void empty_grid() { bounded<<<0, 1>>>(); }
void block_too_large() { wait_in_two_places<<<1, dim3(32, 33)>>>(); }
void block_beyond_launch_bounds() { bounded<<<1, 65>>>(); }
void too_much_shared_memory() { bounded<<<1, 1, 48 * 1024 + 1>>>(); }

// Several devices.

void stream_of_another_device() {
  cudaStream_t stream = new_stream();
  CUDA_OK(cudaSetDevice(1));
  bounded<<<1, 1, 0, stream>>>();
}

void event_of_another_device() {
  cudaEvent_t event = record(nullptr);
  CUDA_OK(cudaSetDevice(1));
  cudaEventRecord(event, new_stream());
}

void pointer_of_another_device() {
  int* data = device_zeros(1);
  CUDA_OK(cudaSetDevice(1));
  set_ints<<<1, 1>>>(data, 1);
  synchronise();
}

// Correct, but beyond ptxsim.

__global__ void raise_counter() { asm volatile("pmevent 1;"); }

void unknown_instruction() { raise_counter<<<1, 1>>>(); }

void unknown_function() {
  cudaGraph_t graph = nullptr;
  cudaGraphCreate(&graph, 0);
}

}  // namespace

int main(int argc, char** argv) {
  return run_case(argc, argv,
                  {CASE(one_byte_shared_by_two_streams),
                   CASE(overwrite_before_read),
                   CASE(legacy_stream_against_non_blocking),
                   CASE(event_recorded_too_early),
                   CASE(synchronised_too_late),
                   CASE(pageable_copy_still_in_flight),
                   CASE(destroyed_stream),
                   CASE(pinned_source_reused),
                   CASE(pinned_result_read_early),
                   CASE(unregistered_while_queued),
                   CASE(call_in_host_function),
                   CASE(call_in_forked_child),
                   CASE(allocation_during_capture),
                   CASE(kernel_after_free),
                   CASE(copy_after_free),
                   CASE(double_free),
                   CASE(write_past_the_end),
                   CASE(copy_past_the_end),
                   CASE(uninitialised_read),
                   CASE(uninitialised_through_a_copy),
                   CASE(missing_syncwarp),
                   CASE(shared_atomic_before_barrier),
                   CASE(shared_overrun),
                   CASE(local_overrun),
                   CASE(race_between_warps),
                   CASE(race_between_blocks),
                   CASE(deadlock),
                   CASE(failed_assertion),
                   CASE(grid_too_tall),
                   CASE(empty_grid),
                   CASE(block_too_large),
                   CASE(block_beyond_launch_bounds),
                   CASE(too_much_shared_memory),
                   CASE(stream_of_another_device),
                   CASE(event_of_another_device),
                   CASE(pointer_of_another_device),
                   CASE(unknown_instruction),
                   CASE(unknown_function)});
}

// Correct uses of the runtime, many of them one step away from a case in faults.cu.
#include <dlfcn.h>
#include <sys/mman.h>

#include <atomic>
#include <cstring>
#include <set>
#include <thread>

#include "cases.cuh"
#include "ptxsim/counters.h"

#define LOOK_UP(function) reinterpret_cast<decltype(&(function))>(dlsym(RTLD_DEFAULT, #function))

namespace {

cudaPointerAttributes attributes_of(const void* pointer) {
  cudaPointerAttributes attributes{};
  CUDA_OK(cudaPointerGetAttributes(&attributes, pointer));
  return attributes;
}

unsigned long long id_of(cudaStream_t stream) {
  unsigned long long id = 0;
  CUDA_OK(cudaStreamGetId(stream, &id));
  return id;
}

__global__ void add_one(int* total) { atomicAdd(total, 1); }

void describes_the_device() {
  cudaDeviceProp properties{};
  CUDA_OK(cudaGetDeviceProperties(&properties, 0));
  EXPECT(std::strstr(properties.name, "ptxsim (simulated)"));
  int multiprocessors = 0;
  CUDA_OK(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0));
  EXPECT(multiprocessors == properties.multiProcessorCount && properties.major == 8);
  int blocks = 0;
  CUDA_OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, add_one, 256, 0));
  EXPECT(blocks == 8);
}

void keeps_the_last_error_per_thread() {
  EXPECT(cudaSetDevice(1) == cudaErrorInvalidDevice);
  std::thread([] { EXPECT(cudaGetLastError() == cudaSuccess); }).join();
  EXPECT(cudaPeekAtLastError() == cudaErrorInvalidDevice && cudaGetLastError() == cudaErrorInvalidDevice);
  EXPECT(cudaGetLastError() == cudaSuccess);
  EXPECT(std::string_view(cudaGetErrorName(cudaErrorNotReady)) == "cudaErrorNotReady");
}

void tells_kinds_of_memory_apart() {
  int* managed = nullptr;
  CUDA_OK(cudaMallocManaged(&managed, sizeof(int)));
  const int pageable = 0;
  EXPECT(attributes_of(managed).type == cudaMemoryTypeManaged);
  EXPECT(attributes_of(device_zeros(2) + 1).type == cudaMemoryTypeDevice);
  EXPECT(attributes_of(pinned_zeros(1)).type == cudaMemoryTypeHost);
  EXPECT(attributes_of(&pageable).type == cudaMemoryTypeUnregistered);
  *managed = 4;
  add_one<<<1, 1>>>(managed);
  synchronise();
  EXPECT(*managed == 5);
}

void registers_mapped_memory() {
  auto* page = static_cast<int*>(mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  int* on_device = nullptr;
  EXPECT_ERROR(cudaHostGetDevicePointer(&on_device, page, 0), cudaErrorInvalidValue);
  CUDA_OK(cudaHostRegister(page, 4096, cudaHostRegisterPortable | cudaHostRegisterMapped));
  EXPECT_ERROR(cudaHostRegister(page + 8, 4, 0), cudaErrorHostMemoryAlreadyRegistered);
  CUDA_OK(cudaHostGetDevicePointer(&on_device, page + 8, 0));
  add_one<<<1, 3>>>(on_device);
  synchronise();
  CUDA_OK(cudaHostUnregister(page));
  EXPECT(page[8] == 3 && attributes_of(page).type == cudaMemoryTypeUnregistered);
  EXPECT_ERROR(cudaHostUnregister(page), cudaErrorHostMemoryNotRegistered);
}

void copies_pitched_rows() {
  int* matrix = device_zeros(6);
  int columns[] = {1, 2, 3, 4, 5, 6};
  cudaStream_t streams[] = {new_stream(), new_stream()};
  for (int i = 0; i < 2; ++i) {
    CUDA_OK(cudaMemcpy2DAsync(matrix + i, 8, columns + 3 * i, 4, 4, 3, cudaMemcpyDefault, streams[i]));
  }
  std::fill_n(columns, 6, 0);  // A pageable source is free as soon as the call returns.
  synchronise();
  std::vector<int> rows(6);
  CUDA_OK(cudaMemcpyAsync(rows.data(), matrix, 24, cudaMemcpyDefault, streams[0]));
  EXPECT((rows == std::vector{1, 4, 2, 5, 3, 6}));
}

void lets_streams_interleave_and_share_atomics() {
  int* data = device_zeros(65);
  for (int i = 0; i < 2; ++i) {
    cudaStream_t stream = new_stream();
    set_ints<<<1, 32, 0, stream>>>(data + i, i + 1, 2);
    add_one<<<1, 1, 0, stream>>>(data + 64);
  }
  synchronise();
  EXPECT(fetch(data + 62) == 1 && fetch(data + 63) == 2 && fetch(data + 64) == 2);
}

void orders_blocking_streams_with_the_legacy_stream() {
  int* data = device_zeros(4);
  set_ints<<<1, 1, 0, new_stream(cudaStreamDefault)>>>(data, 7);
  copy_ints<<<1, 1>>>(data + 1, data);
  copy_ints<<<1, 1, 0, cudaStreamPerThread>>>(data + 2, data + 1);
  EXPECT(fetch(data + 2) == 7);
}

void orders_through_chains_of_events_and_the_host() {
  int* data = device_zeros(3);
  cudaStream_t first = new_stream();
  cudaStream_t second = new_stream();
  cudaStream_t third = new_stream();
  set_ints<<<1, 1, 0, first>>>(data, 7);
  cudaEvent_t written = record(first);
  CUDA_OK(cudaStreamWaitEvent(second, written));
  CUDA_OK(cudaEventDestroy(written));
  CUDA_OK(cudaStreamDestroy(first));
  CUDA_OK(cudaStreamWaitEvent(third, record(second)));
  copy_ints<<<1, 1, 0, third>>>(data + 1, data);
  CUDA_OK(cudaEventSynchronize(record(third)));
  copy_ints<<<1, 1>>>(data + 2, data + 1);
  EXPECT(fetch(data + 2) == 7);
}

void lets_queued_work_refill_a_staging_buffer() {
  int* staging = pinned_zeros(1);
  int* data = device_zeros(2);
  cudaStream_t stream = new_stream();
  set_ints<<<1, 1, 0, stream>>>(staging, 1);
  CUDA_OK(cudaMemcpyAsync(data, staging, 4, cudaMemcpyDefault, stream));
  CUDA_OK(cudaLaunchHostFunc(stream, [](void* value) { ++*static_cast<int*>(value); }, staging));
  CUDA_OK(cudaMemcpyAsync(data + 1, staging, 4, cudaMemcpyDefault, stream));
  synchronise();
  EXPECT(fetch(data) == 1 && fetch(data + 1) == 2);
}

void makes_progress_under_repeated_queries() {
  int* result = pinned_zeros(1);
  cudaStream_t stream = new_stream();
  cudaEvent_t start = record(stream, cudaEventDefault);
  set_ints<<<1, 1, 0, stream>>>(result, 1);
  cudaEvent_t end = record(stream, cudaEventDefault);
  set_ints<<<1, 1, 0, stream>>>(result, 2);
  EXPECT(cudaEventQuery(end) == cudaErrorNotReady && cudaGetLastError() == cudaSuccess && *result == 0);
  while (cudaEventQuery(end) != cudaSuccess) continue;
  EXPECT(*result == 1);
  while (cudaStreamQuery(stream) != cudaSuccess) continue;
  EXPECT(*result == 2);
  float milliseconds = 0;
  CUDA_OK(cudaEventElapsedTime(&milliseconds, start, end));
  EXPECT(milliseconds > 0);
  EXPECT_ERROR(cudaEventElapsedTime(&milliseconds, start, record(stream)), cudaErrorInvalidResourceHandle);
}

void makes_progress_without_calls() {
  int* flag = pinned_zeros(1);
  set_ints<<<1, 1>>>(flag, 1);
  while (*static_cast<volatile int*>(flag) == 0) std::this_thread::yield();
  static std::promise<void> called;
  CUDA_OK(cudaLaunchHostFunc(nullptr, [](void*) { called.set_value(); }, nullptr));
  called.get_future().wait();
}

void holds_back_only_the_gated_stream() {
  int* data = pinned_zeros(2);
  cudaStream_t held = new_stream();
  cudaStream_t free = new_stream();
  Gate gate(held);
  set_ints<<<1, 1, 0, held>>>(data, 1);
  std::thread waiter([held] { CUDA_OK(cudaStreamSynchronize(held)); });
  set_ints<<<1, 1, 0, free>>>(data + 1, 2);
  CUDA_OK(cudaStreamSynchronize(free));
  for (int i = 0; i < 100; ++i) EXPECT(cudaStreamQuery(held) == cudaErrorNotReady);
  EXPECT(data[0] == 0 && data[1] == 2);
  gate.open();
  waiter.join();
  EXPECT(data[0] == 1);
}

void serves_many_threads() {
  constexpr int kThreads = 8;
  constexpr int kRounds = 100;
  static std::atomic<int> callbacks = 0;
  int* total = device_zeros(1);
  const auto work = [total] {
    for (int round = 0; round < kRounds; ++round) {
      cudaStream_t stream = new_stream(round % 2);
      const Dev<int> own(1);
      set_ints<<<1, 1, 0, stream>>>(own.p, round);
      add_one<<<1, 1, 0, stream>>>(total);
      CUDA_OK(cudaLaunchHostFunc(stream, [](void*) { ++callbacks; }, nullptr));
      CUDA_OK(cudaStreamWaitEvent(nullptr, record(stream)));
      CUDA_OK(cudaStreamDestroy(stream));
      EXPECT(fetch(own.p) == round);
    }
  };
  std::vector<std::thread> threads(kThreads);
  for (std::thread& thread : threads) thread = std::thread(work);
  for (std::thread& thread : threads) thread.join();
  EXPECT(fetch(total) == kThreads * kRounds && callbacks == kThreads * kRounds);
}

void serves_static_destructors() {
  std::atexit([] {
    int* data = device_zeros(1);
    set_ints<<<1, 1>>>(data, 3);
    if (fetch(data) != 3) std::_Exit(1);
  });
  synchronise();
}

void counts_traffic_and_calls() {
  int* data = device_zeros(32 * 8);
  add_one<<<1, 1>>>(data);
  LOOK_UP(ptxsim_reset_counts)();
  set_ints<<<1, 32>>>(data, 1, 8);
  copy_ints<<<1, 32>>>(data + 65, data);
  add_one<<<2, 5>>>(data);
  std::thread(synchronise).join();

  auto* kernel_counts = LOOK_UP(ptxsim_kernel_counts);
  const PtxsimKernelCounts strided = kernel_counts("set_ints");
  const PtxsimKernelCounts dense = kernel_counts("copy_ints");
  EXPECT(strided.stores.sectors == 32 && strided.stores.useful_bytes == 128 && strided.stores.widest_bytes == 4);
  EXPECT(dense.loads.sectors == 4 && dense.stores.sectors == 5 && dense.stores.useful_bytes == 128);
  EXPECT(kernel_counts("add_one").atomics == 10 && kernel_counts("").launches == 3);
  EXPECT(LOOK_UP(ptxsim_process_counts)().synchronisations == 1);
  EXPECT(LOOK_UP(ptxsim_thread_counts)().synchronisations == 0 && LOOK_UP(ptxsim_thread_counts)().launches == 3);
}

void counts_calls_by_name_and_bytes_over_the_bus() {
  int* data = device_zeros(32);
  int* pinned = pinned_zeros(32);
  LOOK_UP(ptxsim_reset_counts)();
  CUDA_OK(cudaMemsetAsync(data, 0, 8));
  CUDA_OK(cudaMemcpyAsync(data, pinned, 12, cudaMemcpyDefault));
  CUDA_OK(cudaMemcpyAsync(data, data + 16, 4, cudaMemcpyDefault));
  const PtxsimCallCounts calls = LOOK_UP(ptxsim_process_counts)();
  EXPECT(calls.calls == 3 && calls.memsets == 1 && calls.copies == 2 && calls.bus_bytes == 12);
  EXPECT(LOOK_UP(ptxsim_calls_named)("cudaMemcpy") == 2 && LOOK_UP(ptxsim_calls_named)("Event") == 0);
  EXPECT(LOOK_UP(ptxsim_calls_on_device)(0) == 3 && LOOK_UP(ptxsim_calls_on_device)(1) == 0);

  copy_ints<<<1, 32>>>(data, pinned);
  synchronise();
  const PtxsimKernelCounts copy = LOOK_UP(ptxsim_kernel_counts)("copy_ints");
  EXPECT(copy.bus_bytes == 128 && copy.thread_instructions == 32 * copy.warp_instructions);
}

__global__ void follow_links(const int* links, int* end, int steps) {
  int at = 0;
  for (int step = 0; step < steps; ++step) at = links[at];
  *end = at;
}

__global__ void add_four_at_once(const int* values, int* sum) {
  const int a = values[0], b = values[8], c = values[16], d = values[24];
  *sum = a + b + c + d;
}

void counts_chains_of_dependent_loads() {
  int* data = device_zeros(33);
  follow_links<<<2, 64>>>(data, data + 32, 7);
  add_four_at_once<<<1, 1>>>(data, data + 32);
  synchronise();
  EXPECT(LOOK_UP(ptxsim_kernel_counts)("follow_links").longest_load_chain == 7);
  EXPECT(LOOK_UP(ptxsim_kernel_counts)("add_four_at_once").longest_load_chain == 1);
}

void runs_captured_work_at_each_replay() {
  int* total = device_zeros(1);
  cudaStream_t stream = new_stream();
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t instance = nullptr;
  CUDA_OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  add_one<<<1, 1, 0, stream>>>(total);
  CUDA_OK(cudaStreamEndCapture(stream, &graph));
  CUDA_OK(cudaGraphInstantiate(&instance, graph));
  synchronise();
  EXPECT(fetch(total) == 0);
  for (int replay = 0; replay < 3; ++replay) CUDA_OK(cudaGraphLaunch(instance, stream));
  synchronise();
  EXPECT(fetch(total) == 3);
}

// The rest need the settings that meson.build gives them.

void presents_several_devices() {
  std::set<unsigned long long> ids;
  int* data[3] = {};
  for (int device = 0; device < 3; ++device) {
    CUDA_OK(cudaSetDevice(device));
    data[device] = device_zeros(1);
    cudaStream_t stream = new_stream();
    int owner = -1;
    CUDA_OK(cudaStreamGetDevice(stream, &owner));
    EXPECT(owner == device && attributes_of(data[device]).device == device);
    ids.insert({id_of(nullptr), id_of(cudaStreamLegacy), id_of(cudaStreamPerThread), id_of(stream)});
  }
  std::thread([&] { ids.insert(id_of(cudaStreamPerThread)); }).join();
  EXPECT(ids.size() == 10);

  add_one<<<1, 1>>>(data[2]);
  EXPECT(cudaGetLastError() == cudaErrorNoKernelImageForDevice);
  CUDA_OK(cudaSetDevice(1));
  add_one<<<1, 1>>>(data[1]);
  CUDA_OK(cudaMemcpy(data[0], data[1], sizeof(int), cudaMemcpyDefault));
  EXPECT(fetch(data[0]) == 1);
}

void presents_an_old_driver() {
  int value = -1;
  EXPECT_ERROR(cudaGetDeviceCount(&value), cudaErrorInsufficientDriver);
  EXPECT(value == -1);
  CUDA_OK(cudaDriverGetVersion(&value));
  EXPECT(value == 12040);
}

void presents_no_device() {
  int count = 0;
  EXPECT_ERROR(cudaGetDeviceCount(&count), cudaErrorNoDevice);
}

void runs_out_of_memory() {
  int* device = device_zeros(200);
  int* pinned = pinned_zeros(400);
  void* more = nullptr;
  std::vector<char> pageable(800);
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  CUDA_OK(cudaMemGetInfo(&free_bytes, &total_bytes));
  EXPECT(free_bytes == 224 && total_bytes == 1024);
  EXPECT_ERROR(cudaMalloc(&more, 800), cudaErrorMemoryAllocation);
  EXPECT_ERROR(cudaMallocHost(&more, 800), cudaErrorMemoryAllocation);
  EXPECT_ERROR(cudaHostRegister(pageable.data(), 800, 0), cudaErrorMemoryAllocation);
  CUDA_OK(cudaFree(device));
  CUDA_OK(cudaFreeHost(pinned));
  CUDA_OK(cudaMalloc(&more, 800));
  CUDA_OK(cudaMallocHost(&more, 800));
}

void returns_errors_on_request() {
  add_one<<<1, 2048>>>(nullptr);
  EXPECT(cudaGetLastError() == cudaErrorInvalidConfiguration);
  cudaStream_t stream = new_stream();
  CUDA_OK(cudaStreamDestroy(stream));
  EXPECT_ERROR(cudaStreamQuery(stream), cudaErrorInvalidResourceHandle);
}

}  // namespace

int main(int argc, char** argv) {
  return run_case(argc, argv,
                  {CASE(describes_the_device),
                   CASE(keeps_the_last_error_per_thread),
                   CASE(tells_kinds_of_memory_apart),
                   CASE(registers_mapped_memory),
                   CASE(copies_pitched_rows),
                   CASE(lets_streams_interleave_and_share_atomics),
                   CASE(orders_blocking_streams_with_the_legacy_stream),
                   CASE(orders_through_chains_of_events_and_the_host),
                   CASE(lets_queued_work_refill_a_staging_buffer),
                   CASE(makes_progress_under_repeated_queries),
                   CASE(makes_progress_without_calls),
                   CASE(holds_back_only_the_gated_stream),
                   CASE(serves_many_threads),
                   CASE(serves_static_destructors),
                   CASE(counts_traffic_and_calls),
                   CASE(counts_calls_by_name_and_bytes_over_the_bus),
                   CASE(counts_chains_of_dependent_loads),
                   CASE(runs_captured_work_at_each_replay),
                   CASE(presents_several_devices),
                   CASE(presents_an_old_driver),
                   CASE(presents_no_device),
                   CASE(runs_out_of_memory),
                   CASE(returns_errors_on_request)});
}

// Allocating, registering and freeing memory, and asking about pointers.
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/counts.hpp"
#include "runtime/devices.hpp"
#include "runtime/runtime.hpp"

using namespace ptxsim;

namespace {

uint64_t address_of(const void* pointer) { return reinterpret_cast<uint64_t>(pointer); }

cudaError_t allocate(const char* function, void** pointer, size_t bytes, MemoryKind kind) {
  return call(function, [&](Runtime& runtime) {
    set(pointer, nullptr);
    if (bytes == 0) return;
    count_call(kind == MemoryKind::kPinned ? &PtxsimCallCounts::pinned_allocations
                                           : &PtxsimCallCounts::device_allocations);
    const Allocation* allocation = runtime.memory.allocate(kind, this_thread().device, bytes);
    require(allocation != nullptr, cudaErrorMemoryAllocation);
    *pointer = reinterpret_cast<void*>(allocation->base);
  });
}

// Freeing waits for the devices that can reach the memory.
cudaError_t release(const char* function, void* pointer, std::initializer_list<MemoryKind> kinds) {
  return call(function, [&](Runtime& runtime) {
    if (!pointer) return;
    const auto find = [&]() -> Allocation& {
      Allocation* found = runtime.memory.find(address_of(pointer));
      if (found && found->base == address_of(pointer) && std::ranges::count(kinds, found->kind) > 0) return *found;
      misuse(cudaErrorInvalidValue, format("%s of %s, which is already free or not its to free", function,
                                           runtime.memory.describe(address_of(pointer)).c_str()));
    };
    const Allocation& allocation = find();
    Clock users;
    for (int device = 0; device < device_count(); ++device) {
      if (device == allocation.device || !allocation.on_one_device()) {
        merge(users, runtime.scheduler.device_frontier(device));
      }
    }
    runtime.synchronise(users);
    runtime.memory.release(find());  // Another thread may have freed it during the wait.
  });
}

bool is_mapped(uint64_t address, size_t bytes) {
  const uint64_t lead = address % sysconf(_SC_PAGESIZE);
  return msync(reinterpret_cast<void*>(address - lead), bytes + lead, MS_ASYNC) == 0;
}

}  // namespace

cudaError_t cudaMalloc(void** pointer, size_t bytes) { return allocate(__func__, pointer, bytes, MemoryKind::kDevice); }

cudaError_t cudaMallocManaged(void** pointer, size_t bytes, unsigned /*flags*/) {
  return allocate(__func__, pointer, bytes, MemoryKind::kManaged);
}

cudaError_t cudaMallocHost(void** pointer, size_t bytes) {
  return allocate(__func__, pointer, bytes, MemoryKind::kPinned);
}

cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned /*flags*/) {
  return allocate(__func__, pointer, bytes, MemoryKind::kPinned);
}

cudaError_t cudaFree(void* pointer) { return release(__func__, pointer, {MemoryKind::kDevice, MemoryKind::kManaged}); }

cudaError_t cudaFreeHost(void* pointer) { return release(__func__, pointer, {MemoryKind::kPinned}); }

cudaError_t cudaHostRegister(void* pointer, size_t bytes, unsigned flags) {
  return call(__func__, [&](Runtime& runtime) {
    require((flags & ~(cudaHostRegisterPortable | cudaHostRegisterMapped)) == 0, cudaErrorNotSupported);
    require(pointer != nullptr && bytes > 0 && is_mapped(address_of(pointer), bytes));
    require(!runtime.memory.overlaps_allocation(address_of(pointer), bytes), cudaErrorHostMemoryAlreadyRegistered);
    count_call(&PtxsimCallCounts::pinned_allocations);
    require(runtime.memory.register_host(pointer, this_thread().device, bytes) != nullptr, cudaErrorMemoryAllocation);
  });
}

// CUDA does not promise that this waits, so queued work that still needs the memory faults when it runs.
cudaError_t cudaHostUnregister(void* pointer) {
  return call(__func__, [&](Runtime& runtime) {
    Allocation* allocation = runtime.memory.find(address_of(pointer));
    require(allocation && allocation->kind == MemoryKind::kRegistered && allocation->base == address_of(pointer),
            cudaErrorHostMemoryNotRegistered);
    runtime.memory.release(*allocation);
  });
}

cudaError_t cudaHostGetDevicePointer(void** device_pointer, void* host_pointer, unsigned flags) {
  return call(__func__, [&](Runtime& runtime) {
    const Allocation* allocation = runtime.memory.find(address_of(host_pointer));
    require(flags == 0 && allocation && allocation->on_host());
    set(device_pointer, host_pointer);
  });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  return call(__func__, [&](Runtime& runtime) {
    const Allocation* allocation = runtime.memory.find(address_of(pointer));
    set(attributes, {});
    attributes->device = allocation ? allocation->device : cudaInvalidDeviceId;
    if (!allocation || !allocation->on_one_device()) attributes->hostPointer = const_cast<void*>(pointer);
    if (!allocation) return;
    attributes->devicePointer = const_cast<void*>(pointer);
    attributes->type = allocation->on_host() ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
    if (allocation->kind == MemoryKind::kManaged) attributes->type = cudaMemoryTypeManaged;
  });
}

cudaError_t cudaMemGetInfo(size_t* free_bytes, size_t* total_bytes) {
  return call(__func__, [&](Runtime& runtime) {
    if (free_bytes) *free_bytes = runtime.memory.free_device_bytes(this_thread().device);
    if (total_bytes) *total_bytes = settings().device_bytes;
  });
}

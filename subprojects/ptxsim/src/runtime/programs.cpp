#include "runtime/programs.hpp"

#include <algorithm>
#include <deque>
#include <map>
#include <mutex>
#include <unordered_map>

#include "ptx/decoder.hpp"
#include "ptx/fatbin.hpp"
#include "runtime/devices.hpp"
#include "runtime/failure.hpp"

namespace ptxsim {
namespace {

// One translation unit.
struct Module {
  const void* wrapper;
  std::map<int, Source> sources{};                                   ///< By architecture.
  std::map<std::pair<int, std::string_view>, uint64_t> variables{};  ///< Addresses by device and name.
  std::map<std::pair<int, std::string>, Function> functions{};
};

struct Entry {
  Module* module;
  const char* symbol;
};

struct Registry {
  std::mutex mutex;
  std::deque<Module> modules;
  std::unordered_map<const void*, Entry> entries;
};

Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

bool runs_on(const Image& image, int capability) {
  return image.arch <= capability && (image.is_ptx || image.arch / 10 == capability / 10);
}

// Only PTX can be interpreted, so where hardware would run a cubin, PTX for a later architecture stands in for it.
Image choose_ptx(const Module& module, int device) {
  const int capability = capability_of(device);
  std::vector<Image> images = list_images(module.wrapper);
  const auto usable = [&](const Image& image) { return runs_on(image, capability); };
  require(!settings().capabilities || std::ranges::any_of(images, usable), cudaErrorNoKernelImageForDevice);

  std::erase_if(images, [](const Image& image) { return !image.is_ptx; });
  if (images.empty()) unsupported("the binary holds no PTX; add -gencode arch=compute_XX,code=compute_XX");
  std::ranges::sort(images, {}, &Image::arch);
  return images[std::max<ptrdiff_t>(std::ranges::count_if(images, usable) - 1, 0)];
}

Function decode(Module& module, const std::string& symbol, int device, AddressSpace& memory) {
  const Image image = choose_ptx(module, device);
  if (!module.sources.contains(image.arch)) module.sources.try_emplace(image.arch, extract_ptx(image));

  const PlaceVariable place = [&](const Declaration& variable, const std::vector<std::byte>& initial) {
    uint64_t& address = module.variables[{device, variable.name}];
    if (address != 0) return address;
    const uint64_t bytes = std::max<uint64_t>({variable.bytes, initial.size(), 1});
    const Allocation* allocation = memory.allocate(MemoryKind::kVariable, device, bytes);
    require(allocation != nullptr, cudaErrorMemoryAllocation);
    std::ranges::copy(initial, allocation->data);
    return address = allocation->base;
  };
  return {decode_kernel(module.sources.at(image.arch), symbol, place), image.arch};
}

}  // namespace

void* register_module(const void* wrapper) {
  const std::lock_guard lock(registry().mutex);
  return &registry().modules.emplace_back(Module{wrapper});
}

void register_function(void* module, const void* stub, const char* symbol) {
  const std::lock_guard lock(registry().mutex);
  registry().entries.insert_or_assign(stub, Entry{static_cast<Module*>(module), symbol});
}

Function& load_function(const void* stub, int device, AddressSpace& memory) {
  const std::lock_guard lock(registry().mutex);
  const auto entry = registry().entries.find(stub);
  if (entry == registry().entries.end()) misuse(cudaErrorInvalidDeviceFunction, format("%p is not a kernel", stub));

  Module& module = *entry->second.module;
  const std::pair<int, std::string> key(device, entry->second.symbol);
  if (const auto found = module.functions.find(key); found != module.functions.end()) return found->second;
  return module.functions.emplace(key, decode(module, key.second, device, memory)).first->second;
}

}  // namespace ptxsim

#include "interpreter/global_memory.hpp"

#include <algorithm>
#include <cstring>

#include "report.hpp"

namespace ptxsim {

GlobalMemory::GlobalMemory(const Launch& launch, AddressSpace& memory, Footprint& footprint)
    : launch_(launch), memory_(memory), footprint_(footprint), sites_(launch.kernel->code.size()) {}

// Neighbouring lanes are joined into runs of bytes, so that a coalesced access is checked once.
void GlobalMemory::locate(Access& access) {
  Site& site = sites_[&access.instruction - launch_.kernel->code.data()];
  site.kind = access.kind();
  const uint32_t bytes = access.instruction.access_bytes();
  Run runs[kWarpSize];
  size_t run_count = 0;

  for (LaneMask rest = access.lanes; rest != 0;) {
    const int first = first_lane(rest);
    Range run{access.address[first], access.address[first] + bytes};
    if (!site.allocation || !site.allocation->contains(run.begin, bytes)) site.allocation = &find(access, first);
    const uint64_t last_address = site.allocation->base + site.allocation->bytes - bytes;
    std::byte* const data = site.allocation->at(run.begin);
    for (; rest != 0; rest &= rest - 1) {
      const int lane = first_lane(rest);
      const uint64_t address = access.address[lane];
      if (address > last_address || !run.absorb({address, address + bytes})) break;
      access.data[lane] = data + (address - run.begin);
    }
    touch(access, site, run);
    runs[run_count++] = {run, site.allocation->on_host()};
  }
  count(access, {runs, run_count});
}

Allocation& GlobalMemory::find(const Access& access, int lane) {
  const uint64_t address = access.address[lane];
  Allocation* allocation = memory_.find(address, access.instruction.access_bytes());
  if (!allocation) throw LaneFault{lane, memory_.explain_miss(address)};
  if (allocation->on_one_device() && allocation->device != launch_.device) {
    throw LaneFault{lane, format("wrong device: a kernel on device %d touches %s on device %d", launch_.device,
                                 memory_.describe(address).c_str(), allocation->device)};
  }
  if (allocation->kind == MemoryKind::kRegistered && allocation->serial >= launch_.next_allocation) {
    throw LaneFault{lane, memory_.describe(address) + " was registered only after the launch"};
  }
  return *allocation;
}

void GlobalMemory::touch(const Access& access, Site& site, Range run) {
  Allocation& allocation = *site.allocation;
  allocation.device_writes += site.kind.writes;
  if (allocation.written) {
    uint8_t* const flags = allocation.written_at(run.begin);
    if (std::memchr(flags, 0, run.end - run.begin)) {
      if (access.instruction.reads_memory) check_initialised(access, allocation);
      if (site.kind.writes) std::memset(flags, 1, run.end - run.begin);
    }
  }
  if (site.unrecorded.absorb(run)) return;
  record(site);
  site.unrecorded = run;
}

// Compilers load a struct's padding along with its fields, so one written byte is enough for a value. When copying,
// they also load padding on its own, at a constant offset just after a field.
void GlobalMemory::check_initialised(const Access& access, const Allocation& allocation) const {
  const Instruction& instruction = access.instruction;
  const uint32_t bytes = instruction.access_bytes();
  for (int lane : Lanes{access.lanes}) {
    if (!allocation.contains(access.address[lane], bytes)) continue;
    const auto require_written = [&](uint64_t address, uint32_t count, uint64_t look_back) {
      look_back = std::min(look_back, address - allocation.base);
      if (std::memchr(allocation.written_at(address - look_back), 1, look_back + count)) return;
      throw LaneFault{lane, "uninitialised read at " + memory_.describe(address) +
                                ", which no work ordered before this kernel has written"};
    };
    require_written(access.address[lane], bytes, std::clamp<int64_t>(instruction.offset, 0, kWidestAccess - 1));
    for (int element : Lanes{instruction.computed_elements}) {
      require_written(access.address[lane] + element * instruction.element_bytes, instruction.element_bytes, 0);
    }
  }
}

void GlobalMemory::record(const Site& site) {
  if (site.unrecorded.begin != site.unrecorded.end) footprint_.add(site.kind, site.unrecorded);
}

void GlobalMemory::count(const Access& access, std::span<Run> runs) {
  constexpr uint64_t kSectorBytes = 32;
  const int threads = std::popcount(access.lanes);
  if (access.instruction.op == Op::kAtomic) {
    counts_.atomics += threads;
    return;
  }
  PtxsimTraffic& traffic = access.instruction.op == Op::kLoad ? counts_.loads : counts_.stores;
  const uint64_t bytes = access.instruction.access_bytes();
  traffic.accesses += threads;
  if (bytes == 16) traffic.accesses_16_byte += threads;
  traffic.widest_bytes = std::max(traffic.widest_bytes, bytes);

  const auto start_of = [](const Run& run) { return run.bytes.begin; };
  if (!std::ranges::is_sorted(runs, {}, start_of)) std::ranges::sort(runs, {}, start_of);
  const auto sectors_before = [](uint64_t address) { return (address + kSectorBytes - 1) / kSectorBytes; };
  uint64_t counted_end = 0;
  for (const auto [run, over_bus] : runs) {
    if (run.end <= counted_end) continue;
    traffic.useful_bytes += run.end - std::max(run.begin, counted_end);
    const uint64_t sectors = sectors_before(run.end) - std::max(run.begin / kSectorBytes, sectors_before(counted_end));
    traffic.sectors += sectors;
    if (over_bus) counts_.bus_bytes += sectors * kSectorBytes;
    counted_end = run.end;
  }
}

std::string GlobalMemory::read_string(uint64_t address) {
  const Allocation* allocation = memory_.find(address);
  if (!allocation) return "?";
  const auto* text = reinterpret_cast<const char*>(allocation->at(address));
  return {text, strnlen(text, allocation->base + allocation->bytes - address)};
}

PtxsimKernelCounts GlobalMemory::finish() {
  for (const Site& site : sites_) record(site);
  return counts_;
}

}  // namespace ptxsim

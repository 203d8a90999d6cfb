// A step on a device. The ids are sorted with their positions, so that each id's gradients are a *run* of words. The
// warp of a run's first word adds it up and changes the row, so nothing needs an atomic and the order is fixed.
//
// A hot id's run may have thousands of words. So every aligned chunk of 32 that lies within one run is added up first,
// by a warp of its own.
#include <bit>

#include "cache/gpu/device_sets.cuh"
#include "embedding/step_kernels.h"
#include "runtime/float_arrays.h"
#include "runtime/scan_sort.h"

namespace featcache {
namespace {

using cuda::kAllLanes;
using cuda::kWarpSize;

/// A warp takes a row in *tiles*, of which each lane has this many columns, 32 apart.
constexpr int kColumnsPerLane = 4;
constexpr int kTileColumns = kColumnsPerLane * kWarpSize;

__device__ int64_t column_of(int64_t tile, int own) { return tile + own * kWarpSize + cuda::warp_lane(); }

__device__ int64_t id_at(const DeviceStep& step, int64_t word) { return step.words[word] >> step.shift; }

/// A weighted row of floats.
template <class Sum>
struct Term {
  const std::byte* row = nullptr;
  Sum weight = 1;
};

template <class Sum>
__device__ Term<Sum> gradient_term(const DeviceStep& step, int64_t word) {
  const GradientRows& gradient = step.gradient;
  const int64_t position = step.words[word] & ((int64_t{1} << step.shift) - 1);
  return {gradient.values.row(gradient.offsets != nullptr ? owner_of_edge(gradient.offsets, gradient.bags, position)
                                                          : position),
          gradient.weights.data != nullptr ? gradient.weights.load<Sum>(position) : Sum{1}};
}

/// The whole warp calls it. Adds a tile of the first `count` lanes' terms, in the order of the lanes.
template <class Stored, class Sum>
__device__ void add_stored_terms(const Term<Sum>& own, int count, FloatType type, int64_t tile, int64_t width,
                                 Sum (&sums)[kColumnsPerLane]) {
  constexpr int kRowsInFlight = sizeof(Sum) == 4 ? 4 : 2;
#pragma unroll 1
  for (int first = 0; first < count; first += kRowsInFlight) {
    Stored loaded[kRowsInFlight][kColumnsPerLane] = {};
#pragma unroll
    for (int k = 0; k < kRowsInFlight; ++k) {
      const auto* row =
          reinterpret_cast<const Stored*>(__shfl_sync(kAllLanes, reinterpret_cast<uintptr_t>(own.row), first + k));
#pragma unroll
      for (int c = 0; c < kColumnsPerLane; ++c) {
        if (first + k < count && column_of(tile, c) < width) loaded[k][c] = row[column_of(tile, c)];
      }
    }
#pragma unroll
    for (int k = 0; k < kRowsInFlight; ++k) {
      const Sum weight = __shfl_sync(kAllLanes, own.weight, first + k);
#pragma unroll
      for (int c = 0; c < kColumnsPerLane; ++c) {
        if constexpr (std::is_same_v<Stored, Sum>) {
          sums[c] += loaded[k][c] * weight;
        } else {
          const uint16_t bits = loaded[k][c];
          sums[c] +=
              (type == FloatType::kFloat16 ? from_float16(bits) : same_bits<float>(uint32_t{bits} << 16)) * weight;
        }
      }
    }
  }
}

template <class Sum>
__device__ void add_terms(const Term<Sum>& own, int count, FloatType type, int64_t tile, int64_t width,
                          Sum (&sums)[kColumnsPerLane]) {
  if constexpr (std::is_same_v<Sum, float>) {
    if (type != FloatType::kFloat32) return add_stored_terms<uint16_t>(own, count, type, tile, width, sums);
  }
  add_stored_terms<Sum>(own, count, type, tile, width, sums);
}

__global__ void pack_ids_kernel(IdSpan ids, DeviceStep step, int64_t* words, BadId* bad_id) {
  for (int64_t position = cuda::thread_index(); position < step.count; position += cuda::thread_count()) {
    const int64_t id = ids[position];
    if (!in_range(id, step.num_rows)) bad_id->report(id);
    words[position] = (in_range(id, step.num_rows) ? id : step.num_rows) << step.shift | position;
  }
}

template <class Sum>
__global__ void FEATCACHE_KERNEL_BOUNDS add_up_chunks_kernel(DeviceStep step) {
  for (int64_t chunk = cuda::warp_index(); chunk < step.count / kWarpSize; chunk += cuda::warp_count()) {
    const int64_t first = chunk * kWarpSize;
    if (id_at(step, first) != id_at(step, first + kWarpSize - 1)) continue;
    const Term<Sum> own = gradient_term<Sum>(step, first + cuda::warp_lane());
#pragma unroll 1
    for (int64_t tile = 0; tile < step.rule.width; tile += kTileColumns) {
      Sum sums[kColumnsPerLane] = {};
      add_terms(own, kWarpSize, step.gradient.values.type, tile, step.rule.width, sums);
#pragma unroll
      for (int c = 0; c < kColumnsPerLane; ++c) {
        if (column_of(tile, c) < step.rule.width)
          reinterpret_cast<Sum*>(step.chunk_sums.row(chunk))[column_of(tile, c)] = sums[c];
      }
    }
  }
}

/// The whole warp calls it. Returns the first word after the run that starts at `first`.
__device__ int64_t end_of_run(const DeviceStep& step, int64_t first, int64_t id) {
  // Each round probes 32 places, first next to each other and then ever further apart, until one lies beyond the run.
  int64_t known = first;
  int64_t stride = 1;
  for (bool is_widening = true; stride > 0; stride = is_widening ? stride * kWarpSize : stride / kWarpSize) {
    const int64_t probe = known + (cuda::warp_lane() + 1) * stride;
    const int within = __popc(__ballot_sync(kAllLanes, probe < step.count && id_at(step, probe) == id));
    known += within * stride;
    is_widening = is_widening && within == kWarpSize;
  }
  return known + 1;
}

/// The whole warp calls it. Adds up a tile of a run: the words before its whole chunks, those chunks, and the rest.
template <class Sum>
__device__ void add_up_run(const DeviceStep& step, int64_t first, int64_t end, int64_t tile,
                           Sum (&sums)[kColumnsPerLane]) {
#pragma unroll 1
  for (int64_t at = first; at < end;) {
    const bool by_chunks = at % kWarpSize == 0 && end - at >= kWarpSize;
    const auto count = static_cast<int>(by_chunks ? min((end - at) / kWarpSize, int64_t{kWarpSize})
                                                  : min(end - at, kWarpSize - at % kWarpSize));
    Term<Sum> own;
    if (const int lane = cuda::warp_lane(); lane < count)
      own = by_chunks ? Term<Sum>{step.chunk_sums.row(at / kWarpSize + lane)} : gradient_term<Sum>(step, at + lane);
    add_terms(own, count, by_chunks ? step.chunk_sums.type : step.gradient.values.type, tile, step.rule.width, sums);
    at += by_chunks ? count * kWarpSize : count;
  }
}

/// One row and its state, before and after. Each pair may be the same memory.
struct RowPlaces {
  std::byte* row;
  std::byte* new_row;
  std::byte* state;
  std::byte* new_state;
};

/// The whole warp calls it. A cached row changes in its slot. One that a lease holds there must not, so it changes in
/// the table and leaves the cache.
__device__ RowPlaces find_places(const DeviceCache& cache, int64_t id) {
  const DeviceChanges& changes = cache.changes;
  RowPlaces places{changes.table[id], changes.table[id], changes.state_table[id], changes.state_table[id]};
  const int32_t slot = cache.sets > 0 ? device_sets::find_slot(cache, cache.home(id), id) : kNoSlot;
  if (slot == kNoSlot) return places;
  std::byte* own_state = changes.state_slots + slot * changes.state_bytes;
  const bool is_leased = cache.all_slots[slot].pins > 0;
  places.row = cache.row(slot);
  if (changes.keys[slot] != 0) places.state = own_state;
  if (!is_leased) places = {places.row, places.row, places.state, own_state};
  __syncwarp();
  if (cuda::warp_lane() == 0) {
    changes.keys[slot] = is_leased ? 0 : id + 1;
    if (is_leased) cuda::store_volatile(cache.tags(slot / cache.ways) + slot % cache.ways, uint8_t{kEmptyTag});
  }
  return places;
}

/// Returns what the rate is to be multiplied by, and moves the element's state.
template <class Sum>
__device__ Sum direction_of(const StepRule& rule, const RowPlaces& at, int64_t column, Sum gradient) {
  const auto* state = reinterpret_cast<const Sum*>(at.state);
  auto* new_state = reinterpret_cast<Sum*>(at.new_state);
  Sum square = gradient * gradient;
  if (rule.kind == Optimizer::kAdagrad) {
    square += state[column];
    new_state[column] = square;
  } else if (rule.kind == Optimizer::kAdam) {
    const Sum old_mean = state[column];
    const Sum old_square = state[rule.width + column];
    gradient = old_mean + (gradient - old_mean) * static_cast<Sum>(rule.first_gain);
    square = old_square + (square - old_square) * static_cast<Sum>(rule.second_gain);
    new_state[column] = gradient;
    new_state[rule.width + column] = square;
  } else {
    return gradient;
  }
  return gradient / (sqrt(square) + static_cast<Sum>(rule.epsilon));
}

/// The whole warp calls it, with each lane's share of the sum of the squares of the row's gradient.
template <class Sum>
__device__ Sum row_wise_rate(const StepRule& rule, const RowPlaces& at, Sum squares) {
  const Sum sum =
      *reinterpret_cast<const Sum*>(at.state) + cuda::RowGroup(5).sum(squares) / static_cast<Sum>(rule.width);
  __syncwarp();
  if (cuda::warp_lane() == 0) *reinterpret_cast<Sum*>(at.new_state) = sum;
  return static_cast<Sum>(rule.rate) / (sqrt(sum) + static_cast<Sum>(rule.epsilon));
}

template <class Sum>
__global__ void __launch_bounds__(cuda::kBlockSize, sizeof(Sum) == 4 ? 2 : 1)
    step_rows_kernel(const __grid_constant__ DeviceStep step, const __grid_constant__ DeviceCache cache) {
  const StepRule& rule = step.rule;
#pragma unroll 1
  for (int64_t first = cuda::warp_index(); first < step.count; first += cuda::warp_count()) {
    const int64_t id = id_at(step, first);
    if (id == step.num_rows || (first > 0 && id_at(step, first - 1) == id)) continue;
    const int64_t end = end_of_run(step, first, id);
    const RowPlaces at = find_places(cache, id);

    // Row-wise Adagrad needs the whole gradient's size before it moves any element, which takes a pass of its own. A
    // row of one tile is still in the registers after that.
    auto rate = static_cast<Sum>(rule.rate);
    Sum row[kColumnsPerLane] = {};
    Sum gradient[kColumnsPerLane] = {};
    bool is_at_hand = false;
#pragma unroll 1
    for (bool measures = rule.kind == Optimizer::kRowWiseAdagrad;; measures = false) {
      Sum squares = 0;
#pragma unroll 1
      for (int64_t tile = 0; tile < rule.width; tile += kTileColumns) {
        if (!is_at_hand) {
#pragma unroll
          for (int c = 0; c < kColumnsPerLane; ++c) {
            const int64_t column = column_of(tile, c);
            row[c] = column < rule.width ? FloatTable{at.row, 0, rule.type}.load<Sum>(0, column) : 0;
            gradient[c] = 0;
          }
          add_up_run(step, first, end, tile, gradient);
        }
#pragma unroll
        for (int c = 0; c < kColumnsPerLane; ++c) {
          const int64_t column = column_of(tile, c);
          if (column >= rule.width) continue;
          const Sum decayed =
              rule.weight_decay != 0 ? gradient[c] + static_cast<Sum>(rule.weight_decay) * row[c] : gradient[c];
          squares += decayed * decayed;
          if (!measures)
            FloatTable{at.new_row, 0, rule.type}.store(0, column,
                                                       row[c] - rate * direction_of(rule, at, column, decayed));
        }
      }
      if (!measures) break;
      rate = row_wise_rate(rule, at, squares);
      is_at_hand = rule.width <= kTileColumns;
    }
  }
}

}  // namespace

std::pair<Array, Array> prepare_step_cuda(const Operation& op, const IdSpan& ids, BadId* bad_id, DeviceStep& step) {
  step.shift = static_cast<int>(std::bit_width(static_cast<uint64_t>(step.count)));
  const int bits = step.shift + static_cast<int>(std::bit_width(static_cast<uint64_t>(step.num_rows)));
  if (bits > 63) throw ValueError("a step on a GPU needs the product of its ids and the table's rows to be below 2^61");
  Array words = op.scratch({step.count}, kInt64);
  cuda::launch(pack_ids_kernel, step.count, op.stream(), ids, step, elements<int64_t>(words), bad_id);
  words = sort_cuda(op, words, step.shift, bits);
  step.words = elements<int64_t>(words);

  const FloatType sums = sum_type(step.rule.type);
  const Array chunk_sums = op.scratch({step.count / kWarpSize, step.rule.width}, dtype_of(sums));
  step.chunk_sums = {elements<std::byte>(chunk_sums), step.rule.width * size_of(sums), sums};
  with_sum_type(sums, [&](auto zero) {
    cuda::launch(add_up_chunks_kernel<decltype(zero)>, step.count / kWarpSize * kWarpSize, op.stream(), step);
  });
  return {words, chunk_sums};
}

void step_cuda(const DeviceStep& step, const DeviceCache& cache, Stream stream) {
  with_sum_type(step.rule.type, [&](auto zero) {
    cuda::launch(step_rows_kernel<decltype(zero)>, step.count * kWarpSize, stream, step, cache);
  });
}

}  // namespace featcache

// Device results against the host's. The host versions of the 16-bit conversions are the toolkit's own.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <cub/block/block_scan.cuh>
#include <random>

#include "cases.cuh"

namespace {

using Word = unsigned long long;

template <class To, class From>
__host__ __device__ To bits_as(From from) {
  To to{};
  memcpy(static_cast<void*>(&to), &from, sizeof to < sizeof from ? sizeof to : sizeof from);
  return to;
}

// Collects results as words. All NaNs count as the same.
struct Results {
  static constexpr int kCapacity = 64;

  template <class... Values>
  __host__ __device__ void add(Values... values) {
    ((*next++ = bits_as<Word>(values)), ...);
  }
  template <class... Values>
  __host__ __device__ void add_floating(Values... values) {
    ((*next++ = std::isnan(static_cast<double>(values)) ? 1 : bits_as<Word>(values)), ...);
  }

  Word* next;
};

template <class Function>
__global__ void evaluate(const Word* inputs, int count, Word* outputs) {
  Function{}(inputs[blockIdx.x], inputs[threadIdx.x],
             Results{outputs + (blockIdx.x * count + threadIdx.x) * Results::kCapacity});
}

// Applies Function to every pair from a set of edge cases and random values.
template <class Function>
void compare_with_host() {
  std::vector<Word> inputs = {0, 1, 31, 32, 63, 64, 0x7f, 0x80, 0x7c00, 0x7fff, 0x8000, 0x7f800000, 0x7fffffff};
  inputs.insert(inputs.end(), {0x80000000, 0xffffffff, 1ULL << 32, 1ULL << 63, ~0ULL >> 1, ~0ULL, 0x3f808000});
  for (float value : {0.5F, 2.5F, -3.5F, 65504.F, 65520.F, 6e-8F, 2.9802322e-8F, 1.00048828125F, 3e9F}) {
    inputs.insert(inputs.end(), {bits_as<Word>(value), bits_as<Word>(static_cast<double>(value))});
  }
  std::mt19937_64 random(1);
  while (inputs.size() < 100) inputs.push_back(random() >> (inputs.size() % 2 ? 0 : random() % 64));

  const int count = inputs.size();
  std::vector<Word> expected(count * count * Results::kCapacity);
  const Dev<Word> device_inputs(inputs);
  const Dev<Word> outputs(expected);
  evaluate<Function><<<count, count>>>(device_inputs.p, count, outputs.p);
  const std::vector<Word> got = outputs.host();
  for (int pair = 0; pair < count * count; ++pair) {
    const Word a = inputs[pair / count];
    const Word b = inputs[pair % count];
    Function{}(a, b, Results{&expected[pair * Results::kCapacity]});
    for (int i = pair * Results::kCapacity; i < (pair + 1) * Results::kCapacity; ++i) {
      if (got[i] == expected[i]) continue;
      std::printf("result %d of %#llx, %#llx: %#llx, not %#llx\n", i % Results::kCapacity, a, b, got[i], expected[i]);
      std::exit(1);
    }
  }
}

struct IntegerArithmetic {
  template <class T>
  __host__ __device__ static void of_type(T a, T b, Results& out) {
    const bool divides = b != 0 && b != T(-1);
    out.add(T(divides ? a / b : 0), T(divides ? a % b : 0), T(a / 7), a < b ? a : b, T(a >> (b & (sizeof(T) * 8 - 1))),
            static_cast<int64_t>(a));
  }
  __host__ __device__ void operator()(Word a, Word b, Results out) const {
    of_type<int8_t>(a, b, out);
    of_type<int16_t>(a, b, out);
    of_type<uint16_t>(a, b, out);
    of_type<int32_t>(a, b, out);
    of_type<uint32_t>(a, b, out);
    of_type<int64_t>(a, b, out);
    of_type<uint64_t>(a, b, out);
    out.add(a * b + a, a << (b & 63), a << 13 | a >> 51, Word(__uint128_t{a} * b >> 64),
            Word(__int128_t{int64_t(a)} * int64_t(b) >> 64), Word((__uint128_t{a} + b) >> 64),
            int64_t{int(a)} * int(b));
#ifdef __CUDA_ARCH__
    out.add(__popcll(a), __clzll(a), __clz(a), __ffsll(a), __byte_perm(a, 0, 0x0123));
#else
    out.add(std::popcount(a), std::countl_zero(a), std::countl_zero(uint32_t(a)), __builtin_ffsll(a),
            __builtin_bswap32(a));
#endif
  }
};

struct FloatingArithmetic {
  template <class T>
  __host__ __device__ static void of_type(Word first, Word second, Results& out) {
    const T a = bits_as<T>(first);
    const T b = bits_as<T>(second);
    out.add_floating(a + b, a - b, a * b, a / b, std::fma(a, b, a), std::sqrt(a), std::floor(a), std::rint(a));
    out.add_floating(float(a), double(a), T(first), T(int64_t(first)), T(int32_t(first)), T(uint16_t(first)));
    out.add(a < b, !(a >= b), a != b, std::abs(a) < 2e9 ? int32_t(a) : 0, std::abs(a) < 9e18 ? int64_t(a) : 0);
  }
  __host__ __device__ void operator()(Word a, Word b, Results out) const {
    of_type<float>(a, b, out);
    of_type<double>(a, b, out);
  }
};

struct SmallFloats {
  __host__ __device__ void operator()(Word first, Word second, Results out) const {
    const auto a = bits_as<float>(first);
    const auto b = bits_as<float>(second);
    const __half2 halves = __floats2half2_rn(a, b);
    const __nv_bfloat162 bfloats = __floats2bfloat162_rn(a, b);
    out.add_floating(__half2float(halves.x), __half2float(halves.y), __bfloat162float(bfloats.x),
                     __bfloat162float(bfloats.y));
    for (__half half :
         {__float2half(a), __float2half_rz(a), __float2half_rd(a), __float2half_ru(a),
          __double2half(bits_as<double>(first)), __hmul(bits_as<__half>(first), bits_as<__half>(second))}) {
      out.add_floating(__half2float(half));
    }
    out.add_floating(__bfloat162float(__float2bfloat16(a)), __bfloat162float(__float2bfloat16_rz(a)));
    const float2 from_halves = __half22float2(bits_as<__half2>(first));
    const float2 from_bfloats = __bfloat1622float2(bits_as<__nv_bfloat162>(first));
    out.add_floating(from_halves.x, from_halves.y, from_bfloats.x, from_bfloats.y);
  }
};

__host__ __device__ __noinline__ Word sum_of(const Word* values, int count) {
  Word sum = 0;
  for (int i = 0; i < count; ++i) sum += values[i];
  return sum;
}

struct LocalArraysAndCalls {
  __host__ __device__ void operator()(Word a, Word b, Results out) const {
    Word words[8] = {};
    int8_t bytes[16] = {};
    for (int i = 0; i < 16; ++i) {
      words[(a >> 4 * i) % 8] += b >> i;
      bytes[(b >> 4 * i) % 16] = static_cast<int8_t>(a >> i);
    }
    out.add(words[b % 8], int64_t{bytes[a % 16]}, sum_of(words, a % 9));
  }
};

void integer_arithmetic() { compare_with_host<IntegerArithmetic>(); }
void floating_arithmetic() { compare_with_host<FloatingArithmetic>(); }
void small_floats() { compare_with_host<SmallFloats>(); }
void local_arrays_and_calls() { compare_with_host<LocalArraysAndCalls>(); }

struct Table {
  int8_t bias;
  int16_t values[5];
  int* out;
};

__constant__ int squares[] = {0, 1, 4, 9, 16};
__device__ int calls = 100;

__global__ void look_up(char scale, Table table) {
  table.out[threadIdx.x] = scale * table.values[threadIdx.x] + table.bias + squares[threadIdx.x];
  if (threadIdx.x == 0) table.out[5] = ++calls;
}

void parameters_and_variables() {
  const Dev<int> out(6);
  for (int i = 0; i < 2; ++i) look_up<<<1, 5>>>(2, Table{-1, {10, -20, 30, -40, 50}, out.p});
  EXPECT((out.host() == std::vector{19, -40, 63, -72, 115, 102}));
}

struct Padded {
  int8_t tag;
  alignas(8) int64_t value;
};

__global__ void set_fields(Padded* to) {
  to->tag = -3;
  to->value = 5;
}

__global__ void copy_whole(Padded* to, const Padded* __restrict__ from) { *to = *from; }

void padding_may_stay_uninitialised() {
  const Dev<Padded> items(2);
  set_fields<<<1, 1>>>(items.p);
  copy_whole<<<1, 1>>>(items.p + 1, items.p);
  EXPECT(items.host()[1].tag == -3 && items.host()[1].value == 5);
}

template <class T>
__global__ void apply_atomics(T* cells) {
  const int thread = blockIdx.x * blockDim.x + threadIdx.x;
  const T value = T(thread - 3) * (T{1} << (sizeof(T) * 8 - 16));
  atomicMin(&cells[0], value);
  atomicMax(&cells[1], value);
  atomicOr(&cells[2], value);
  atomicAnd(&cells[3], ~value);
  using Unsigned = std::make_unsigned_t<T>;
  auto* plain = reinterpret_cast<Unsigned*>(cells);
  atomicAdd(&plain[4], atomicExch(&plain[5], Unsigned(thread)));
  for (Unsigned seen = 0, old = 0; (old = atomicCAS(&plain[6], seen, seen + 1)) != seen;) seen = old;
}

template <class T>
void check_atomics() {
  const Dev<T> cells(std::vector<T>{0, 0, 0, -1, 0, 0, 0});
  apply_atomics<<<2, 50>>>(cells.p);
  const std::vector<T> got = cells.host();
  const T unit = T{1} << (sizeof(T) * 8 - 16);
  EXPECT(got[0] == -3 * unit && got[1] == 96 * unit && got[2] == -unit && got[3] == unit - 1);
  EXPECT(got[4] + got[5] == 4950 && got[6] == 100);
}

__global__ void add_halves(float* total) { asm volatile("red.add.f32 [%0], 0f3F000000;" ::"l"(total) : "memory"); }

void atomics() {
  check_atomics<int>();
  check_atomics<long long>();
  const Dev<float> total(std::vector<float>(1));
  add_halves<<<3, 40>>>(total.p);
  EXPECT(total.host()[0] == 60);
}

__global__ void check_collectives(int* failures) {
  extern __shared__ int tile[];
  using Scan = cub::BlockScan<int64_t, 64>;
  __shared__ Scan::TempStorage scan_storage;
  const int thread = threadIdx.x;
  const int lane = thread % 32;
  int check = 0;
  const auto expect = [&](bool holds) { atomicOr(failures, int{!holds} << check++); };

  expect(__shfl_up_sync(kAllLanes, lane, 3, 8) == (lane % 8 < 3 ? lane : lane - 3));
  expect(__shfl_down_sync(kAllLanes, lane, 3, 16) == (lane % 16 > 12 ? lane : lane + 3));
  expect(__shfl_sync(kAllLanes, int64_t{lane} << 33, 1, 4) == int64_t{lane / 4 * 4 + 1} << 33);
  expect(__ballot_sync(kAllLanes, lane < 5) == 31 && !__all_sync(kAllLanes, lane) && __any_sync(kAllLanes, lane));
  const unsigned peers = __match_any_sync(kAllLanes, Word(lane % 2) << 40);
  expect(peers == 0x55555555U << lane % 2);
  expect(__reduce_add_sync(peers, lane) == 240 + lane % 2 * 16 && __reduce_min_sync(peers, -lane) == -30 - lane % 2);
  expect(__syncthreads_count(thread % 4 == 0) == 16);

  tile[thread] = thread;
  __syncwarp();
  expect(tile[thread ^ 1] == (thread ^ 1));
  int64_t before = 0;
  Scan(scan_storage).ExclusiveSum(thread, before);
  expect(before == thread * (thread - 1) / 2);
}

void collectives() {
  int* failures = device_zeros(1);
  CUDA_OK(cudaFuncSetAttribute(check_collectives, cudaFuncAttributeMaxDynamicSharedMemorySize, 64 << 10));
  check_collectives<<<2, 64, 64 << 10>>>(failures);
  EXPECT(fetch(failures) == 0);
}

__global__ void meet(int* arrived) {
  atomicAdd(arrived, 1);
  while (*static_cast<volatile int*>(arrived) < gridDim.x * gridDim.y) continue;
}

void blocks_wait_for_later_blocks() {
  int* arrived = device_zeros(1);
  meet<<<dim3(3, 2), 1>>>(arrived);
  EXPECT(fetch(arrived) == 6);
}

}  // namespace

int main(int argc, char** argv) {
  return run_case(argc, argv,
                  {CASE(integer_arithmetic), CASE(floating_arithmetic), CASE(small_floats),
                   CASE(local_arrays_and_calls), CASE(parameters_and_variables), CASE(padding_may_stay_uninitialised),
                   CASE(atomics), CASE(collectives), CASE(blocks_wait_for_later_blocks)});
}

// Trains an embedding table that is far larger than its caches: each user's weights of a linear model, under a sparse
// 64-bit key. A kernel reads the rows where they lie in the GPU cache, and its results are written back through every
// tier. A second run goes on where the first ended, even if that one was killed.
//
//     train_embedding users.kv
#include <cuda_runtime.h>
#include <featcache/featcache.h>

#include <algorithm>
#include <iostream>
#include <numeric>
#include <random>

namespace fc = featcache;

namespace {

constexpr int kWidth = 8;
constexpr int kUsers = 4000;
constexpr int kDrawsPerStep = 1024;
constexpr int kSteps = 60;

/// A number in [-1, 1) that depends only on the arguments.
__device__ float noise(uint64_t key, uint64_t salt) {
  uint64_t bits = (key ^ salt * 0x9e3779b97f4a7c15ULL) * 0xbf58476d1ce4e5b9ULL;
  bits = (bits ^ bits >> 32) * 0x94d049bb133111ebULL;
  return static_cast<float>(bits >> 40) / (1 << 23) - 1;
}

/// One made-up sample per user, and a step of normalised gradient descent on it.
__global__ void descend(const uint64_t* keys, const void* const* rows, int count, uint64_t step, float* new_rows,
                        float* losses) {
  const int user = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  if (user >= count) return;
  const auto* weights = static_cast<const float*>(rows[user]);
  float input[kWidth];
  float error = 0;
  float norm = 0;
  for (int k = 0; k < kWidth; ++k) {
    input[k] = noise(keys[user], (step + 1) * kWidth + k);
    error += (weights[k] - noise(keys[user], k)) * input[k];  // The second term is the weight to be learnt.
    norm += input[k] * input[k];
  }
  for (int k = 0; k < kWidth; ++k) new_rows[user * kWidth + k] = weights[k] - error * input[k] / norm;
  losses[user] = error * error;
}

/// Distinct, as only the last of an update's repeated keys counts. A few users come far more often than the rest.
std::vector<uint64_t> draw_users(std::mt19937_64& random) {
  std::vector<uint64_t> keys(kDrawsPerStep);
  for (uint64_t& key : keys) key = random() % (1 + random() % kUsers) * 0xd6e8feb86659fd93ULL;
  std::sort(keys.begin(), keys.end());
  keys.erase(std::unique(keys.begin(), keys.end()), keys.end());
  return keys;
}

void check(cudaError_t code) {
  if (code != cudaSuccess) throw fc::DeviceError(cudaGetErrorString(code));
}

/// Returns the mean loss.
double train_step(fc::Feature& table, const std::vector<uint64_t>& users, int step, cudaStream_t stream) {
  const auto count = static_cast<int>(users.size());
  const fc::Array keys = fc::Array::copy_of(users, "cuda:0", stream);
  const fc::Array new_rows = fc::Array::empty({count, kWidth}, fc::kFloat32, "cuda:0", stream);
  const fc::Array losses = fc::Array::empty({count}, fc::kFloat32, "cuda:0", stream);

  // It sees the last step's update, which may still be on its way.
  const fc::RowLease lease = table.acquire_async(keys, stream).on(stream);
  descend<<<(count + 127) / 128, 128, 0, stream>>>(static_cast<const uint64_t*>(keys.data()), lease.addresses(), count,
                                                   step, static_cast<float*>(new_rows.mutable_view().data()),
                                                   static_cast<float*>(losses.mutable_view().data()));
  check(cudaGetLastError());
  lease.record(stream);
  static_cast<void>(table.update_async(keys, new_rows, stream));  // `close` reports a failure.

  const fc::Array on_host = losses.to("cpu", stream);
  return std::accumulate(on_host.values<float>().begin(), on_host.values<float>().end(), 0.0) / count;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw fc::ValueError("usage: train_embedding FOLDER");
  std::cout << "training on " << fc::gpu_name(0) << '\n';
  const auto disk = fc::KvFeature::open(
      argv[1], {.row_shape = fc::Shape{kWidth}, .dtype = fc::kFloat32, .missing = fc::MissingKeys::kZeros});
  const auto table = fc::GpuCache::create(fc::HostCache::create(disk, "64KiB"), "32KiB");

  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  std::mt19937_64 random(1);
  for (int step = 0; step <= kSteps; ++step) {
    const double loss = train_step(*table, draw_users(random), step, stream);
    if (step % 10 == 0) std::cout << "step " << step << " loss " << loss << '\n';
  }
  table->close();
  check(cudaStreamDestroy(stream));
  for (const fc::TierStats& tier : table->stats().tiers) {
    std::cout << tier.name << ": " << tier.hits << " hits, " << tier.misses << " misses\n";
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

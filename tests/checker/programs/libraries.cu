// CUB's and Thrust's algorithms for the whole device, against the standard library's.
#include <thrust/copy.h>
#include <thrust/device_vector.h>
#include <thrust/sort.h>

#include <algorithm>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_reduce.cuh>
#include <cub/device/device_scan.cuh>
#include <numeric>

#include "scenario.h"

constexpr int kCount = 100'003;

std::vector<unsigned> keys() {
  std::vector<unsigned> keys(kCount);
  unsigned state = 1;
  for (unsigned& key : keys) key = state = state * 1664525 + 1013904223;
  return keys;
}

// Runs `algorithm(storage, size, in, out)` as CUB wants it, and gives `out`.
template <class Algorithm>
unsigned* run(Algorithm algorithm) {
  unsigned* in = made_of<unsigned>(kCount, [all = keys()](int i) { return all[i]; });
  unsigned* out = fresh<unsigned>(kCount);
  size_t size;
  OK(algorithm(nullptr, size, in, out));
  OK(algorithm(fresh<char>(size), size, in, out));
  return out;
}

SCENARIO(scan) {
  std::vector<unsigned> sums = keys();
  std::partial_sum(sums.begin(), sums.end(), sums.begin());
  unsigned* out = run([](void* storage, size_t& size, unsigned* in, unsigned* out) {
    return cub::DeviceScan::InclusiveSum(storage, size, in, out, kCount);
  });
  expect_each(out, kCount, [&](int i) { return sums[i]; });
}

SCENARIO(radix_sort) {
  std::vector<unsigned> sorted = keys();
  std::sort(sorted.begin(), sorted.end());
  unsigned* out = run([](void* storage, size_t& size, unsigned* in, unsigned* out) {
    return cub::DeviceRadixSort::SortKeys(storage, size, in, out, kCount);
  });
  expect_each(out, kCount, [&](int i) { return sorted[i]; });
}

SCENARIO(reduction) {
  const std::vector<unsigned> all = keys();
  unsigned* out = run([](void* storage, size_t& size, unsigned* in, unsigned* out) {
    return cub::DeviceReduce::Sum(storage, size, in, out, kCount);
  });
  expect_one(out, std::accumulate(all.begin(), all.end(), 0u));
}

SCENARIO(thrust_selects_and_merges) {
  auto is_odd = [] __host__ __device__(unsigned key) -> bool { return key >> 9 & 1; };
  auto by_low_half = [] __host__ __device__(unsigned a, unsigned b)
      -> bool { return a << 16 < b << 16; };
  std::vector<unsigned> all = keys(), chosen;
  thrust::device_vector<unsigned> in(all), out(kCount);
  out.erase(thrust::copy_if(in.begin(), in.end(), out.begin(), is_odd), out.end());
  thrust::stable_sort(out.begin(), out.end(), by_low_half);
  std::copy_if(all.begin(), all.end(), std::back_inserter(chosen), is_odd);
  std::stable_sort(chosen.begin(), chosen.end(), by_low_half);
  EXPECT(out.size() == chosen.size());
  expect_each(out.data().get(), chosen.size(), [&](int i) { return chosen[i]; });
}

// A program is a set of scenarios, and runs the one that its first argument names. With a second
// argument `faulty` is true, and the lines marked "finds Kind" are where that must be reported.
#pragma once
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>
#include <vector>

inline bool faulty;
inline std::map<std::string, void (*)()> scenarios;

#define SCENARIO(name)                                     \
  void run_##name();                                       \
  const bool has_##name = (scenarios[#name] = run_##name); \
  void run_##name()

#define EXPECT(condition)                                            \
  if (!(condition)) {                                                \
    std::fprintf(stderr, "line %d: not %s\n", __LINE__, #condition); \
    std::exit(2);                                                    \
  }
#define OK(call) EXPECT((call) == cudaSuccess)

template <class T = int>
T* fresh(size_t count) {
  T* device;
  OK(cudaMalloc(&device, count * sizeof(T)));
  return device;
}

template <class T = int, class Value>
T* made_of(size_t count, Value value) {
  std::vector<T> host(count);
  for (size_t i = 0; i < count; ++i) host[i] = value(i);
  T* device = fresh<T>(count);
  OK(cudaMemcpy(device, host.data(), count * sizeof(T), cudaMemcpyHostToDevice));
  return device;
}

template <class T = int>
T* zeros(size_t count) {
  return made_of<T>(count, [](int) { return 0; });
}

template <class T = int>
T* indices(size_t count) {
  return made_of<T>(count, [](int i) { return i; });
}

template <class T, class Value>
void expect_each(const T* device, size_t count, Value value) {
  std::vector<T> host(count);
  OK(cudaGetLastError());
  OK(cudaDeviceSynchronize());
  OK(cudaMemcpy(host.data(), device, count * sizeof(T), cudaMemcpyDeviceToHost));
  for (size_t i = 0; i < count; ++i) {
    if (host[i] == T(value(i))) continue;
    std::fprintf(stderr, "element %zu is %g, not %g\n", i, double(host[i]), double(T(value(i))));
    std::exit(2);
  }
}

template <class T>
void expect_one(const T* device, double value) {
  expect_each(device, 1, [=](int) { return value; });
}

int main(int count, char** arguments) {
  faulty = count > 2;
  scenarios.at(arguments[1])();
}

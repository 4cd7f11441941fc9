// How to run, as kbuild.checker writes it into KBUILD_VIRTUAL_GPU: a `key=value` on each line.
#pragma once

#include <string>
#include <string_view>

#include "base/basics.h"

namespace kbuild::gpu {

struct Settings {
  // The imitated GPU
  std::string name;
  u64 capability = 0;  // 80 for 8.0; 0 is a machine without a GPU
  u64 multiprocessors = 0;
  u64 threads_per_multiprocessor = 0;
  u64 blocks_per_multiprocessor = 0;
  u64 shared_per_multiprocessor = 0;
  u64 memory = 0;

  // The run
  u64 seed = 0;
  u64 checks = 1;   // 0: neither races nor uninitialised data are looked for
  u64 execute = 1;  // 0: a launch is validated and logged, and no more
  u64 limit = 0;    // warp instructions in which some block must end
  u64 cores = 1;
  std::string vectors;  // the widest vector instructions to use, if not the processor's
  std::string journal;  // the file that the report is made from
  std::string python;   // which unpacks fatbins
  std::string python_path, library_path;  // and what it needs to start
  std::string watched;                    // a folder of libraries, whose launches the journal names

  void update(std::string_view lines);
};

Settings& settings();

}  // namespace kbuild::gpu

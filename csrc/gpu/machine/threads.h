// The threads of a launch that runs on several cores.
#pragma once

#include <functional>

#include "base/basics.h"

namespace kbuild::gpu {

// Calls `work(0)` here, and `work(1)` and so on on other cores, `cores` calls at most. A core that
// comes after `work(0)` has returned is not waited for, and makes no call. `work` must not throw.
void share_work(u32 cores, const std::function<void(u32)>& work);

}  // namespace kbuild::gpu

// Reaching a GPU from a thread that has no CUDA context. The loader shares this with the units.
//
// Such a thread reports device 0. Going back there with cudaSetDevice would create a context on a
// GPU that the program may never use, and staying would move its later work. So the thread borrows
// the wanted GPU's primary context from the driver, which leaves the runtime's own choice alone.
#pragma once

namespace kbuild {

class BorrowedContext {
 public:
  BorrowedContext() = default;
  BorrowedContext(const BorrowedContext&) = delete;
  BorrowedContext& operator=(const BorrowedContext&) = delete;

  ~BorrowedContext() {
    if (!driver_) return;
    driver_->set_current(nullptr);
    driver_->release(device_);
  }

  // Does nothing, and gives false, if the thread has a context or the driver refuses.
  // `entry_point` is cudaGetDriverEntryPointByVersion, or null.
  template <typename EntryPoint>
  bool borrow(EntryPoint* entry_point, int ordinal) {
    static const Driver driver(entry_point);
    void* context = nullptr;
    if (!driver.complete || driver.get_current(&context) != 0 || context) return false;
    if (driver.get_device(&device_, ordinal) != 0) return false;
    if (driver.retain(&context, device_) != 0) return false;
    if (driver.set_current(context) != 0) {
      driver.release(device_);
      return false;
    }
    driver_ = &driver;
    return true;
  }

 private:
  struct Driver {
    template <typename EntryPoint>
    explicit Driver(EntryPoint* entry_point) {
      const auto find = [&](const char* name, auto& function) {
        constexpr unsigned kCuda12 = 12000;  // whose signatures these are
        void* address = nullptr;
        if (entry_point) entry_point(name, &address, kCuda12, 0, nullptr);
        function = reinterpret_cast<decltype(+function)>(address);
        return address != nullptr;
      };
      complete = find("cuCtxGetCurrent", get_current) && find("cuCtxSetCurrent", set_current) &&
                 find("cuDeviceGet", get_device) && find("cuDevicePrimaryCtxRetain", retain) &&
                 find("cuDevicePrimaryCtxRelease", release);
    }

    int (*get_current)(void**) = nullptr;
    int (*set_current)(void*) = nullptr;
    int (*get_device)(int*, int) = nullptr;
    int (*retain)(void**, int) = nullptr;
    int (*release)(int) = nullptr;
    bool complete = false;
  };

  const Driver* driver_ = nullptr;  // set while a context is borrowed
  int device_ = 0;
};

}  // namespace kbuild

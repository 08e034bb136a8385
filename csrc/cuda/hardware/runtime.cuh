// Every CUDA runtime call that the backend makes; each error becomes an exception.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "cuda/schedule.h"

namespace informer::cuda {

inline void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // reported now, so not again by the next call
  throw std::runtime_error(std::string("CUDA error while ") + doing + ": " +
                           cudaGetErrorString(status));
}

// Makes `device` current, and binds its context to this thread, until the end of the scope.
class DeviceGuard {
 public:
  explicit DeviceGuard(int device) : device_(device) {
    check(cudaGetDevice(&previous_), "reading the current device");
    if (previous_ != device_) check(cudaSetDevice(device_), "switching device");
  }
  ~DeviceGuard() {
    if (previous_ != device_) cudaSetDevice(previous_);
  }
  DeviceGuard(const DeviceGuard&) = delete;

 private:
  int device_, previous_ = 0;
};

inline Card describe_card(int device) {
  const auto read = [device](cudaDeviceAttr attribute) {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, attribute, device), "reading the device's limits");
    return value;
  };
  return {read(cudaDevAttrMultiProcessorCount), read(cudaDevAttrMaxSharedMemoryPerBlockOptin)};
}

// Also fails if the module holds no code that this device can run.
inline void allow_shared_memory(Kernel kernel, int bytes) {
  check(cudaFuncSetAttribute(reinterpret_cast<const void*>(kernel),
                             cudaFuncAttributeMaxDynamicSharedMemorySize, bytes),
        "loading a kernel");
}

inline void launch(Kernel kernel, int blocks, int threads, int shared_bytes, uintptr_t stream,
                   Arguments& arguments) {
  void* parameters[] = {&arguments};
  check(cudaLaunchKernel(reinterpret_cast<const void*>(kernel), blocks, threads, parameters,
                         shared_bytes, reinterpret_cast<cudaStream_t>(stream)),
        "launching a kernel");
}

}  // namespace informer::cuda

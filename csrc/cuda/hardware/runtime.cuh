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
  throw std::runtime_error(std::string(cudaGetErrorName(status)) + " while " + doing + ": " +
                           cudaGetErrorString(status) + " (built with CUDA " +
                           std::to_string(CUDART_VERSION / 1000) + "." +
                           std::to_string(CUDART_VERSION % 1000 / 10) + ")");
}

inline Card describe_card(int device) {
  const auto read = [device](cudaDeviceAttr attribute) {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, attribute, device), "reading the device's limits");
    return value;
  };
  return {read(cudaDevAttrMultiProcessorCount), read(cudaDevAttrMaxSharedMemoryPerBlockOptin)};
}

// Readies a kernel on the current device, which fails if the module holds no code for it. Returns
// whether that code has sm_90's clusters and early launches.
inline bool prepare_kernel(Kernel kernel, const Card& card) {
  const void* const function = reinterpret_cast<const void*>(kernel);
  const auto set = [&](cudaFuncAttribute attribute, int value) {
    check(cudaFuncSetAttribute(function, attribute, value), "loading a kernel");
  };
  set(cudaFuncAttributeMaxDynamicSharedMemorySize, card.shared_bytes);
  cudaFuncAttributes attributes;
  check(cudaFuncGetAttributes(&attributes, function), "reading a kernel's attributes");
  if (attributes.ptxVersion < 90) return false;
  set(cudaFuncAttributeNonPortableClusterSizeAllowed, 1);
  return true;
}

class LaunchConfig {
 public:
  LaunchConfig(const Launch& launch, int heads, bool early, uintptr_t stream) {
    config_.gridDim = heads * launch.step.splits;
    config_.blockDim = launch.threads;
    config_.dynamicSmemBytes = launch.shared_bytes;
    config_.stream = reinterpret_cast<cudaStream_t>(stream);
    config_.attrs = attributes_;
    if (launch.cluster > 1)
      add(cudaLaunchAttributeClusterDimension).clusterDim = {unsigned(launch.cluster), 1, 1};
    if (early)
      add(cudaLaunchAttributeProgrammaticStreamSerialization)
          .programmaticStreamSerializationAllowed = 1;
  }
  LaunchConfig(const LaunchConfig&) = delete;

  const cudaLaunchConfig_t* get() const { return &config_; }

 private:
  cudaLaunchAttributeValue& add(cudaLaunchAttributeID id) {
    attributes_[config_.numAttrs].id = id;
    return attributes_[config_.numAttrs++].val;
  }

  cudaLaunchConfig_t config_{};
  cudaLaunchAttribute attributes_[2]{};
};

inline int cluster_capacity(Kernel kernel, const Launch& launch) {
  int clusters = 0;
  const cudaError_t status = cudaOccupancyMaxActiveClusters(
      &clusters, reinterpret_cast<const void*>(kernel), LaunchConfig(launch, 1, false, 0).get());
  if (status == cudaErrorInvalidClusterSize) {
    cudaGetLastError();  // a size that this card does not offer
    return 0;
  }
  check(status, "sizing a cluster");
  return clusters;
}

// With `early`, the kernel may start before the one ahead of it in the stream has ended.
inline void launch(Kernel kernel, const Launch& launch, int heads, bool early, uintptr_t stream,
                   Arguments& arguments) {
  void* parameters[] = {&arguments};
  check(cudaLaunchKernelExC(LaunchConfig(launch, heads, early, stream).get(),
                            reinterpret_cast<const void*>(kernel), parameters),
        "launching a kernel");
}

}  // namespace informer::cuda

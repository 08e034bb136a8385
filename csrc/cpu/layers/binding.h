// Binds the layer kernels, which take the tuples that informer_fast/kernels/layers/cpu/launch.py
// builds.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <tuple>

#include "interface.h"
#include "sampler.h"

namespace informer::cpu {

// Python passes a T as `Passed<T>::Type`.
template <typename T>
struct Passed {
  using Type = T;
  static T unpack(T value) { return value; }
};

template <>
struct Passed<Array> {
  using Type = std::tuple<uintptr_t, int64_t, int, int>;
  static Array unpack(const Type& tuple) {
    const auto [address, rows, width, dtype] = tuple;
    if (!address && width) refuse_shapes();
    return {reinterpret_cast<char*>(address), rows, width, DType(dtype)};
  }
};

template <>
struct Passed<Dropout> {
  using Type = std::tuple<uint64_t, uint32_t, uint32_t, float, int64_t>;
  static Dropout unpack(const Type& tuple) {
    const auto [seed, number, threshold, keep_scale, first_row] = tuple;
    return {absorb(seed_state(seed, kDropoutStream), number), threshold, keep_scale, first_row};
  }
};

template <>
struct Passed<BatchNorm> {
  using Row = Passed<Array>;
  using Type = std::tuple<Row::Type, Row::Type, Row::Type, Row::Type, float>;
  static BatchNorm unpack(const Type& tuple) {
    const auto& [weight, bias, mean, variance, epsilon] = tuple;
    return {Row::unpack(weight), Row::unpack(bias), Row::unpack(mean), Row::unpack(variance),
            epsilon};
  }
};

template <>
struct Passed<const int64_t*> {
  using Type = uintptr_t;
  static const int64_t* unpack(Type address) { return reinterpret_cast<const int64_t*>(address); }
};

template <>
struct Passed<Activation> {
  using Type = int;
  static Activation unpack(int code) { return Activation(code); }
};

struct Layers {
  const LayerKernels& kernels;
  ParallelFor parallel_for;
};

template <typename... Arguments>
void bind(pybind11::class_<Layers>& layers, const char* name,
          void (*LayerKernels::*kernel)(const Threads&, Arguments...)) {
  const auto run = [kernel](const Layers& self, int threads,
                            typename Passed<Arguments>::Type... arguments) {
    (self.kernels.*kernel)({self.parallel_for, threads}, Passed<Arguments>::unpack(arguments)...);
  };
  layers.def(name, run, pybind11::call_guard<pybind11::gil_scoped_release>());
}

inline void bind_layers(pybind11::class_<Layers>& layers) {
  bind(layers, "add_dropout", &LayerKernels::add_dropout);
  bind(layers, "activate", &LayerKernels::activate);
  bind(layers, "activate_backward", &LayerKernels::activate_backward);
  bind(layers, "add_norm", &LayerKernels::add_norm);
  bind(layers, "add_norm_backward", &LayerKernels::add_norm_backward);
  bind(layers, "elu_pool", &LayerKernels::elu_pool);
  bind(layers, "elu_pool_backward", &LayerKernels::elu_pool_backward);
  bind(layers, "batch_norm_backward", &LayerKernels::batch_norm_backward);
  bind(layers, "to_tiles", &LayerKernels::to_tiles);
  bind(layers, "from_tiles", &LayerKernels::from_tiles);
  bind(layers, "spread", &LayerKernels::spread);
  bind(layers, "thin_product", &LayerKernels::thin_product);
  bind(layers, "transpose", &LayerKernels::transpose);
  layers.attr("group_rows") = kGroup;
}

}  // namespace informer::cpu

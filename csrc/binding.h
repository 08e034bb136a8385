// Unpacks the tuples that informer_fast/kernels/native.py builds.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <array>
#include <cstdint>
#include <stdexcept>
#include <tuple>
#include <utility>

#include "problem.h"

namespace informer {

using SettingsTuple = std::tuple<int, int, int, std::array<int, 4>, int, int, bool, float, bool,
                                 bool, uint32_t, float>;
using TensorTuple = std::pair<uintptr_t, std::array<int64_t, 4>>;
using OperandsTuple =
    std::tuple<TensorTuple, TensorTuple, TensorTuple, TensorTuple, uintptr_t, uintptr_t,
               std::pair<int64_t, uintptr_t>, uintptr_t, uintptr_t, uintptr_t, uintptr_t>;
using GradientsTuple = std::array<TensorTuple, 4>;

inline Settings to_settings(const SettingsTuple& tuple) {
  const auto& [dtype, batch, heads, full, qk_dim, v_dim, per_query, scale, masked, mean_fill,
               drop_threshold, keep_scale] = tuple;
  const Extents extents{full[0], full[1], full[2], full[3]};
  return {DType(dtype), batch, heads,  extents,   qk_dim,         v_dim,
          per_query,    scale, masked, mean_fill, drop_threshold, keep_scale};
}

inline Tensor to_tensor(const TensorTuple& tuple) {
  const auto& [address, strides] = tuple;
  if (!address) throw std::runtime_error("a tensor has no storage: it was freed, or never made");
  return {reinterpret_cast<void*>(address), strides[0], strides[1], strides[2]};
}

inline Problem to_problem(const Settings& settings, const OperandsTuple& tuple) {
  const auto& [q, k, v, out, selected, lse, seed, sample_index, extents, query_order, key_order] =
      tuple;
  return {settings,
          to_tensor(q),
          to_tensor(k),
          to_tensor(v),
          to_tensor(out),
          reinterpret_cast<int64_t*>(selected),
          reinterpret_cast<float*>(lse),
          seed.first,
          reinterpret_cast<const int64_t*>(seed.second),
          reinterpret_cast<const int64_t*>(sample_index),
          reinterpret_cast<const Extents*>(extents),
          reinterpret_cast<const int64_t*>(query_order),
          reinterpret_cast<const int64_t*>(key_order)};
}

inline Gradients to_gradients(const GradientsTuple& tuple) {
  return {to_tensor(tuple[0]), to_tensor(tuple[1]), to_tensor(tuple[2]), to_tensor(tuple[3])};
}

}  // namespace informer

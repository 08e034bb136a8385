// Reads the tuples of informer_fast/kernels/problem.py, and the settings that native.py builds.
// It asks each tensor for its address and strides through Python, and so needs the GIL but not
// torch.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <array>
#include <cstdint>
#include <stdexcept>
#include <tuple>

#include "problem.h"

namespace informer {

using SettingsTuple = std::tuple<int, int, int, std::array<int, 4>, int, int, bool, float, bool,
                                 bool, uint32_t, float>;

inline Settings to_settings(const SettingsTuple& tuple) {
  const auto& [dtype, batch, heads, full, qk_dim, v_dim, per_query, scale, masked, mean_fill,
               drop_threshold, keep_scale] = tuple;
  const Extents extents{full[0], full[1], full[2], full[3]};
  return {DType(dtype), batch, heads,  extents,   qk_dim,         v_dim,
          per_query,    scale, masked, mean_fill, drop_threshold, keep_scale};
}

// A tuple's item, without pybind11's conversions, which would outlast a small kernel.
inline pybind11::handle item(pybind11::handle tuple, int index) {
  PyObject* const found = PyTuple_GetItem(tuple.ptr(), index);
  if (!found) throw pybind11::error_already_set();
  return found;
}

inline int64_t to_integer(pybind11::handle number) {
  const int64_t value = PyLong_AsLongLong(number.ptr());
  if (value == -1 && PyErr_Occurred()) throw pybind11::error_already_set();
  return value;
}

inline pybind11::object call_method(pybind11::handle self, PyObject* name) {
  PyObject* const result = PyObject_CallMethodNoArgs(self.ptr(), name);
  if (!result) throw pybind11::error_already_set();
  return pybind11::reinterpret_steal<pybind11::object>(result);
}

// Null for None.
template <typename T>
T* to_address(pybind11::handle tensor) {
  static PyObject* const kDataPtr = PyUnicode_InternFromString("data_ptr");
  return reinterpret_cast<T*>(tensor.is_none() ? 0 : to_integer(call_method(tensor, kDataPtr)));
}

inline Tensor to_tensor(pybind11::handle tensor) {
  static PyObject* const kStride = PyUnicode_InternFromString("stride");
  void* const data = to_address<void>(tensor);
  if (!data) throw std::runtime_error("a tensor has no storage: it was freed, or never made");
  const pybind11::object strides = call_method(tensor, kStride);
  const auto stride = [&](int dimension) { return to_integer(item(strides, dimension)); };
  return {data, stride(0), stride(1), stride(2)};
}

inline Problem to_problem(const Settings& settings, pybind11::handle inputs,
                          pybind11::handle outputs) {
  const pybind11::handle seed = item(inputs, 3);
  const bool is_number = PyLong_Check(seed.ptr());
  return {settings,
          to_tensor(item(inputs, 0)),
          to_tensor(item(inputs, 1)),
          to_tensor(item(inputs, 2)),
          to_tensor(item(outputs, 0)),
          to_address<int64_t>(item(outputs, 1)),
          to_address<Normaliser>(item(outputs, 2)),
          is_number ? to_integer(seed) : 0,
          is_number ? nullptr : to_address<const int64_t>(seed),
          to_address<const int64_t>(item(inputs, 4)),
          to_address<const Extents>(item(inputs, 5)),
          to_address<const int64_t>(item(inputs, 6)),
          to_address<const int64_t>(item(inputs, 7))};
}

inline Gradients to_gradients(pybind11::handle gradients) {
  const auto gradient = [&](int index) { return to_tensor(item(gradients, index)); };
  return {gradient(0), gradient(1), gradient(2), gradient(3)};
}

}  // namespace informer

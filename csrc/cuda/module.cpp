// The Python module: a Launcher is set up once for a plan, and then only fills in addresses.
#include <hardware/runtime.cuh>

#include "binding.h"
#include "cuda/elements.h"

namespace informer::cuda {

template <>
KernelSet kernels_for<Half>(int width);
template <>
KernelSet kernels_for<BFloat16>(int width);
template <>
KernelSet kernels_for<Float32>(int width);
template <>
KernelSet kernels_for<TensorFloat32>(int width);

namespace {

KernelSet choose_kernels(DType dtype, bool tf32, int width) {
  if (dtype == DType::kFloat16) return kernels_for<Half>(width);
  if (dtype == DType::kBFloat16) return kernels_for<BFloat16>(width);
  return tf32 ? kernels_for<TensorFloat32>(width) : kernels_for<Float32>(width);
}

class Launcher {
 public:
  Launcher(const SettingsTuple& settings, int device, std::array<int, 3> tuning)
      : settings_(to_settings(settings)),
        device_(device),
        card_(describe_card(device)),
        schedule_(settings_, card_, {tuning[0], tuning[1], tuning[2]}) {
    const DeviceGuard guard(device_);
    for (const bool tf32 : {false, true}) {
      kernels_[tf32] = choose_kernels(settings_.dtype, tf32, schedule_.width);
      for (const Pass* pass : {&schedule_.forward, &schedule_.backward}) {
        for (const Launch& each : pass->launches) {
          allow_shared_memory(kernels_[tf32].*each.kernel, card_.shared_bytes);
        }
      }
    }
  }

  std::pair<int64_t, int64_t> workspace_bytes() const {
    return {schedule_.forward.workspace_bytes, schedule_.backward.workspace_bytes};
  }

  void forward(const OperandsTuple& operands, uintptr_t workspace, bool tf32,
               uintptr_t stream) const {
    run(schedule_.forward, to_problem(settings_, operands), {}, workspace, tf32, stream);
  }

  void backward(const OperandsTuple& operands, const GradientsTuple& gradients, uintptr_t workspace,
                bool tf32, uintptr_t stream) const {
    run(schedule_.backward, to_problem(settings_, operands), to_gradients(gradients), workspace,
        tf32, stream);
  }

 private:
  bool aligned(const Problem& p, const Gradients& g) const {
    const int64_t element_bytes = p.dtype == DType::kFloat32 ? 4 : 2;
    int64_t offsets = (p.qk_dim | p.v_dim) * element_bytes;
    for (const Tensor& t : {p.q, p.k, p.v, p.out, g.out, g.q, g.k, g.v}) {
      offsets |= reinterpret_cast<intptr_t>(t.data);
      offsets |= (t.batch_stride | t.head_stride | t.row_stride) * element_bytes;
    }
    return offsets % sizeof(Vector) == 0;
  }

  void run(const Pass& pass, const Problem& problem, const Gradients& gradients, uintptr_t base,
           bool tf32, uintptr_t stream) const {
    const Workspace workspace{reinterpret_cast<uint32_t*>(base + pass.ranks),
                              reinterpret_cast<int64_t*>(base + pass.selections),
                              reinterpret_cast<float*>(base + pass.sums),
                              reinterpret_cast<float*>(base + pass.rows),
                              reinterpret_cast<SoftmaxSum*>(base + pass.softmax_sums),
                              schedule_.rank_stride};
    Arguments arguments{problem, gradients, {}, workspace, aligned(problem, gradients)};
    const DeviceGuard guard(device_);
    for (const Launch& each : pass.launches) {
      arguments.step = each.step;
      launch(kernels_[tf32].*each.kernel, problem.batch * problem.heads * each.step.splits,
             each.threads, each.shared_bytes, stream, arguments);
    }
  }

  Settings settings_;
  int device_;
  Card card_;
  Schedule schedule_;
  KernelSet kernels_[2];  // without TF32, and with it
};

}  // namespace
}  // namespace informer::cuda

PYBIND11_MODULE(_cuda, module) {
  using informer::cuda::Launcher;
  pybind11::class_<Launcher>(module, "Launcher", pybind11::module_local())
      .def(pybind11::init<const informer::SettingsTuple&, int, std::array<int, 3>>())
      .def_property_readonly("workspace_bytes", &Launcher::workspace_bytes)
      .def("forward", &Launcher::forward)
      .def("backward", &Launcher::backward);
}

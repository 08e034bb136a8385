// The Python module: a Launcher is set up once for a plan, and then only fills in addresses.
#include <hardware/runtime.cuh>

#include "binding.h"
#include "cuda/elements.h"

namespace informer::cuda {

namespace {

// The usual kernels, and the general ones.
using Variants = std::array<KernelSet, 2>;

template <typename T>
Variants variants_of(int width) {
  return {kernels_for<T>(width), kernels_for<General<T>>(width)};
}

Variants choose_kernels(const Settings& settings, bool tf32) {
  const int width = Schedule::tile_width(settings);
  if (settings.dtype == DType::kFloat16) return variants_of<Half>(width);
  if (settings.dtype == DType::kBFloat16) return variants_of<BFloat16>(width);
  return tf32 ? variants_of<TensorFloat32>(width) : variants_of<Float32>(width);
}

// Every method needs the launcher's device to be current.
class Launcher {
 public:
  Launcher(const SettingsTuple& settings, int device, std::array<int, 3> tuning)
      : settings_(to_settings(settings)),
        card_(describe_card(device)),
        kernels_{choose_kernels(settings_, false), choose_kernels(settings_, true)},
        has_sm90_(prepare_kernels()),
        schedule_(settings_, card_, {tuning[0], tuning[1], tuning[2]}, [this](const Launch& each) {
          const auto capacity = [&](int tf32) {
            return cluster_capacity(kernels_[tf32][each.tight].*each.kernel, each);
          };
          return has_sm90_ ? std::min(capacity(0), capacity(1)) : 0;
        }) {}

  std::pair<int64_t, int64_t> workspace_bytes() const {
    return {schedule_.forward.workspace_bytes, schedule_.backward.workspace_bytes};
  }

  void forward(pybind11::handle inputs, pybind11::handle outputs, uintptr_t workspace, bool tf32,
               uintptr_t stream) const {
    run(schedule_.forward, to_problem(settings_, inputs, outputs), {}, workspace, tf32, stream);
  }

  void backward(pybind11::handle inputs, pybind11::handle outputs, pybind11::handle gradients,
                uintptr_t workspace, bool tf32, uintptr_t stream) const {
    run(schedule_.backward, to_problem(settings_, inputs, outputs), to_gradients(gradients),
        workspace, tf32, stream);
  }

 private:
  bool prepare_kernels() const {
    bool has_sm90 = true;
    for (const auto& [usual, general] : kernels_) {
      for (Kernel kernel :
           {usual.forward, usual.backward, usual.score_gathered, general.forward, general.backward})
        has_sm90 &= prepare_kernel(kernel, card_);
    }
    return has_sm90;
  }

  bool aligned(const Problem& p, const Gradients& g) const {
    const int64_t element_bytes = p.dtype == DType::kFloat32 ? 4 : 2;
    int64_t offsets = (p.qk_dim | p.v_dim) * element_bytes;
    for (const Tensor& t : {p.q, p.k, p.v, p.out, g.out, g.q, g.k, g.v}) {
      if (t.row_stride > INT32_MAX / element_bytes) return false;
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
    for (const Launch& each : pass.launches) {
      arguments.step = each.step;
      arguments.tight = each.tight;
      const bool general = each.tight || problem.extents;
      launch(kernels_[tf32][general].*each.kernel, each, problem.batch * problem.heads, has_sm90_,
             stream, arguments);
    }
  }

  Settings settings_;
  Card card_;
  Variants kernels_[2];  // without TF32, and with it
  bool has_sm90_;
  Schedule schedule_;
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

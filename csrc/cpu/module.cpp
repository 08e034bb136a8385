// The Python module: picks an instruction set and runs its kernels without the GIL.
#include <stdexcept>
#include <string>
#include <vector>

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "binding.h"
#include "kernel_set.h"
#include "layers/binding.h"
#include "pages.h"

namespace informer::cpu {
namespace {

using NamedKernels = std::pair<std::string, const KernelSet*>;

// Those that this processor runs, fastest first.
std::vector<NamedKernels> usable_kernel_sets() {
  std::vector<NamedKernels> sets;
#ifdef __x86_64__
  unsigned eax, ebx, ecx, edx;
  const bool has_f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
  if (has_f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
      sets.emplace_back("avx512", &avx512);
    }
    sets.emplace_back("avx2", &avx2);
  }
#endif
  sets.emplace_back("baseline", &baseline);
  return sets;
}

const std::vector<NamedKernels> kKernelSets = usable_kernel_sets();

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const auto& set : kKernelSets) names.push_back(set.first);
  return names;
}

const KernelSet& find_kernels(const std::string& instruction_set) {
  for (const auto& [name, kernels] : kKernelSets) {
    if (name == instruction_set) return *kernels;
  }
  throw std::invalid_argument("this processor has no instruction set '" + instruction_set + "'");
}

bool is_amd() {
#ifdef __x86_64__
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

// For a dense [B,H,length,width].
void prepare_result(const Tensor& result, const Settings& settings, int length, int width) {
  const uintptr_t element = settings.dtype == DType::kFloat32 ? 4 : 2;
  prefer_huge_pages(reinterpret_cast<uintptr_t>(result.data),
                    element * settings.batch * settings.heads * length * width);
}

class Launcher {
 public:
  Launcher(const SettingsTuple& settings, const std::string& instruction_set,
           uintptr_t parallel_for)
      : settings_(to_settings(settings)),
        kernels_(find_kernels(instruction_set)),
        parallel_for_(reinterpret_cast<ParallelFor>(parallel_for)) {}

  void forward(pybind11::handle inputs, pybind11::handle outputs, int threads) const {
    const Problem p = to_problem(settings_, inputs, outputs);
    const pybind11::gil_scoped_release without_gil;
    prepare_result(p.out, p, p.full.q_len, p.v_dim);
    kernels_.forward({parallel_for_, threads}, p);
  }

  void backward(pybind11::handle inputs, pybind11::handle outputs, pybind11::handle gradients,
                int threads) const {
    const Problem p = to_problem(settings_, inputs, outputs);
    const Gradients grads = to_gradients(gradients);
    const pybind11::gil_scoped_release without_gil;
    prepare_result(grads.q, p, p.full.q_len, p.qk_dim);
    prepare_result(grads.k, p, p.full.k_len, p.qk_dim);
    prepare_result(grads.v, p, p.full.k_len, p.v_dim);
    kernels_.backward({parallel_for_, threads}, p, grads);
  }

 private:
  Settings settings_;
  const KernelSet& kernels_;
  ParallelFor parallel_for_;
};

}  // namespace

void refuse_shapes() { throw std::invalid_argument("a layer's input and weights differ in shape"); }

PYBIND11_MODULE(_cpu, module) {
  namespace py = pybind11;
  module.def("instruction_sets", instruction_sets);
  module.def("is_amd", is_amd);
  module.def("prefer_huge_pages", prefer_huge_pages);
  py::class_<Launcher>(module, "Launcher", py::module_local())
      .def(py::init<const SettingsTuple&, const std::string&, uintptr_t>())
      .def("forward", &Launcher::forward)
      .def("backward", &Launcher::backward);
  py::class_<Layers> layers(module, "Layers", py::module_local());
  layers.def(py::init([](const std::string& instruction_set, uintptr_t parallel_for) {
    return Layers{find_kernels(instruction_set).layers,
                  reinterpret_cast<ParallelFor>(parallel_for)};
  }));
  bind_layers(layers);
}

}  // namespace informer::cpu

// The kernels for one instruction set; CMake compiles this file once for each.
//
// The linker keeps a single copy of an inline function, and could pick one with instructions that
// the processor lacks. So the headers below keep everything in an unnamed namespace, and take only
// types and constants from the standard library.
#include "backward.h"
#include "forward.h"
#include "kernel_set.h"
#include "launch.h"

namespace informer::cpu {

const KernelSet INFORMER_KERNEL_SET = {launch<Forward>, launch<Backward, Gradients>};

}  // namespace informer::cpu

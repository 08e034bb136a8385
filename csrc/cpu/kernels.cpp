// The kernels for one instruction set; CMake compiles this file once for each.
//
// The linker keeps a single copy of an inline function, and could pick one with instructions that
// the processor lacks. So the headers below keep everything in an unnamed namespace, and take only
// types and constants from the standard library.
#include "backward.h"
#include "forward.h"
#include "kernel_set.h"
#include "launch.h"
#include "layers/activation.h"
#include "layers/norm.h"
#include "layers/pool.h"
#include "layers/spread.h"
#include "layers/thin_product.h"
#include "layers/tiles.h"
#include "layers/transpose.h"

namespace informer::cpu {

const KernelSet INFORMER_KERNEL_SET = {
    launch<Forward>,
    launch<Backward, Gradients>,
    {add_dropout, activate, activate_backward, add_norm, add_norm_backward, elu_pool,
     elu_pool_backward, batch_norm_backward, to_tiles, from_tiles, spread, thin_product,
     transpose_array}};

}  // namespace informer::cpu

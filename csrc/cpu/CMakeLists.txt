add_compile_options(-Wall -Wextra -ffp-contract=fast -fno-math-errno)
pybind11_add_module(_cpu NO_EXTRAS module.cpp pages.cpp threads.cpp)

# Compiles kernels.cpp once more, with the given flags, as the KernelSet called `name`.
function(add_instruction_set name)
  add_library(${name} OBJECT kernels.cpp)
  target_compile_definitions(${name} PRIVATE INFORMER_KERNEL_SET=${name})
  target_compile_options(${name} PRIVATE ${ARGN})
  target_link_libraries(_cpu PRIVATE ${name})
endfunction()

add_instruction_set(baseline)

include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" INFORMER_X86)
if(INFORMER_X86)
  add_instruction_set(avx2 -mavx2 -mfma -mf16c)
  add_instruction_set(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c)
endif()

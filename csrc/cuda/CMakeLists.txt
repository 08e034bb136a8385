include(CheckLanguage)
check_language(CUDA)
if(NOT CMAKE_CUDA_COMPILER)
  message(FATAL_ERROR "No working nvcc was found. Put it on PATH, or name it in CUDACXX.")
endif()
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90)  # 90 also embeds PTX, for later GPUs
endif()
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)

include_directories(.)
pybind11_add_module(_cuda NO_EXTRAS module.cpp)
# The static runtime leaves the module needing only the driver, whichever CUDA torch was built for.
target_link_libraries(_cuda PRIVATE CUDA::cudart_static)
set_target_properties(_cuda PROPERTIES CUDA_RUNTIME_LIBRARY None)

foreach(element Float32 TensorFloat32 Half BFloat16)
  foreach(general 0 1)
    set(unit kernels_${element}_${general})
    add_library(${unit} OBJECT kernels.cu)
    target_compile_definitions(${unit}
      PRIVATE INFORMER_ELEMENT=${element} INFORMER_GENERAL=${general})
    target_link_libraries(_cuda PRIVATE ${unit})
  endforeach()
endforeach()

# Builds one extension module, INFORMER_MODULE, into CMAKE_LIBRARY_OUTPUT_DIRECTORY. setup.py
# configures each module apart, so that one failing to build does not take the other with it.
cmake_minimum_required(VERSION 3.24)
project(informer_fast LANGUAGES CXX)

set(INFORMER_MODULE cpu CACHE STRING "The directory of csrc to build: cpu or cuda")
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

include_directories(csrc)
add_subdirectory(csrc/${INFORMER_MODULE})

# Builds against an installed weightbox: cmake -S examples/c -B build/example
cmake_minimum_required(VERSION 3.18)
project(summarise LANGUAGES C)

find_package(weightbox REQUIRED)
add_executable(summarise summarise.c)
target_link_libraries(summarise PRIVATE weightbox::weightbox)

# With WB_SANITIZE=fuzzer-no-link the targets are libFuzzer programs. Otherwise they replay the corpus.
add_library(blind_checksums OBJECT blind.c)
target_include_directories(blind_checksums PUBLIC ${PROJECT_SOURCE_DIR}/csrc ../c)
target_link_libraries(blind_checksums PUBLIC weightbox_static)
target_link_options(blind_checksums INTERFACE
  LINKER:--wrap=wb_crc32c,--wrap=wb_crc32,--wrap=wb_crc32c_join,--wrap=wb_sha256_finish)

add_library(fuzz_support OBJECT explore.c outcomes.c scratch.c wrapped.c)
target_link_libraries(fuzz_support PUBLIC blind_checksums)
target_link_options(fuzz_support INTERFACE LINKER:--wrap=wb_arena_alloc,--wrap=fsync)

add_custom_target(fuzzers)
add_test(NAME unpack_corpus COMMAND ${CMAKE_COMMAND} -E tar xf ${CMAKE_CURRENT_SOURCE_DIR}/corpus.tar.xz)
set_tests_properties(unpack_corpus PROPERTIES FIXTURES_SETUP corpus)

function(add_fuzzer name source)
  add_executable(fuzz_${name} ${source})
  target_link_libraries(fuzz_${name} PRIVATE fuzz_support blind_checksums)
  add_dependencies(fuzzers fuzz_${name})
  if(WB_SANITIZE MATCHES fuzzer)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    target_sources(fuzz_${name} PRIVATE replay.c)
    add_test(NAME replay_${name} COMMAND fuzz_${name} corpus/${name})
    set_tests_properties(replay_${name} PROPERTIES FIXTURES_REQUIRED corpus)
  endif()
endfunction()

add_fuzzer(json fuzz_json.c)
add_fuzzer(pickle fuzz_pickle.c)
add_fuzzer(folder fuzz_folder.c)
add_fuzzer(lineage fuzz_lineage.c)
foreach(format hk p64 gguf safetensors pytorch)
  add_fuzzer(${format} fuzz_format.c)
  target_compile_definitions(fuzz_${format} PRIVATE FORMAT=wb_format_${format})
endforeach()

# The Python extension with blind checksums, for make_seeds.py.
if(WB_PYTHON)
  get_target_property(sources _core SOURCES)
  add_library(blind_core MODULE EXCLUDE_FROM_ALL ${sources})
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module NumPy)
  target_link_libraries(blind_core PRIVATE blind_checksums Python::Module Python::NumPy)
endif()

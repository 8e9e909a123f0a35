# Each test_*.lua is one program. Under a sanitizer, the interpreter needs its runtime preloaded.
find_program(LUA_EXECUTABLE NAMES lua5.4 lua54 lua REQUIRED)
set(environment "LUA_CPATH=${PROJECT_BINARY_DIR}/lua/?.so"
                "LUA_PATH=${PROJECT_SOURCE_DIR}/lua/?.lua\;${CMAKE_CURRENT_SOURCE_DIR}/?.lua")
if(WB_SANITIZE MATCHES address)
  execute_process(COMMAND ${CMAKE_C_COMPILER} -print-file-name=libasan.so
                  OUTPUT_VARIABLE runtime OUTPUT_STRIP_TRAILING_WHITESPACE)
  # The runtime guesses the size of a loaded module's thread-local data from its address. Where it
  # guesses wrong, the check for leaks crashes.
  set(preload LD_PRELOAD=${runtime} ASAN_OPTIONS=intercept_tls_get_addr=0)
endif()

file(GLOB tests CONFIGURE_DEPENDS test_*.lua)
foreach(script ${tests})
  get_filename_component(test ${script} NAME_WE)
  add_test(NAME lua_${test} COMMAND env ${preload} ${LUA_EXECUTABLE} ${script})
  set_tests_properties(lua_${test} PROPERTIES ENVIRONMENT "${environment}")
endforeach()

# Each test_*.lua is one program. Under a sanitizer, the interpreter needs its runtime preloaded.
find_program(LUA_EXECUTABLE NAMES lua5.4 lua54 lua REQUIRED)
set(environment "LUA_CPATH=${PROJECT_BINARY_DIR}/lua/?.so"
                "LUA_PATH=${PROJECT_SOURCE_DIR}/lua/?.lua\;${CMAKE_CURRENT_SOURCE_DIR}/?.lua")
if(WB_SANITIZE MATCHES address)
  execute_process(COMMAND ${CMAKE_C_COMPILER} -print-file-name=libasan.so
                  OUTPUT_VARIABLE runtime OUTPUT_STRIP_TRAILING_WHITESPACE)
  set(preload LD_PRELOAD=${runtime})
endif()

file(GLOB tests CONFIGURE_DEPENDS test_*.lua)
foreach(script ${tests})
  get_filename_component(test ${script} NAME_WE)
  add_test(NAME lua_${test} COMMAND env ${preload} ${LUA_EXECUTABLE} ${script})
  set_tests_properties(lua_${test} PROPERTIES ENVIRONMENT "${environment}")
endforeach()

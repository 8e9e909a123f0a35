# The module takes Lua's symbols from its host, so it links no Lua library.
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(lua_core MODULE ${sources})
target_include_directories(lua_core SYSTEM PRIVATE ${LUA_INCLUDE_DIR})
target_link_libraries(lua_core PRIVATE weightbox_static)
if(APPLE)
  target_link_options(lua_core PRIVATE -Wl,-undefined,dynamic_lookup)
else()
  target_link_options(lua_core PRIVATE LINKER:--exclude-libs,ALL)
endif()
set_target_properties(lua_core PROPERTIES PREFIX "" OUTPUT_NAME core
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lua/weightbox)

set(WB_LUA_LIBDIR lib/lua/5.4 CACHE STRING "Where Lua looks for C modules")
set(WB_LUA_DIR share/lua/5.4 CACHE STRING "Where Lua looks for scripts")
install(TARGETS lua_core DESTINATION ${WB_LUA_LIBDIR}/weightbox)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/lua/weightbox DESTINATION ${WB_LUA_DIR})
install(FILES ${PROJECT_SOURCE_DIR}/lua/weightbox.lua DESTINATION ${WB_LUA_DIR})

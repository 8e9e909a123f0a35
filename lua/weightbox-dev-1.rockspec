-- Install from the top of a checkout: luarocks --lua-version 5.4 make lua/weightbox-dev-1.rockspec
rockspec_format = "3.0"
package = "weightbox"
version = "dev-1"
source = { url = "git+file://." }
description = {
  summary = "Model-weight files (HK, P64, GGUF, safetensors) that carry their own fine-tunes",
  license = "Apache-2.0",
}
dependencies = { "lua == 5.4" }
build = {
  type = "cmake",
  variables = {
    CMAKE_INSTALL_PREFIX = "$(PREFIX)",
    LUA_INCLUDE_DIR = "$(LUA_INCDIR)",
    WB_LIBRARY = "OFF",
    WB_LUA_DIR = "$(LUADIR)",
    WB_LUA_LIBDIR = "$(LIBDIR)",
  },
}

# For development: rebuilds only what changed, where setup.py would rebuild everything.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(_core MODULE ${sources})
target_compile_definitions(_core PRIVATE Py_LIMITED_API=0x030B0000)
target_link_libraries(_core PRIVATE weightbox_static Python::Module Python::NumPy)
set(WB_PYTHON_PACKAGE ${PROJECT_SOURCE_DIR}/python/weightbox CACHE PATH "Where the extension goes")
set_target_properties(_core PROPERTIES PREFIX "" SUFFIX ".abi3.so"
                      LIBRARY_OUTPUT_DIRECTORY ${WB_PYTHON_PACKAGE})

# The shared library, and what `cmake --install` puts beside it for C programs.
include(CMakePackageConfigHelpers)

add_library(weightbox SHARED $<TARGET_OBJECTS:weightbox_objects>)
target_include_directories(weightbox INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/csrc/include>
                                               $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(weightbox PRIVATE ${system_libraries})
# Options structs grow at their ends, so a program is compiled again for each minor version.
set_target_properties(weightbox PROPERTIES VERSION ${PROJECT_VERSION}
                      SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/weightbox)
install(TARGETS weightbox EXPORT weightbox)
install(FILES csrc/include/weightbox.h TYPE INCLUDE)
install(EXPORT weightbox NAMESPACE weightbox:: FILE weightbox-config.cmake DESTINATION ${package_dir})
write_basic_package_version_file(weightbox-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/weightbox-config-version.cmake DESTINATION ${package_dir})

# Relative to the file itself, so that it holds under `cmake --install --prefix`.
file(RELATIVE_PATH to_headers ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
file(WRITE ${PROJECT_BINARY_DIR}/weightbox.pc "Name: weightbox
Description: Model-weight files: HK, P64, GGUF and safetensors
Version: ${PROJECT_VERSION}
Cflags: -I\${pcfiledir}/${to_headers}
Libs: -L\${pcfiledir}/.. -lweightbox
")
install(FILES ${PROJECT_BINARY_DIR}/weightbox.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

set_tests_properties(test_registers PROPERTIES SKIP_RETURN_CODE 77)
# gcc clears the registers only from -O2 up.
if(WB_SANITIZE OR NOT CMAKE_BUILD_TYPE MATCHES "^Rel")
  set_tests_properties(test_registers PROPERTIES DISABLED ON)
endif()

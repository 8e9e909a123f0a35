# The simulator stands between os/ and the system.
target_sources(${test} PRIVATE simulator.c)
foreach(call open close stat fstat pread pwrite ftruncate fsync flock mmap realpath fchmod linkat
             rename link remove sync_file_range malloc calloc realloc dlopen
             wb_system_rename_exclusively)
  target_link_options(${test} PRIVATE -Wl,--wrap=${call})
endforeach()

include(simulator.cmake)
include(arenas.cmake)

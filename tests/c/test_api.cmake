include(scenarios.cmake)
include(simulator.cmake)
include(arenas.cmake)

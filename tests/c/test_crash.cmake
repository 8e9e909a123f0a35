include(simulator.cmake)

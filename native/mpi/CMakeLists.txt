# The MPI library, and the libraries through which Fortran and JAX call it.
find_program(Python_EXECUTABLE python3 REQUIRED)
set(made ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(GLOB generator_inputs CONFIGURE_DEPENDS bindings/*.py bindings/*.txt base/*.h fortran/* trampoline/*)
set(generated include/mpi.h include/mpif.h profiling.ld refusals.c fortran.c fortran.ld trampoline.c)
list(TRANSFORM generated PREPEND ${made}/)
add_custom_command(OUTPUT ${generated} DEPENDS ${generator_inputs}
  COMMAND ${Python_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/bindings/generate.py ${made})
add_custom_target(mpi_generated DEPENDS ${generated})

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/mpi/(fortran|trampoline)/[^/]*$")
add_library(mpi_objects OBJECT ${sources} ${made}/refusals.c)
add_dependencies(mpi_objects mpi_generated)
target_include_directories(mpi_objects PUBLIC ${made}/include)
target_link_libraries(mpi_objects PUBLIC core m ${made}/profiling.ld)
if(COLLRT_TESTS)
  return()
endif()

# The files must have exactly these names, and a wheel cannot hold the links that a SOVERSION would add.
add_library(mpi SHARED)
target_link_libraries(mpi PRIVATE mpi_objects)
target_link_options(mpi PRIVATE LINKER:-Bsymbolic-functions LINKER:-z,nodelete)
target_include_directories(mpi INTERFACE ${made}/include)

file(GLOB fortran_sources CONFIGURE_DEPENDS fortran/*.c)
add_library(mpifort SHARED ${fortran_sources} ${made}/fortran.c)
target_link_libraries(mpifort PRIVATE mpi ${made}/fortran.ld)

add_library(mpiwrapper SHARED trampoline/trampoline.c ${made}/trampoline.c)
target_link_libraries(mpiwrapper PRIVATE mpi)

foreach(library mpi mpifort mpiwrapper)
  target_link_options(${library} PRIVATE LINKER:--no-undefined)
endforeach()
set_target_properties(mpi mpifort PROPERTIES SUFFIX .so.12)
set_target_properties(mpifort mpiwrapper PROPERTIES INSTALL_RPATH $ORIGIN)
install(TARGETS mpi mpifort mpiwrapper DESTINATION collrt/lib)
install(DIRECTORY ${made}/link ${made}/include DESTINATION collrt/lib)

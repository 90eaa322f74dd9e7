# Builds nothing: registers Bazel's test programs and the pytest files with CTest.
# tools/test and a GPU bundle's `test` set these:
#   BINARIES     the folder that holds the built programs
#   C_TESTS      the test programs, as paths under BINARIES
#   GPU_C_TESTS  those of them that need a GPU
#   PYTHON       an interpreter that has pytest, or nothing to leave those files out
#   INTEROP      whether to add tests/interop
cmake_minimum_required(VERSION 3.18)
set(CMAKE_MAKE_PROGRAM true CACHE STRING "CMake insists on one, even with nothing to build")
project(lockstep_tests LANGUAGES NONE)
enable_testing()

get_filename_component(root "${CMAKE_SOURCE_DIR}" DIRECTORY)
set(TIMEOUT_S 600)
set(INTEROP_TIMEOUT_S 1800)
set(SKIPPED_STATUS 77)
# pytest's last line when no case passed or failed.
set(ALL_SKIPPED "\n[= ]*[0-9]+ skipped(, [0-9]+ (deselected|warnings?))* in [^\n]*\n$")

# register(PATH COMMAND...): tests/base/log_test becomes the test base/log_test.
function(register path)
  if(path MATCHES "^tests/interop/" AND NOT INTEROP)
    return()
  endif()
  string(REGEX REPLACE "^tests/" "" name "${path}")
  add_test(NAME ${name} COMMAND ${ARGN} WORKING_DIRECTORY "${root}")
  set_tests_properties(${name} PROPERTIES TIMEOUT ${TIMEOUT_S} SKIP_RETURN_CODE ${SKIPPED_STATUS})
  if(path MATCHES "\\.py$")
    set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION "${ALL_SKIPPED}"
                                            ENVIRONMENT "PYTHONPATH=${root}:$ENV{PYTHONPATH}")
  endif()
  if(path MATCHES "^tests/interop/")
    set_tests_properties(${name} PROPERTIES LABELS interop TIMEOUT ${INTEROP_TIMEOUT_S})
  elseif(path IN_LIST GPU_C_TESTS OR path MATCHES "^tests/gpu/")
    set_tests_properties(${name} PROPERTIES LABELS gpu RESOURCE_LOCK gpu)
  endif()
endfunction()

foreach(path IN LISTS C_TESTS)
  if(path IN_LIST GPU_C_TESTS AND NOT EXISTS "${BINARIES}/${path}")
    register(${path} sh -c "echo 'skipped: built without CUDA' && exit ${SKIPPED_STATUS}")
  else()
    register(${path} "${BINARIES}/${path}")
  endif()
endforeach()

if(PYTHON)
  file(GLOB_RECURSE python_tests RELATIVE "${root}" "*_test.py")
endif()
foreach(path IN LISTS python_tests)
  register(${path} "${PYTHON}" -m pytest --color=no ${path})
endforeach()

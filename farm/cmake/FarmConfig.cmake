# farm_add_library(), which builds a generator inside a CMake project. See docs/publishing.md.
# farm_add_python_module(), which builds a manifest into a Python package. See docs/wheels.md.
include_guard(GLOBAL)
if(CMAKE_VERSION VERSION_LESS 3.20)
  message(FATAL_ERROR "farm_add_library needs CMake 3.20 or later.")
endif()
cmake_policy(VERSION 3.20)

# The Halide target for what CMake is building for, with no features.
function(_farm_platform result)
  set(processor "${CMAKE_SYSTEM_PROCESSOR}")
  if(APPLE AND CMAKE_OSX_ARCHITECTURES)
    set(processor "${CMAKE_OSX_ARCHITECTURES}")
  endif()
  string(TOLOWER "${processor}" processor)
  if(EMSCRIPTEN OR CMAKE_SYSTEM_NAME STREQUAL "WASI")
    set(${result} wasm-32-wasmrt PARENT_SCOPE)
    return()
  elseif(processor MATCHES "^(x86_64|amd64)$")
    set(arch x86-64)
  elseif(processor MATCHES "^(aarch64|arm64)$")
    set(arch arm-64)
  elseif(processor MATCHES "^arm(v7.*)?$")
    set(arch arm-32)
  endif()
  set(Linux linux)
  set(Android android)
  set(Darwin osx)
  set(iOS ios)
  set(Windows windows)
  if(NOT arch OR NOT CMAKE_SYSTEM_NAME MATCHES "^(Linux|Android|Darwin|iOS|Windows)$")
    message(FATAL_ERROR "farm has no target for ${CMAKE_SYSTEM_NAME} on ${processor}. Spell one out in TARGETS.")
  endif()
  set(${result} "${arch}-${${CMAKE_SYSTEM_NAME}}" PARENT_SCOPE)
endfunction()

function(farm_add_library name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG ""
    "FROM;GENERATOR;FUNCTION_NAME;NAMESPACE;AUTOSCHEDULER;SCHEDULE;HEADER"
    "TARGETS;FEATURES;PARAMS;DEPENDS;OPTIONS;SOURCES;INCLUDE_DIRECTORIES;COMPILE_OPTIONS")
  foreach(word IN LISTS ARG_UNPARSED_ARGUMENTS ARG_TARGETS ARG_FEATURES ARG_PARAMS ARG_DEPENDS ARG_OPTIONS)
    if(word IN_LIST ARG_UNPARSED_ARGUMENTS OR word MATCHES "^[A-Z_]+$" AND NOT word IN_LIST ARG_DEPENDS)
      message(FATAL_ERROR "farm_add_library(${name}) does not take ${word}.")
    endif()
  endforeach()
  # This file lies in ENVIRONMENT/lib/pythonX.Y/site-packages/farm/cmake.
  find_program(FARM_EXECUTABLE farm HINTS "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../../../../../bin"
               NO_CMAKE_FIND_ROOT_PATH REQUIRED)
  get_filename_component(source "${ARG_FROM}" ABSOLUTE)
  if(NOT EXISTS "${source}" OR IS_DIRECTORY "${source}")
    message(FATAL_ERROR "farm_add_library(${name}) needs FROM and a generator's source file, not '${ARG_FROM}'.")
  endif()
  if(NOT ARG_FUNCTION_NAME)
    string(MAKE_C_IDENTIFIER "${name}" ARG_FUNCTION_NAME)
  endif()
  if(ARG_NAMESPACE)
    string(PREPEND ARG_FUNCTION_NAME "${ARG_NAMESPACE}::")
  endif()
  if(NOT ARG_GENERATOR)
    set(ARG_GENERATOR "${name}")
  endif()
  if(NOT ARG_TARGETS AND Farm_TARGET)
    set(ARG_TARGETS "${Farm_TARGET}")
  elseif(NOT ARG_TARGETS AND CMAKE_CROSSCOMPILING)
    set(ARG_TARGETS cmake)
  elseif(NOT ARG_TARGETS)
    set(ARG_TARGETS host)
  endif()
  set(targets "")
  foreach(target IN LISTS ARG_TARGETS)
    if(target MATCHES "^cmake(-.*)?$")
      set(features "${CMAKE_MATCH_1}")
      _farm_platform(platform)
      set(target "${platform}${features}")
    endif()
    string(JOIN "-" target ${target} ${ARG_FEATURES})
    list(APPEND targets "${target}")
  endforeach()
  list(JOIN targets "," targets)

  set(stem "${CMAKE_CURRENT_BINARY_DIR}/${name}")
  set(library "${stem}.a")
  if(targets MATCHES "windows")
    set(library "${stem}.lib")
  endif()
  set(outputs "${stem}.h" "${library}")
  set(kinds c_header,static_library)
  if(ARG_SCHEDULE)
    string(APPEND kinds ,schedule)
    list(APPEND outputs "${stem}.schedule.py")
    set(${ARG_SCHEDULE} "${stem}.schedule.py" PARENT_SCOPE)
  endif()
  if(ARG_HEADER)
    set(${ARG_HEADER} "${stem}.h" PARENT_SCOPE)
  endif()
  if(ARG_AUTOSCHEDULER)
    string(REGEX REPLACE "^.*::" "" autoscheduler "${ARG_AUTOSCHEDULER}")
    list(APPEND ARG_PARAMS "autoscheduler=${autoscheduler}")
  endif()

  # The command runs in this source folder, so relative paths mean what they do to CMake.
  list(TRANSFORM ARG_SOURCES PREPEND "--cxx-source=" OUTPUT_VARIABLE sources)
  list(TRANSFORM ARG_INCLUDE_DIRECTORIES PREPEND "--include-dir=" OUTPUT_VARIABLE folders)
  list(TRANSFORM ARG_COMPILE_OPTIONS PREPEND "--cxx-flag=" OUTPUT_VARIABLE flags)

  # A lock that appears after the first build is in no depfile yet.
  get_filename_component(folder "${source}" DIRECTORY)
  set(below "")
  file(GLOB locks CONFIGURE_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/farm.lock")
  while(NOT folder STREQUAL below)
    file(GLOB lock CONFIGURE_DEPENDS "${folder}/farm.lock")
    list(APPEND locks ${lock})
    set(below "${folder}")
    get_filename_component(folder "${folder}" DIRECTORY)
  endwhile()
  # The build tool reruns a command whose inputs are newer, and a lock that was copied in may not be.
  file(CONFIGURE OUTPUT "${stem}.locks" CONTENT "${locks}" @ONLY)

  add_custom_command(
    OUTPUT ${outputs}
    COMMAND "${FARM_EXECUTABLE}" generate "${source}" --depfile "${stem}.d" -g "${ARG_GENERATOR}" -f "${ARG_FUNCTION_NAME}"
            -n "${name}" -o "${CMAKE_CURRENT_BINARY_DIR}" -e "${kinds}" "target=${targets}" ${ARG_PARAMS} ${ARG_OPTIONS}
            ${sources} ${folders} ${flags}
    DEPENDS "${source}" ${ARG_SOURCES} "${FARM_EXECUTABLE}" "${stem}.locks" ${ARG_DEPENDS}
    DEPFILE "${stem}.d"
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    COMMENT "Generating ${name} for ${targets}"
    VERBATIM)
  add_custom_target("${name}.generate" ALL DEPENDS ${outputs})
  add_library("${name}" STATIC IMPORTED GLOBAL)
  add_dependencies("${name}" "${name}.generate")
  set_target_properties("${name}" PROPERTIES
    IMPORTED_LOCATION "${library}" INTERFACE_INCLUDE_DIRECTORIES "${CMAKE_CURRENT_BINARY_DIR}")
  if(ANDROID)
    target_link_libraries("${name}" INTERFACE m)
  elseif(CMAKE_SYSTEM_NAME STREQUAL "Linux")
    target_link_libraries("${name}" INTERFACE pthread m ${CMAKE_DL_LIBS})
  endif()
endfunction()

# Builds a manifest's pipelines as the module `name` of a Python package, and installs that.
function(farm_add_python_module name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "MANIFEST" "")
  if(ARG_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "farm_add_python_module(${name}) does not take ${ARG_UNPARSED_ARGUMENTS}.")
  endif()
  if(NOT ARG_MANIFEST)
    set(ARG_MANIFEST pipeline.yaml)
  endif()
  find_package(Python REQUIRED COMPONENTS Interpreter)
  set(root "${CMAKE_CURRENT_BINARY_DIR}/${name}.module")
  # It runs at every build, and farm's cache knows what has changed.
  add_custom_target("${name}" ALL
    COMMAND "${Python_EXECUTABLE}" "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/write_module.py" "${name}" "${root}" "${ARG_MANIFEST}"
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    VERBATIM)
  install(DIRECTORY "${root}/" DESTINATION .)
endfunction()

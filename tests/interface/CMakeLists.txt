# The baseline has types as this version of clang spells them.
find_path(LIBCLANG_INCLUDE clang-c/Index.h PATHS /usr/lib/llvm-14/include NO_DEFAULT_PATH)
find_library(LIBCLANG clang PATHS /usr/lib/llvm-14/lib NO_DEFAULT_PATH)
if(NOT LIBCLANG_INCLUDE OR NOT LIBCLANG)
  add_test(NAME interface COMMAND sh -c "echo 'The interface check needs libclang-14-dev'; exit 77")
  # The baseline is made on Debian 12, so the check must run there.
  cmake_host_system_information(RESULT release QUERY DISTRIB_VERSION_CODENAME)
  if(NOT release STREQUAL "bookworm")
    set_tests_properties(interface PROPERTIES SKIP_RETURN_CODE 77)
  endif()
  return()
endif()

add_executable(describe-interface describe.cpp)
target_compile_options(describe-interface PRIVATE -O0)
target_include_directories(describe-interface SYSTEM PRIVATE ${LIBCLANG_INCLUDE})
target_link_libraries(describe-interface PRIVATE ${LIBCLANG})

set(inputs $<TARGET_FILE:describe-interface> $<TARGET_FILE:ulnet_shared>)
set(headers ${PROJECT_SOURCE_DIR}/lnet/include)
set(baseline ${CMAKE_CURRENT_SOURCE_DIR}/baseline.txt)

add_test(NAME interface COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check ${inputs} ${headers} ${baseline})
add_test(NAME interface_planted COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/plant-breaks ${inputs})
set_tests_properties(interface interface_planted PROPERTIES LABELS interface SKIP_RETURN_CODE 77)
ulnet_time_limit(60 interface)
ulnet_time_limit(180 interface_planted)
add_custom_target(interface_baseline USES_TERMINAL DEPENDS describe-interface ulnet_shared
                  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check --update ${inputs} ${headers} ${baseline})

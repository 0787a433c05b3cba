# A user's project. It has only the languages that it is given, and gets ulnet by either way.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES ${LANGUAGES})

if(ULNET_URL)
  include(FetchContent)
  FetchContent_Declare(ulnet GIT_REPOSITORY ${ULNET_URL} GIT_TAG main ${ULNET_FETCH_OPTIONS})
  FetchContent_MakeAvailable(ulnet)
else()
  find_package(ulnet 0.1 REQUIRED)
endif()

function(add_talker name source)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE ulnet::ulnet)
  if(TARGET ulnet::ulnet_static)  # The portable build has none.
    add_executable(${name}_static ${source})
    target_link_libraries(${name}_static PRIVATE ulnet::ulnet_static)
  endif()
endfunction()

add_talker(talk_c talk.c)
if(CXX IN_LIST LANGUAGES)
  add_talker(talk_cxx talk.cpp)
endif()

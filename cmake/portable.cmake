# For `scripts/package --portable`, whose binaries may ask nothing of the host but glibc. The C++
# runtime is linked in, and so the C++ libraries are compiled from their headers.
#
# libgcc_s, which comes with every glibc, stays shared. With a copy of its unwinder in each binary,
# an exception that passes from one binary to another aborts the program.
add_link_options(-static-libstdc++ LINKER:--as-needed LINKER:--exclude-libs,ALL)
string(APPEND CMAKE_CXX_STANDARD_LIBRARIES " -ldl -pthread")  # For the static OpenSSL.

find_path(ULNET_LIBRARY_HEADERS boost/json/src.hpp REQUIRED)
include_directories(SYSTEM ${ULNET_LIBRARY_HEADERS})

add_library(Boost::headers INTERFACE IMPORTED)
add_library(spdlog::spdlog INTERFACE IMPORTED)
target_compile_definitions(spdlog::spdlog INTERFACE SPDLOG_FMT_EXTERNAL)

add_library(fmt STATIC utils/packaging/portable/fmt.cpp)
add_library(fmt::fmt ALIAS fmt)

file(CONFIGURE OUTPUT boost_json.cpp CONTENT "#include <boost/json/src.hpp>\n")
add_library(boost_json STATIC ${PROJECT_BINARY_DIR}/boost_json.cpp)
add_library(Boost::json ALIAS boost_json)

ulnet_install_manual(ulnet doc)

#include "tests/conformance/subject.hpp"

namespace ulnet::conformance {

std::vector<Subject> subjects() {
  return {{"loopback", [] { return Setup{}; }}};
}

}  // namespace ulnet::conformance

#include "tests/sim/chaos.hpp"

int main(int argc, char** argv) {
  return ulnet::sim::chaos_main(argc, argv, ulnet::sim::make_lnd_fabric);
}

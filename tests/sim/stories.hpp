// What a seed can play. Each throws Violation.
//
// Chaos has many faults at once, and checks what must always hold. Each other story has one kind
// of trouble on default settings, so it can also say what must succeed, and how soon.
#pragma once

#include "tests/sim/run.hpp"

namespace ulnet::sim {

Report play_chaos(Run& run);

// Paths that fail, in recovery_stories.cpp.
Report play_cut_rail(Run& run);
Report play_narrow_rail(Run& run);
Report play_far_side(Run& run);
Report play_late_server(Run& run);
Report play_deadlines(Run& run);

// Healthy paths under load, in load_stories.cpp.
Report play_slow_rail(Run& run);
Report play_long_queue(Run& run);
Report play_incast(Run& run);
Report play_burst(Run& run);

// Who gets a message and how often, in identity_stories.cpp.
Report play_addresses(Run& run);
Report play_duplicates(Run& run);

}  // namespace ulnet::sim

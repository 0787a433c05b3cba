// Reads the board from outside the nodes.
#pragma once

#include "tests/chaos/board.hpp"

namespace ulnet::chaos {

// Waits until every node gets operations through to every other, and with `every_cable` until
// each path that ever carried a request has done so again. Then records what the nodes hold.
// False, with the reason printed, if that takes too long, a node has died, or a check has failed.
bool await_calm(Board& board, Duration patience, bool every_cable);

// Prints the figures of a run whose nodes have stopped. False if a check has failed.
bool judge(const Board& board);

// Waits for the operations that started under the promise, and prints how long the slowest took.
// False if there was none, or if they do not end.
bool end_promise(Board& board, Duration patience);

}  // namespace ulnet::chaos

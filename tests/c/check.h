// Assertions for the tests that are written in C.
#ifndef ULNET_TESTS_CHECK_H
#define ULNET_TESTS_CHECK_H

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ulnet/ulnet.h>

static inline void check_at(int holds, const char* text, const char* file, int line) {
  if (holds) return;
  fprintf(stderr, "%s:%d: failed: %s\nlast error: %s\n", file, line, text, ulnet_last_error());
  _Exit(1);
}

#define CHECK(condition) check_at(!!(condition), #condition, __FILE__, __LINE__)
#define OK(call) check_at((call) == 0, #call, __FILE__, __LINE__)
#define FAILS(call, code, words) \
  check_at((call) == -(code) && strstr(ulnet_last_error(), words), #call, __FILE__, __LINE__)

#endif

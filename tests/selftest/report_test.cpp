#include <catch2/catch.hpp>

#include "selftest/analysis/diff.hpp"
#include "selftest/analysis/survey.hpp"
#include "selftest/report/csv.hpp"
#include "selftest/report/html.hpp"
#include "selftest/report/text.hpp"
#include "selftest/system/hostlist.hpp"

namespace ulnet::selftest {
namespace {

using Names = std::vector<std::string>;

std::vector<FlowResult> all_pairs(const std::string& nodes, auto is_slow) {
  std::vector<FlowResult> pairs;
  for (const char from : nodes) {
    for (const char to : nodes) {
      if (from == to) continue;
      pairs.push_back(
          {.from = {from}, .to = {to}, .bytes_per_s = (is_slow(from, to) ? 4e8 : 9e8) + 1e6 * to});
    }
  }
  return pairs;
}

Names blamed(const std::vector<FlowResult>& pairs) {
  Names names;
  for (const Finding& finding : find_slow(pairs, 0.7)) names.push_back(finding.from + finding.to);
  return names;
}

RunResult run_at(double ops_per_s, double scatter) {
  RunResult run{.ops_per_s = ops_per_s};
  for (int slice = 0; slice < 10; ++slice)
    run.slices.push_back({ops_per_s * (slice % 2 == 0 ? 1 + scatter : 1)});
  return run;
}

TEST_CASE("a host list expands in order, each name once") {
  CHECK(*expand_hostlist("oss[09-11],mds1 oss10\r\n") == Names{"oss09", "oss10", "oss11", "mds1"});
  CHECK(*expand_hostlist("r[1,3]n[9-10]") == Names{"r1n9", "r1n10", "r3n9", "r3n10"});
  CHECK(*expand_hostlist("192.0.2.[2-6/4]@o2ib") == Names{"192.0.2.2@o2ib", "192.0.2.6@o2ib"});
  for (const char* list : {"", "a[1", "a]", "a[3-1]", "a[]", "a[1-2/0]", "a[1-4294967295]",
                           "a[1-99][1-99]", "-oProxyCommand", "a;b", "$(a)"}) {
    CAPTURE(list);
    CHECK(expand_hostlist(list).code() == Errc::invalid_argument);
  }
}

TEST_CASE("a launcher's arguments stay words, through ssh's shell too") {
  CHECK(*Launcher{"/bin/ssh {host}", "/a b"}.words_for("h", {"it's"}) ==
        Names{"/bin/ssh", "h", "'/a b'", R"('it'\''s')"});
  CHECK(*Launcher{"srun -w{host}", "/a b"}.words_for("h", {"it's"}) ==
        Names{"srun", "-wh", "/a b", "it's"});
}

TEST_CASE("a survey tells a slow node from a slow link") {
  const std::string nodes = GENERATE("abc", "abcdefgh");
  CHECK(blamed(all_pairs(nodes, [](char, char) { return false; })).empty());
  CHECK(blamed(all_pairs(nodes, [](char from, char to) { return from == 'a' && to == 'c'; })) ==
        Names{"ac"});
  CHECK(blamed(all_pairs(nodes, [](char, char to) { return to == 'b'; })) == Names{"b"});
  CHECK(blamed(all_pairs(nodes, [](char from, char to) { return from == 'b' || to == 'b'; })) ==
        Names{"b", "b"});
}

TEST_CASE("diff fails on a loss that neither noise nor the tolerance explains") {
  const auto regressions = [](const RunResult& before, const RunResult& after) {
    return diff_results(before, after, 5)->regressions.size();
  };
  CHECK(regressions(run_at(100, 0.01), run_at(90, 0.01)) == 1);
  CHECK(regressions(run_at(100, 0.01), run_at(97, 0.01)) == 0);
  CHECK(regressions(run_at(100, 0.5), run_at(90, 0.5)) == 0);
  CHECK(regressions(run_at(90, 0.01), run_at(100, 0.01)) == 0);
  CHECK(regressions(run_at(100, 0.01), RunResult{.errors = 1}) == 1);
}

TEST_CASE("a hostile name stays text in every format") {
  const std::string name = "=1+1\"><script>alert('x')</script>\x1b[2J\n\xff";
  RunResult run{.where = name, .bytes_per_s = 1e9, .problems = {name}};
  run.nodes = {3, {.nid = name, .role = name, .host = name, .failure = name}};
  run.flows = {2, {.from = name, .to = name, .errors = 1, .error = name}};
  const Contest contest{.technique = name, .variants = {{name, name}}};
  const std::vector<Results> all{run,
                                 Survey{.where = name,
                                        .sweep = {run},
                                        .pairs = run.flows,
                                        .findings = {{name, name, name, 0, name}}},
                                 Comparison{.where = name,
                                            .contests = {contest, {.variants = {{name}}}},
                                            .limits = {{name, name, name}},
                                            .thresholds = {{name, 1, name}}}};

  const std::string html = to_html(all), csv = to_csv(all);
  CHECK_THAT(html,
             Catch::Contains("=1+1&#34;&#62;&#60;script&#62;") && !Catch::Contains("<script"));
  CHECK_THAT(csv, Catch::Contains(R"(,"'=1+1""><script>)") && !Catch::Contains(",\"=") &&
                      !Catch::Contains(",="));
  for (const Results& results : all) {
    CHECK(to_text(results).find('\x1b') == std::string::npos);
    const auto again = results_from_json(to_json(results));
    REQUIRE(again);
    CHECK(to_json(*again) == to_json(results));
  }
}

TEST_CASE("saved results that cannot be used are refused with the cause") {
  const auto refusal = [](std::string_view text) {
    return results_from_json(text).error().message();
  };
  CHECK_THAT(refusal("{}"), Catch::Contains("format_version"));
  CHECK_THAT(refusal(R"({"format_version":2})"), Catch::Contains("newer"));
  CHECK_THAT(refusal(R"({"format_version":1,"kind":"run","ops":"many"})"), Catch::Contains("ops"));
  CHECK_THAT(refusal("\xff\xfe{"), Catch::Contains("UTF-16"));
  CHECK(results_from_json(R"({"format_version":1,"kind":"run","added_later":[]})"));
}

}  // namespace
}  // namespace ulnet::selftest

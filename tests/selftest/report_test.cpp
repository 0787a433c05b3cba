#include <boost/json/parse.hpp>
#include <catch2/catch.hpp>
#include <fstream>
#include <set>

#include "selftest/analysis/diff.hpp"
#include "selftest/analysis/routers.hpp"
#include "selftest/analysis/survey.hpp"
#include "selftest/report/charts.hpp"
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

// The text between each `start` and the next `end`.
Names pieces_of(const std::string& text, const std::string& start, char end) {
  Names pieces;
  for (std::size_t at = text.find(start); at != std::string::npos; at = text.find(start, at)) {
    at += start.size();
    pieces.push_back(text.substr(at, text.find(end, at) - at));
  }
  return pieces;
}

// Whether `now` has every key of `then`, at any depth, with the same value.
bool keeps_all_of(const boost::json::value& now, const boost::json::value& then) {
  if (now.is_object() && then.is_object()) {
    return std::ranges::all_of(then.get_object(), [&](const auto& entry) {
      const auto* const kept = now.get_object().if_contains(entry.key());
      return kept != nullptr && keeps_all_of(*kept, entry.value());
    });
  }
  if (now.is_array() && then.is_array()) {
    return std::ranges::equal(now.get_array(), then.get_array(), keeps_all_of);
  }
  if (now.is_double() && then.is_double())
    return now.get_double() == Approx(then.get_double()).epsilon(1e-12);
  return now == then;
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
  CHECK_THAT(expand_hostlist("192.0.2.0/24@tcp").error().detail, Catch::Contains("prefix"));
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

TEST_CASE("no pair is slow only because it shared the routers with others") {
  std::vector<FlowResult> pairs;
  for (const double rate : {20, 25, 30, 45, 45, 50, 50, 50}) {
    pairs.push_back({.from = std::to_string(pairs.size()), .to = "x", .bytes_per_s = rate});
  }
  const bool first_is_slow = GENERATE(false, true);
  std::vector<int> tries(pairs.size());
  REQUIRE(retry_slow_pairs(pairs, 0.7, [&](std::size_t index) -> Result<FlowResult> {
    ++tries[index];
    FlowResult alone = pairs[index];
    alone.bytes_per_s = first_is_slow && index == 0 ? 20 : 90;
    return alone;
  }));
  CHECK(tries[0] == (first_is_slow ? 2 : 1));
  CHECK(blamed(pairs) == (first_is_slow ? Names{"0x"} : Names{}));
}

TEST_CASE("an interrupted survey fails, and says why") {
  const Results results = Survey{.interrupted = true};
  CHECK(problems_in(results).size() == 1);
  CHECK_THAT(to_text(results), Catch::Contains("interrupted"));
  CHECK_THAT(to_html({&results, 1}), Catch::Contains("interrupted"));
}

TEST_CASE("diff fails on a survey that has lost nodes, pairs or routers") {
  const Survey good{.sweep = {run_at(100, 0.01)},
                    .pairs = {{"a", "b"}},
                    .findings = {{"router", "r", "", 0.5}},
                    .problems = {"c failed: no answer"},
                    .routers = {{"r"}}};
  const auto regressions = [&](const auto& change) {
    Survey later = good;
    change(later);
    return diff_results(good, later, 5)->regressions.size();
  };
  CHECK(regressions([](Survey&) {}) == 0);
  CHECK(regressions([](Survey& later) { later.problems = {"b failed: no answer"}; }) == 1);
  CHECK(regressions([](Survey& later) { later.pairs.clear(); }) == 1);
  CHECK(regressions([](Survey& later) { later.routers.clear(); }) == 1);
  CHECK(regressions([](Survey& later) { later.interrupted = true; }) == 1);
  CHECK(regressions([](Survey& later) { later.findings[0].share_of_typical = 0; }) == 1);
}

TEST_CASE("a router is compared with those between the same nets, in each direction") {
  const auto blamed_routers = [](const std::vector<RouterResult>& routers) {
    Names names;
    for (const Finding& finding : find_slow_routers(routers, 0.7)) names.push_back(finding.from);
    return names;
  };
  std::vector<RouterResult> routers{{"a", {}, "tcp", "tcp1", "", "", 9e8},
                                    {"b", {}, "tcp", "tcp1", "", "", 8e8},
                                    {"a", {}, "tcp1", "tcp", "", "", 4e8},
                                    {"b", {}, "tcp1", "tcp", "", "", 4e8},
                                    {"c", {}, "tcp", "tcp2", "", "", 1e8}};
  CHECK(blamed_routers(routers).empty());
  routers[3].bytes_per_s = 2e8;
  CHECK(blamed_routers(routers) == Names{"b"});
  routers[4].error = "no answer";
  CHECK(blamed_routers(routers) == Names{"b", "c"});
}

TEST_CASE("no two series of a chart have the same line") {
  std::vector<Results> all;
  for (const Test test : {Test::put, Test::get, Test::brw_read, Test::brw_write}) {
    for (std::uint32_t concurrency = 1; concurrency <= 10; ++concurrency) {
      all.emplace_back(
          RunResult{.settings = {{.test = test, .concurrency = concurrency}}, .bytes_per_s = 1e9});
    }
  }
  const Names lines = pieces_of(to_html(all), R"(" stroke=)", '/');
  CHECK(lines.size() == 2 * all.size());  // In the chart of bandwidth, and in its legend.
  CHECK(std::set(lines.begin(), lines.end()).size() == all.size());
}

TEST_CASE("one small message does not flatten a chart of CPU") {
  std::vector<Results> all;
  for (const auto& [size, cost] : {std::pair{8U, 1000.0}, {4096U, 10.0}, {1048576U, 0.1}}) {
    all.emplace_back(
        RunResult{.settings = {{.size = size}}, .cpu = {CpuCost{.seconds_per_gib = cost}, {}}});
  }
  const std::string line = pieces_of(to_html(all), R"(<polyline points=")", '"').at(0);
  CHECK(pieces_of(line, ",", ' ') == Names{"12.0", "127.0", "242.0"});
}

TEST_CASE("every format shows the date and the version") {
  Results results = GENERATE(Results{RunResult{}}, Results{Survey{.pairs = {{"a", "b"}}}},
                             Results{Comparison{.contests = {{.variants = {{"a"}}}}}});
  stamp(results);
  const auto [date, version] = std::visit(
      [](const auto& record) {
        return std::pair{record.date.value(), record.version.value()};
      },
      results);
  CHECK_THAT(date, Catch::Matches(R"(2\d{3}-\d\d-\d\dT\d\d:\d\d:\d\dZ)"));
  const Results saved = *results_from_json(to_json(results));
  for (const std::string& text : {to_text(saved), to_csv({&saved, 1}), to_html({&saved, 1})}) {
    CHECK_THAT(text, Catch::Contains(date) && Catch::Contains(version));
  }
}

TEST_CASE("results that release 0.1 saved open whole, and get no date") {
  std::string text;
  std::getline(std::ifstream{SAVED_RESULTS "/" +
                             GENERATE(as<std::string>{}, "run", "survey", "compare") + ".json"},
               text);
  const auto results = results_from_json(text);
  REQUIRE(results);
  CHECK(keeps_all_of(boost::json::parse(to_json(*results)), boost::json::parse(text)));
  CHECK(stamp_text(*results).empty());
  for (const std::string& shown :
       {to_text(*results), to_csv({&*results, 1}), to_html({&*results, 1})}) {
    CHECK_THAT(shown, Catch::Contains("TCP within one host"));
  }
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
  const std::vector<Results> all{
      run,
      Survey{.where = name,
             .sweep = {run},
             .pairs = run.flows,
             .findings = {{name, name, name, 0, name}},
             .routers = {{name, {name}, name, name, name, name, 0, name}},
             .date = name,
             .version = name},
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

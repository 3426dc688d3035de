// What the conformance kit found: named rows, each a count of cases that passed and failed.
#pragma once

#include <flexdist/base.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace flexdist::kit {

class Report {
 public:
  struct Row {
    std::string name;  // "part/what", such as "comm/all_reduce" or "compute/gemm".
    int64_t passed = 0;
    int64_t failed = 0;
    std::string detail;  // The first failure, or why the row was skipped.
  };

  // With patterns, only the rows whose name contains one of them are wanted.
  explicit Report(std::vector<std::string> patterns = {}) : patterns_(std::move(patterns)) {}

  // Ask before running a row's cases.
  [[nodiscard]] bool wants(std::string_view row) const;

  void pass(std::string_view row);
  // `detail` names the case, and gives what was expected and what came.
  void fail(std::string_view row, std::string_view detail);
  // For a row that can't run here, which is no failure.
  void skip(std::string_view row, std::string_view reason);

  // Collective. Every rank ends with the sums of all ranks' rows, and each row's first failure on
  // the lowest rank that had one. If it throws, this rank's rows are as they were.
  void merge(fd_group* group);

  [[nodiscard]] const std::vector<Row>& rows() const { return rows_; }
  [[nodiscard]] int64_t failures() const;

  // A line a row, then the failures' details, then a verdict.
  [[nodiscard]] std::string table() const;

 private:
  Row& find(std::string_view name);

  std::vector<std::string> patterns_;
  std::vector<Row> rows_;
};

}  // namespace flexdist::kit

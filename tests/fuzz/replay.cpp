// Passes the seeds through the fuzzers' entry points, whole and cut short.
#include <glob.h>
#include <gtest/gtest.h>

#include "fuzz/readers.hpp"
#include "support/process.hpp"

namespace fd::fuzz {
namespace {

TEST(Seeds, AreAcceptedUnlessTheirNamesSayOtherwise) {
  for (const auto& [name, reader] : readers()) {
    glob_t seeds{};
    ASSERT_EQ(glob(("seeds/" + name + "/*").c_str(), 0, nullptr, &seeds), 0) << name;
    for (size_t i = 0; i < seeds.gl_pathc; ++i) {
      const std::string path = seeds.gl_pathv[i];
      const std::string seed = test::read_file(path);
      EXPECT_EQ(reader(seed), path.find("/bad-") == std::string::npos) << path;
      for (size_t size = 0; size < seed.size(); size += 1 + size / 32) {
        const std::vector<char> start(seed.data(), seed.data() + size);
        EXPECT_NO_THROW(reader({start.data(), size})) << path << " cut at " << size;
      }
    }
    globfree(&seeds);
  }
}

}  // namespace
}  // namespace fd::fuzz

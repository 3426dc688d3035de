// A framework's own tensors, boxes, values and blobs.
#include "checkpoint/run.hpp"

namespace fd::test {
namespace {

flexdist::CheckpointItems new_items() {
  return make<flexdist::CheckpointItems>(fd_checkpoint_items_new);
}

// This rank's share of one dimension of an i32 tensor whose elements are their own indices.
class CountingBox {
 public:
  static constexpr int64_t kShape[] = {3, 900, 1301};  // One index of the first passes 4 MiB.

  // `reversed` makes the first index change fastest in memory.
  CountingBox(fd_group* group, int cut, bool reversed) {
    std::copy_n(kShape, 3, box_.shape);
    int64_t shape[] = {kShape[0], kShape[1], kShape[2]};
    check(fd_shard_indices(group, kShape[cut], &box_.box_offset[cut], &shape[cut]));
    host_.assign(shape[0] * shape[1] * shape[2], -1);
    check(fd_group_device(group, &device_));
    void* data = nullptr;
    check(fd_device_alloc(device_, std::ssize(host_) * 4, FD_MEMORY_DEVICE, &data));
    const int64_t count = std::ssize(host_);
    flat_ = fd_device_vector(device_, data, count, FD_I32);
    box_.data = fd_device_tensor(device_, data, 3, shape, FD_I32);
    for (int64_t d = 0, stride = 1; reversed && d < 3; stride *= shape[d++]) {
      box_.data.strides[d] = stride;
    }
    check(fd_checkpoint_items_add_box(items.get(), &box_));
    check(fd_fill(fd_device_default_stream(device_), -1, &flat_));
  }

  void fill() {
    host_ = wanted();
    const fd_tensor in = flexdist::host_vector(host_);
    check(fd_copy(fd_device_default_stream(device_), &in, &flat_));
  }

  bool is_filled() {
    const fd_tensor out = flexdist::host_vector(host_);
    check(fd_copy(fd_device_default_stream(device_), &flat_, &out));
    check(fd_stream_synchronize(fd_device_default_stream(device_)));
    return host_ == wanted();
  }

  flexdist::CheckpointItems items = new_items();

 private:
  [[nodiscard]] std::vector<int32_t> wanted() const {
    std::vector<int32_t> values(host_.size());
    const int64_t* at = box_.box_offset;
    const fd_tensor& t = box_.data;
    for (int64_t i = 0; i < t.shape[0]; ++i) {
      for (int64_t j = 0; j < t.shape[1]; ++j) {
        int32_t* row = values.data() + i * t.strides[0] + j * t.strides[1];
        const int64_t first = ((at[0] + i) * kShape[1] + at[1] + j) * kShape[2] + at[2];
        for (int64_t k = 0; k < t.shape[2]; ++k) row[k * t.strides[2]] = first + k;
      }
    }
    return values;
  }

  fd_state_piece box_{sizeof box_, "counting", 0, 1};
  fd_device* device_ = nullptr;
  fd_tensor flat_{};
  std::vector<int32_t> host_;
};

TEST(Items, BoxesLargerThanAChunkAreRecutAlongAnyDimensionOnHostAndDevice) {
  struct Cut {
    int ranks, dim;
    bool reversed;
    std::string compute;
  };
  const Cut cuts[] = {{1, 0, false, "cpu"}, {2, 2, true, "sim"},  {4, 0, true, "cpu"},
                      {3, 2, false, "cpu"}, {2, 1, false, "sim"}, {1, 0, true, "sim"}};
  const TempDir folder;
  int64_t step = 0;
  for (const Cut& cut : cuts) {
    run_ranks(cut.ranks, {"FD_COMPUTE=" + cut.compute}, [&](fd_group* group) {
      CountingBox box(group, cut.dim, cut.reversed);
      const auto run = open_run(group, folder.path(), 1);
      if (resume(run, box.items) < 0) box.fill();
      EXPECT_TRUE(box.is_filled()) << "cut " << step;
      EXPECT_FD_OK(fd_checkpointer_save(run.get(), step, box.items.get(), nullptr));
    });
    ++step;
  }
  EXPECT_THAT(entries(folder.path()), ElementsAre("step-5"));
}

TEST(Items, ValuesAndTensorsAreRankZerosAndBlobsAreEachRanks) {
  const TempDir folder;
  const std::string text = "a \"quote\", a \\, a\nline and \u00e9";
  run_ranks(3, [&](fd_group* group) {
    const int rank = fd_rank(group);
    double mean = 0.5 + rank;
    const fd_tensor tensor = flexdist::host_vector(&mean, 1);
    const std::string blob(rank * 3, static_cast<char>(rank - 2));
    const auto items = new_items();
    check(fd_checkpoint_items_add_tensor(items.get(), "mean", &tensor));
    check(fd_checkpoint_items_set_integer(items.get(), "position", 5));
    check(fd_checkpoint_items_set_integer(items.get(), "position", INT64_MIN + rank));
    check(fd_checkpoint_items_set_text(items.get(), text.c_str(), text.c_str()));
    check(fd_checkpoint_items_set_blob(items.get(), blob.data(), std::ssize(blob)));
    check(fd_checkpointer_save(open_run(group, folder.path()).get(), 7, items.get(), nullptr));
  });
  // A world of one needs no init.
  const auto run = open_run(nullptr, folder.path());
  const auto found = newest(run);
  EXPECT_EQ(info_of(found).ranks, 3);
  EXPECT_EQ(info_of(found).tensor_count, 1);
  EXPECT_EQ(info_of(found).path, folder / "step-7");
  EXPECT_EQ(fd_checkpoint_text(found.get(), text.c_str()), text);
  EXPECT_EQ(fd_checkpoint_text(found.get(), "epoch"), nullptr);
  int64_t number = 0;
  EXPECT_FD_OK(fd_checkpoint_integer(found.get(), "position", &number));
  EXPECT_EQ(number, INT64_MIN);
  EXPECT_REFUSED(fd_checkpoint_integer(found.get(), "epoch", &number), FD_ERR_INVALID_ARGUMENT,
                 "no value \"epoch\"");

  std::string buffer = "?????";
  EXPECT_FD_OK(fd_checkpoint_read_blob(found.get(), 0, nullptr, 0, &number));
  EXPECT_EQ(number, 0);
  EXPECT_FD_OK(fd_checkpoint_read_blob(found.get(), 2, buffer.data(), 5, &number));
  EXPECT_EQ(number, 6);
  EXPECT_FD_OK(fd_checkpoint_read_blob(found.get(), 1, buffer.data(), 5, &number));
  EXPECT_EQ(buffer, "\xFF\xFF\xFF??");
  EXPECT_REFUSED(fd_checkpoint_read_blob(found.get(), 3, nullptr, 0, &number),
                 FD_ERR_INVALID_ARGUMENT, "no rank 3");

  double values[] = {0, 9};
  const auto items = new_items();
  for (const int i : {0, 1}) {
    const fd_tensor tensor = flexdist::host_vector(values + i, 1);
    check(fd_checkpoint_items_add_tensor(items.get(), i == 0 ? "mean" : "new", &tensor));
  }
  EXPECT_REFUSED(fd_checkpointer_load(run.get(), found.get(), items.get(), 0, nullptr),
                 FD_ERR_INVALID_ARGUMENT, "\"new\" is missing there, and f64[1] here");
  EXPECT_THAT(values, ElementsAre(0, 9));
  EXPECT_FD_OK(
      fd_checkpointer_load(run.get(), found.get(), items.get(), FD_LOAD_ALLOW_MISSING, nullptr));
  EXPECT_THAT(values, ElementsAre(0.5, 9));
}

TEST(Items, WritersMustCoverATensorOnceAndAgreeOnItsShape) {
  struct Case {
    int64_t offset, length, whole;  // Of rank 1's box. Rank 0 has 2 of 4 elements, from index 0.
    int32_t is_writer;
    const char* message;
  };
  const TempDir folder;
  run_ranks(2, [&](fd_group* group) {
    const auto run = open_run(group, folder.path());
    for (Case test : {Case{2, 2, 4, 0, "2 of its elements have no writer"},
                      Case{1, 3, 4, 1, "have several writers"},
                      Case{1, 2, 4, 1, "several writers, and others none"},
                      Case{2, 2, 5, 1, "both as f32[4] and as f32[5]"}}) {
      if (fd_rank(group) == 0) test = {0, 2, 4, 1, test.message};
      float values[4] = {};
      const fd_state_piece box{sizeof box,
                               "w",
                               0,
                               test.is_writer,
                               {test.whole},
                               {test.offset},
                               flexdist::host_vector(values, test.length)};
      const auto items = new_items();
      check(fd_checkpoint_items_add_box(items.get(), &box));
      EXPECT_REFUSED(fd_checkpointer_save(run.get(), 1, items.get(), nullptr),
                     FD_ERR_INVALID_ARGUMENT, test.message);
    }
  });
  EXPECT_THAT(entries(folder.path()), ElementsAre());
}

TEST(Items, BadNamesAndBoxesAreRefusedAtOnce) {
  float value = 0;
  const fd_tensor tensor = flexdist::host_vector(&value, 1);
  const auto items = new_items();
  for (const char* name : {"", "__blob__.0", "\xFF", static_cast<const char*>(nullptr)}) {
    EXPECT_EQ(fd_checkpoint_items_add_tensor(items.get(), name, &tensor), FD_ERR_INVALID_ARGUMENT);
  }
  EXPECT_REFUSED(fd_checkpoint_items_set_text(items.get(), "k", "\xC3"), FD_ERR_INVALID_ARGUMENT,
                 "not UTF-8");
  for (const int64_t offset : {int64_t{-1}, int64_t{3}, INT64_MAX}) {
    const fd_state_piece box{sizeof box, "w", 0, 1, {3}, {offset}, tensor};
    EXPECT_REFUSED(fd_checkpoint_items_add_box(items.get(), &box), FD_ERR_INVALID_ARGUMENT,
                   "lies outside [3]");
  }
}

TEST(Items, OneRanksBadArgumentIsRefusedOnAllAndBreaksNothing) {
  const TempDir folder;
  run_ranks(2, [&](fd_group* group) {
    Rows rows(group, 4);
    const auto run = open_run(group, folder.path());
    EXPECT_REFUSED(rows.save(run, 5 + rows.rank), FD_ERR_INVALID_ARGUMENT, "the same step");
    EXPECT_REFUSED(
        fd_checkpointer_save(run.get(), 5, rows.rank == 0 ? rows.items.get() : nullptr, nullptr),
        FD_ERR_INVALID_ARGUMENT, "items is a null pointer (on rank 1)");
    EXPECT_FD_OK(rows.save(run, 5));
  });
}

TEST(Items, NothingCommitsAfterAnotherGroupsCheckHasFailed) {
  const TempDir folder;
  run_ranks(3, [&](fd_group* group) {
    Rows rows(group, 4);
    const auto part = make<flexdist::Group>(fd_group_split, group, rows.rank > 0 ? 1 : 0, 0);
    check(fd_checkpoint_items_add_group(rows.items.get(), part.get()));
    const auto run = open_run(group, folder.path());
    EXPECT_FD_OK(rows.save(run, 1));
    const fd_tensor unequal = flexdist::host_vector(rows.row.data(), rows.rank);
    EXPECT_EQ(fd_all_reduce(part.get(), &unequal, FD_SUM, nullptr) == FD_OK, rows.rank == 0);
    EXPECT_EQ(rows.save(run, 2), FD_ERR_MISMATCH);
  });
  EXPECT_THAT(entries(folder.path()), ElementsAre("step-1"));
}

}  // namespace
}  // namespace fd::test

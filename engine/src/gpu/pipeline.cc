#include "gpu/pipeline.h"

#include <algorithm>
#include <functional>
#include <ranges>
#include <utility>

#include "base/error.h"

namespace ratchet::gpu {
namespace {

// Calls `visit(first, count)` for each run of one slot's successive positions.
template <typename Visit>
void for_each_run(std::span<const Row> rows, const Visit& visit) {
  for (size_t first = 0, end = 1; first < rows.size(); first = end++) {
    while (end < rows.size() && rows[end].slot == rows[first].slot &&
           rows[end].position == rows[end - 1].position + 1) {
      ++end;
    }
    visit(first, end - first);
  }
}

}  // namespace

Pipeline::Pipeline(const Config& config, Precision precision, const Executor& executor)
    : decoder_(config.decoder),
      record_size_(decoder_.largest_attention_size()),
      any_rows_(executor.takes_any_rows()),
      buffers_(config, precision, stream()),
      staging_(kMaxSlots / kEncoderBatch * buffers_.input_size(), stream()),
      logits_(static_cast<float*>(allocate_pinned(kMaxRows * vocabulary() * sizeof(float)))) {
  for (const Task& task : tasks_of(config)) {
    std::function<void()> afterwards = [] {};
    if (task.kind == Task::Kind::kStep) {
      Advance advance = buffers_.advance_job(task.index);
      if (any_rows_) advance.new_rows = nullptr;
      afterwards = [this, advance, rows = task.batch] { launch_advance(advance, rows, stream()); };
    }
    graphs_.push_back({task, {task.name, executor.bind(task, buffers_), afterwards, stream()}});
  }
}

std::optional<std::string> Pipeline::capture_failure() const {
  // The steps come last, and matter most.
  for (const Graph& graph : std::views::reverse(graphs_)) {
    if (graph.replay.capture_failure()) return graph.replay.capture_failure();
  }
  return std::nullopt;
}

// Of those with a batch of at most `most`.
const Pipeline::Graph& Pipeline::largest_graph(Task::Kind kind, int index, size_t most) const {
  return *std::ranges::find_if(graphs_.rbegin(), graphs_.rend(), [&](const Graph& graph) {
    return graph.is(kind, index) && std::cmp_less_equal(graph.task.batch, most);
  });
}

std::span<const float> Pipeline::run(int network, std::span<const float> images) {
  const NetworkConfig& config = buffers_.config().networks[network];
  const size_t size = config.batch * config.output().size();
  staging_.upload(images, buffers_.input());
  largest_graph(Task::Kind::kRun, network, config.batch).replay.launch();
  buffers_.features().download(0, size);
  wait();
  return {buffers_.features().host(), size};
}

// The host queues one group of parts after another, and waits once, at the end.
void Pipeline::store(int memory, std::span<const MemoryPart> parts) {
  while (!parts.empty()) {
    const auto& [task, replay] = largest_graph(Task::Kind::kStore, memory, parts.size());
    for (int i = 0; i < task.batch; ++i) {
      staging_.upload(parts[i].input, buffers_.input() + i * parts[i].input.size());
    }
    replay.launch();
    for (int i = 0; i < task.batch; ++i) buffers_.store(memory, parts[i], i, task.batch);
    parts = parts.subspan(task.batch);
  }
  wait();
}

// A row may need the keys of the row before it, which not every executor's step can give it.
std::span<const Prediction> Pipeline::forward(int stack, std::span<const Row> rows) {
  for (size_t first = 0; first < rows.size();) {
    size_t end = first + 1;
    while (end < rows.size() && (any_rows_ || rows[end].slot > rows[end - 1].slot)) ++end;
    predict(stack, rows.subspan(first, end - first), first);
    first = end;
  }
  return std::span(predictions_).first(rows.size());
}

// One step, whose results become the predictions from index `first` on.
void Pipeline::predict(int stack, std::span<const Row> rows, size_t first) {
  const auto logits_of = [&](size_t i) { return logits_.get() + (first + i) * vocabulary(); };
  // At the limit already, so the picks stay out of the history.
  start(stack, rows, {.steps = 1, .min_tokens = 0, .max_tokens = 0, .pause_token = kNoToken})
      .launch();
  for_each_run(rows, [&](size_t i, size_t count) {
    check(cudaMemcpyAsync(logits_of(i), buffers_.logits() + step_row(rows, i) * vocabulary(),
                          count * vocabulary() * sizeof(float), cudaMemcpyDeviceToHost, stream()),
          "copy from the GPU");
    download_records(rows[i], count);
  });
  wait();

  for (size_t i = 0; i < rows.size(); ++i) {
    const Pick pick = buffers_.picks().host()[entry_of(rows[i])];
    predictions_[first + i] = {.logits = {logits_of(i), vocabulary()},
                               .summary = {pick.token, pick.log_normalizer},
                               .attention = recorded_attention(stack, rows[i])};
  }
}

void Pipeline::decode(int stack, std::span<const Row> rows, const GreedyLimits& limits,
                      std::span<Sequence> sequences) {
  const int earliest = std::ranges::min(rows, {}, &Row::position).position;
  const int launched = launch_steps(start(stack, rows, limits),
                                    std::min(limits.steps, limits.max_tokens - earliest));
  buffers_.control().download(0, 1);
  for (const Row& row : rows) {
    download_records(row, std::min(launched, limits.max_tokens - row.position));
  }
  wait();
  for (size_t i = 0; i < rows.size(); ++i) {
    collect(stack, *std::ranges::find(sequences, rows[i].slot, &Sequence::slot), step_row(rows, i));
  }
}

// Sets `rows` running and all others idle. Returns the smallest step that covers them.
const Replay& Pipeline::start(int stack, std::span<const Row> rows, const GreedyLimits& limits) {
  Control& control = *buffers_.control().host();
  control = {};
  control.limits = limits;
  int last = 0;
  for (size_t i = 0; i < rows.size(); ++i) {
    const int at = step_row(rows, i);
    control.position[at] = rows[i].position;
    control.start[at] = rows[i].start;
    control.slot[at] = rows[i].slot;
    control.status[at] = Status::kRunning;
    buffers_.history().host()[entry_of(rows[i])] = rows[i].token;
    last = std::max(last, at);
  }
  for_each_run(
      rows, [&](size_t i, size_t count) { buffers_.history().upload(entry_of(rows[i]), count); });
  buffers_.control().upload(0, 1);
  const auto covers = [&](const Graph& graph) {
    return graph.is(Task::Kind::kStep, stack) && graph.task.batch > last;
  };
  return std::ranges::find_if(graphs_, covers)->replay;
}

// Launches up to `steps` steps, and returns how many. The host stays one step ahead, so that the
// device never waits for it. One step therefore follows the end, with no row running.
int Pipeline::launch_steps(const Replay& step, int steps) {
  for (int launched = 0; launched < steps; ++launched) {
    const Lookout& lookout = lookouts_[launched % 2];
    if (launched >= 2 && lookout.saw_all_stop()) return launched;
    step.launch();
    lookout.post(buffers_.control().device(), stream());
  }
  return steps;
}

void Pipeline::download_records(const Row& first, size_t count) const {
  buffers_.picks().download(entry_of(first), count);
  buffers_.attention_record().download(entry_of(first) * record_size_, count * record_size_);
}

std::span<const float> Pipeline::recorded_attention(int stack, const Row& row) const {
  return {buffers_.attention_record().host() + entry_of(row) * record_size_,
          decoder_.attention_size(decoder_.stacks[stack])};
}

void Pipeline::collect(int stack, Sequence& sequence, int step_row) const {
  const Row first{sequence.slot, sequence.length(), kNoToken};
  const Control& control = *buffers_.control().host();
  const Status status = control.status[step_row];
  const int end = control.position[step_row] + (status == Status::kAtLimit ? 1 : 0);
  for (Row row = first; row.position < end; ++row.position) {
    const Pick pick = buffers_.picks().host()[entry_of(row)];
    sequence.append(pick.token, pick.logit - pick.log_normalizer, recorded_attention(stack, row));
  }
  sequence.passes += end - first.position + (status == Status::kEnded ? 1 : 0);
  if (status == Status::kOverflowed) {
    fail<BackendError>("the network overflowed on the GPU at token ", end + 1,
                       ". Use precision fp32, or backend 'cpu'.");
  }
  if (status == Status::kEnded) sequence.stop = StopReason::kEnd;
  if (status == Status::kAtLimit) sequence.stop = StopReason::kLimit;
}

void Pipeline::Lookout::post(const Control* control, cudaStream_t stream) const {
  check(cudaMemcpyAsync(seen_.get(), control, sizeof(Control), cudaMemcpyDeviceToHost, stream),
        "copy from the GPU");
  check(cudaEventRecord(arrived_.get(), stream), "record a CUDA event");
}

bool Pipeline::Lookout::saw_all_stop() const {
  check(cudaEventSynchronize(arrived_.get()), "run on the GPU");
  return std::ranges::count(seen_->status, Status::kRunning) == 0;
}

}  // namespace ratchet::gpu

//===- Stream.cpp - A stream of micro-batches through the C API -----------===//
// A module that was compiled with --split has one stage on each device, so a
// single call keeps one device busy at a time. Calls do not block, though: with
// several in flight, each device works on another micro-batch.

#include "samples/common/Model.h"

#include <deque>
#include <fstream>
#include <iterator>

using namespace samples;

namespace {

using Bytes = std::vector<char>;

/// Runs the micro-batches in `input`, at most `window` at a time, reports the
/// rate, and returns their results.
Bytes stream(const Model &model, const Bytes &input, size_t window) {
  const weir_function &function = model.getFunction("main");
  if (function.input_count != 1 || function.output_count != 1)
    fail("the module must have one input and one output");
  size_t inputBytes = weir_type_get_size_bytes(&function.inputs[0]->type);
  size_t outputBytes = weir_type_get_size_bytes(&function.outputs[0]->type);
  if (inputBytes == 0 || input.size() % inputBytes != 0)
    fail("the input has " + std::to_string(input.size()) +
         " bytes, but a micro-batch has " + std::to_string(inputBytes));
  size_t count = input.size() / inputBytes;

  Bytes output(count * outputBytes);
  std::deque<weir::TensorPtr> inFlight;
  Clock::time_point start = Clock::now();
  for (size_t sent = 0, received = 0; received < count; ++received) {
    for (; sent < count && inFlight.size() < window; ++sent) {
      weir::TensorPtr batch = model.upload(
          *function.inputs[0], &input[sent * inputBytes], inputBytes);
      inFlight.push_back(std::move(model.call(function, {batch.get()})[0]));
    }
    check(weir_tensor_read(inFlight.front().get(), outputBytes,
                           &output[received * outputBytes]));
    inFlight.pop_front();
  }
  std::printf("%zu in flight: %.1f micro-batches per second\n", window,
              count / secondsSince(start));
  return output;
}

} // namespace

int main(int argc, char **argv) {
  CLI::App app("Streams micro-batches through a model's devices.");
  std::string inputPath, outputPath;
  app.add_option("--input", inputPath,
                 "Micro-batches, end to end, as raw bytes")
      ->required()
      ->check(CLI::ExistingFile);
  app.add_option("--output", outputPath, "Their results, likewise")->required();
  Model model(app, argc, argv);

  std::ifstream inputFile(inputPath, std::ios::binary);
  Bytes input(std::istreambuf_iterator<char>(inputFile), {});
  Bytes oneByOne = stream(model, input, 1);
  // One more than there are stages, so that the first never waits for input.
  Bytes overlapped = stream(model, input, model.getDeviceCount() + 1);
  if (overlapped != oneByOne)
    fail("overlapping the calls changed their results");

  std::ofstream outputFile(outputPath, std::ios::binary);
  if (!outputFile.write(overlapped.data(), std::ssize(overlapped)).flush())
    fail("cannot write " + outputPath);
}

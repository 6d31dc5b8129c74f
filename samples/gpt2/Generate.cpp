//===- Generate.cpp - Greedy generation through the C API -----------------===//
// The module, from export.py, has two functions:
//
//   prefill(padded prompt, its length) -> state
//   decode(state) -> state
//
// A state is the newest token, its position, and each layer's keys and values.
// Only the token is ever read here. The rest stays on its devices.

#include "samples/common/Model.h"

using namespace samples;

namespace {

using State = std::vector<weir::TensorPtr>;
constexpr size_t kToken = 0, kFirstCache = 2;

State prefill(const Model &model, std::vector<int32_t> prompt) {
  const weir_function &function = model.getFunction("prefill");
  const weir_port &tokensPort = *function.inputs[0];
  auto length = static_cast<int32_t>(prompt.size());
  int64_t limit = tokensPort.type.shape[0];
  if (length > limit)
    fail("the prompt has " + std::to_string(length) +
         " tokens, but the module takes at most " + std::to_string(limit));
  prompt.resize(limit);
  weir::TensorPtr tokens =
      model.upload(tokensPort, prompt.data(), limit * sizeof(int32_t));
  weir::TensorPtr count =
      model.upload(*function.inputs[1], &length, sizeof(length));
  return model.call(function, {tokens.get(), count.get()});
}

/// Updates the keys and values in place, and so uses up those of `state`.
State decode(const Model &model, const State &state) {
  std::vector<weir_tensor *> inputs;
  for (const weir::TensorPtr &tensor : state)
    inputs.push_back(tensor.get());
  return model.call(model.getFunction("decode"), inputs);
}

void printToken(const State &state) {
  int32_t token = 0;
  check(weir_tensor_read(state[kToken].get(), sizeof(token), &token));
  std::printf("%d\n", token);
  std::fflush(stdout);
}

} // namespace

int main(int argc, char **argv) {
  CLI::App app("Continues a prompt with GPT-2, and prints one token a line.");
  std::vector<int32_t> prompt;
  int count = 32;
  app.add_option("prompt", prompt, "The prompt's token numbers")->required();
  app.add_option("--count", count, "Tokens to generate (default 32)")
      ->check(CLI::PositiveNumber);
  Model model(app, argc, argv);

  // A cache is [heads, positions, width of a head].
  const weir_port &cache = *model.getFunction("decode").inputs[kFirstCache];
  int64_t needed = std::ssize(prompt) + count, context = cache.type.shape[1];
  if (needed > context)
    fail("the prompt and its continuation have " + std::to_string(needed) +
         " tokens, but the cache holds " + std::to_string(context));

  Clock::time_point start = Clock::now();
  State state = prefill(model, prompt);
  printToken(state);
  std::fprintf(stderr, "prefill: %.1f ms\n", 1000 * secondsSince(start));

  start = Clock::now();
  for (int step = 1; step < count; ++step) {
    state = decode(model, state);
    printToken(state);
  }
  if (count > 1)
    std::fprintf(stderr, "decode: %.1f tokens per second\n",
                 (count - 1) / secondsSince(start));
}

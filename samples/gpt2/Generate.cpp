//===- Generate.cpp - Greedy generation through the C API -----------------===//
// The module, from export.py, has two functions:
//
//   prefill(padded prompt, its length) -> token, state
//   decode(token, state) -> token, state
//
// The state is the next position, and each layer's keys and values. Weir holds
// it on the devices, so only tokens pass through here.

#include "samples/common/Model.h"

using namespace samples;

namespace {

weir::TensorPtr prefill(const Model &model, weir_state *state,
                        std::vector<int32_t> prompt) {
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
  return std::move(
      Model::call(state, function, {tokens.get(), count.get()})[0]);
}

void print(const weir::TensorPtr &token) {
  int32_t number = 0;
  check(weir_tensor_read(token.get(), sizeof(number), &number));
  std::printf("%d\n", number);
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

  // The third input is a cache: [heads, positions, width of a head].
  const weir_function &decode = model.getFunction("decode");
  const weir_port &cache = *decode.inputs[2];
  int64_t needed = std::ssize(prompt) + count, context = cache.type.shape[1];
  if (needed > context)
    fail("the prompt and its continuation have " + std::to_string(needed) +
         " tokens, but the cache holds " + std::to_string(context));

  Clock::time_point start = Clock::now();
  weir::StatePtr state = model.makeState();
  weir::TensorPtr token = prefill(model, state.get(), prompt);
  print(token);
  std::fprintf(stderr, "prefill: %.1f ms\n", 1000 * secondsSince(start));

  start = Clock::now();
  for (int step = 1; step < count; ++step) {
    token = std::move(Model::call(state.get(), decode, {token.get()})[0]);
    print(token);
  }
  if (count > 1)
    std::fprintf(stderr, "decode: %.1f tokens per second\n",
                 (count - 1) / secondsSince(start));
}

//===- Chat.cpp - A language model's generation loop, on the C API --------===//
// The module, from export.py, has `prefill` for a chunk of any length and
// `decode` for one token. Both are
//
//   (tokens, their first position, temperature, top_p, random) -> next token
//
// and keep the keys and values in a state, which never leaves its devices.
//
// Each line of standard input is a prompt: the tokens of a whole conversation.
// The reply is printed as a line for each token, and then the line
//
//   end PREFILL_TOKENS PREFILL_SECONDS DECODE_TOKENS DECODE_SECONDS

#include "samples/common/Model.h"

#include <algorithm>
#include <iostream>
#include <iterator>
#include <random>
#include <span>
#include <sstream>

using namespace samples;

namespace {

using Tokens = std::vector<int32_t>;

enum Input : uint8_t { kTokens, kStart, kTemperature, kTopP, kRandom, kCache };

struct Options {
  size_t count = 512;
  Tokens stops;
  float temperature = 1, topP = 1;
  uint32_t seed = 0;
};

class Conversation {
public:
  Conversation(const Model &model, const Options &options)
      : model(model), options(options), prefill(model.getFunction("prefill")),
        decode(model.getFunction("decode")), state(model.makeState()),
        temperature(uploadScalar(kTemperature, options.temperature)),
        topP(uploadScalar(kTopP, options.topP)), generator(options.seed),
        // A cache is [key heads, positions, width of a head].
        context(decode.inputs[kCache]->type.shape[1]) {}

  void reply(const Tokens &prompt) {
    if (prompt.empty())
      fail("the prompt is empty");
    if (prompt.size() > context)
      fail("the prompt has " + std::to_string(prompt.size()) +
           " tokens, but the cache holds " + std::to_string(context) +
           "; raise --context");

    // The cache keeps what this prompt shares with the last. The last token is
    // read in any case, since its logits choose the reply's first.
    auto shared = std::ranges::mismatch(cached, prompt).in1 - cached.begin();
    cached.resize(std::min<size_t>(shared, prompt.size() - 1));
    size_t prefillTokens = prompt.size() - cached.size();

    Clock::time_point start = Clock::now();
    weir::TensorPtr first = readChunks(std::span(prompt).last(prefillTokens));
    check(weir_tensor_wait(first.get(), WEIR_WAIT_FOREVER));
    double prefillSeconds = secondsSince(start);

    start = Clock::now();
    generate(std::move(first));
    std::printf("end %zu %g %zu %g\n", prefillTokens, prefillSeconds,
                cached.size() - prompt.size(), secondsSince(start));
    std::fflush(stdout);
  }

private:
  template <typename T>
  weir::TensorPtr uploadScalar(Input input, T value) const {
    return model.upload(*decode.inputs[input], &value, sizeof(value));
  }

  /// Queues a call that appends `tokens` to the cache, and gives the next one.
  weir::TensorPtr append(const weir_function &function, weir_tensor *tokens) {
    weir::TensorPtr start =
        uploadScalar(kStart, static_cast<int32_t>(cached.size()));
    weir::TensorPtr random =
        uploadScalar(kRandom, static_cast<float>(generator() >> 8) * 0x1p-24F);
    return std::move(Model::call(
        state.get(), function,
        {tokens, start.get(), temperature.get(), topP.get(), random.get()})[0]);
  }

  /// Gives the token that follows. Only the last chunk may be short.
  weir::TensorPtr readChunks(std::span<const int32_t> rest) {
    weir::TensorPtr next;
    while (!rest.empty()) {
      weir_port port = *prefill.inputs[kTokens];
      int64_t length = std::min<int64_t>(port.type.shape[0], std::ssize(rest));
      port.type.shape = &length;
      std::span<const int32_t> chunk = rest.first(length);
      next = append(prefill,
                    model.upload(port, chunk.data(), chunk.size_bytes()).get());
      cached.insert(cached.end(), chunk.begin(), chunk.end());
      rest = rest.subspan(length);
    }
    return next;
  }

  /// Queues each step before it reads that step's token, so the devices never
  /// wait for the host. A stop token thus enters the cache too, where the next
  /// turn needs it.
  void generate(weir::TensorPtr next) {
    for (size_t count = 1; next; ++count) {
      bool isLast = count == options.count, isFull = cached.size() == context;
      weir::TensorPtr current = std::move(next);
      next = isLast || isFull ? nullptr : append(decode, current.get());

      int32_t token = 0;
      check(weir_tensor_read(current.get(), sizeof(token), &token));
      if (next)
        cached.push_back(token);
      if (std::ranges::count(options.stops, token))
        break;
      std::printf("%d\n", token);
      std::fflush(stdout);
      if (isFull && !isLast)
        fail("the reply has filled the cache of " + std::to_string(context) +
             " tokens; raise --context");
    }
    if (next)
      check(weir_tensor_wait(next.get(), WEIR_WAIT_FOREVER));
  }

  const Model &model;
  const Options &options;
  const weir_function &prefill, &decode;
  weir::StatePtr state;
  weir::TensorPtr temperature, topP;
  std::mt19937 generator;
  size_t context;
  Tokens cached; // The tokens whose keys and values the state holds.
};

} // namespace

int main(int argc, char **argv) {
  CLI::App app("Replies to each line of token numbers, one token a line.");
  Options options;
  app.add_option("--count", options.count, "The most tokens in a reply")
      ->check(CLI::PositiveNumber);
  app.add_option("--stop", options.stops, "A token that ends a reply");
  app.add_option("--temperature", options.temperature, "Divides the logits")
      ->check(CLI::PositiveNumber);
  app.add_option("--top-p", options.topP, "The probability that is kept")
      ->check(CLI::PositiveNumber);
  app.add_option("--seed", options.seed, "Of the random numbers");
  Model model(app, argc, argv);

  Conversation conversation(model, options);
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream words(line);
    Tokens prompt(std::istream_iterator<int32_t>(words), {});
    if (!words.eof())
      fail("expected token numbers, but found '" + line + "'");
    conversation.reply(prompt);
  }
}

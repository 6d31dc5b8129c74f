//===- Embed.cpp - Sentence embeddings through the C API ------------------===//
// The module, from export.py, has one function, whose sizes vary:
//
//   main(tokens[batch, length], mask[batch, length]) -> vectors[batch, width]
//
// Each call passes dense arrays of the batch's own size. The limits come from
// the module's ports, so this program knows no size of its own.

#include "samples/common/Model.h"
#include "samples/sentences/Tokenizer.h"

#include <algorithm>
#include <fstream>
#include <iostream>
#include <numeric>

using namespace samples;

namespace {

using Vector = std::vector<float>;
constexpr size_t kBatchAxis = 0, kLengthAxis = 1;

/// Makes a sentence of more than `limit` tokens an error, unless `truncates`.
Tokens tokenize(const Tokenizer &tokenizer, const std::string &sentence,
                size_t line, size_t limit, bool truncates) {
  std::string name = "sentence " + std::to_string(line);
  std::optional<Tokens> tokens = tokenizer.encode(sentence);
  if (!tokens)
    fail(name + " is not valid UTF-8");
  if (tokens->size() <= limit)
    return *tokens;
  if (!truncates)
    fail(name + " has " + std::to_string(tokens->size()) +
         " tokens, but the module takes at most " + std::to_string(limit) +
         "; shorten it, or pass --truncate " + std::to_string(limit));
  std::fprintf(stderr, "warning: cut %s from %zu tokens to %zu\n", name.c_str(),
               tokens->size(), limit);
  (*tokens)[limit - 1] = tokens->back(); // [SEP]
  tokens->resize(limit);
  return *tokens;
}

/// Queues one call for the sentences that `batch` picks, the longest first.
weir::TensorPtr embedBatch(const Model &model, const weir_function &function,
                           const std::vector<Tokens> &sentences,
                           std::span<const size_t> batch) {
  size_t length = sentences[batch.front()].size();
  Tokens tokens(batch.size() * length), mask(tokens.size());
  for (size_t row = 0; row < batch.size(); ++row) {
    const Tokens &sentence = sentences[batch[row]];
    std::ranges::copy(sentence, &tokens[row * length]);
    std::fill_n(&mask[row * length], sentence.size(), 1);
  }
  int64_t shape[] = {std::ssize(batch), static_cast<int64_t>(length)};
  auto upload = [&](weir_port port, const Tokens &values) {
    port.type.shape = shape; // The port's own shape is its largest.
    return model.upload(port, values.data(), values.size() * sizeof(int32_t));
  };
  weir::TensorPtr inputs[] = {upload(*function.inputs[0], tokens),
                              upload(*function.inputs[1], mask)};
  return std::move(model.call(function, {inputs[0].get(), inputs[1].get()})[0]);
}

/// Batches sentences of like lengths together, so that they need little
/// padding.
std::vector<Vector> embed(const Model &model, const weir_function &function,
                          const std::vector<Tokens> &sentences) {
  std::vector<size_t> order(sentences.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(),
                    [&](size_t index) { return sentences[index].size(); });

  size_t maxBatch = function.inputs[0]->extents[kBatchAxis]->max;
  size_t width = function.outputs[0]->type.shape[1];
  std::vector<Vector> vectors(sentences.size());
  for (std::span<const size_t> rest = order; !rest.empty();) {
    std::span batch = rest.first(std::min(rest.size(), maxBatch));
    rest = rest.subspan(batch.size());
    Vector rows(batch.size() * width);
    check(weir_tensor_read(embedBatch(model, function, sentences, batch).get(),
                           rows.size() * sizeof(float), rows.data()));
    for (size_t row = 0; row < batch.size(); ++row)
      vectors[batch[row]].assign(rows.data() + row * width,
                                 rows.data() + (row + 1) * width);
  }
  return vectors;
}

template <typename T>
void printRows(const std::vector<std::vector<T>> &rows) {
  std::cout.precision(9);
  for (const std::vector<T> &row : rows)
    for (const T &value : row)
      std::cout << value << (&value == &row.back() ? '\n' : ' ');
}

/// The vectors have a length of 1, so a dot product is a cosine.
void printSimilarities(const std::vector<std::string> &lines,
                       const std::vector<Vector> &vectors) {
  const Vector &first = vectors.front();
  for (size_t index = 0; index < lines.size(); ++index)
    std::printf("%7.4f  %s\n",
                std::inner_product(first.begin(), first.end(),
                                   vectors[index].begin(), 0.0),
                lines[index].c_str());
}

} // namespace

int main(int argc, char **argv) {
  CLI::App app("Embeds each line of standard input, and prints a line for it.");
  std::string vocabularyPath, print = "similarities";
  int truncate = 0;
  app.add_option("--vocabulary", vocabularyPath, "The checkpoint's vocab.txt")
      ->required()
      ->check(CLI::ExistingFile);
  app.add_option("--print", print, "By default, similarities to the first line")
      ->check(CLI::IsMember({"similarities", "embeddings", "tokens"}));
  app.add_option("--truncate", truncate, "Cuts sentences to this many tokens")
      ->check(CLI::Range(2, std::numeric_limits<int>::max()));
  Model model(app, argc, argv);

  const weir_function &function = model.getFunction("main");
  if (function.input_count != 2 || function.output_count != 1 ||
      function.inputs[0]->type.rank != 2 || function.outputs[0]->type.rank != 2)
    fail("the module must take tokens and a mask, and give a matrix");
  int64_t limit = function.inputs[0]->extents[kLengthAxis]->max;
  if (truncate > limit)
    fail("--truncate is " + std::to_string(truncate) +
         ", but the module takes at most " + std::to_string(limit) + " tokens");

  std::ifstream vocabulary(vocabularyPath);
  std::optional<Tokenizer> tokenizer = Tokenizer::read(vocabulary);
  if (!tokenizer)
    fail(vocabularyPath + " must have a line for [CLS], [SEP] and [UNK]");

  std::vector<std::string> lines;
  std::vector<Tokens> sentences;
  for (std::string line; std::getline(std::cin, line);) {
    lines.push_back(line);
    sentences.push_back(tokenize(*tokenizer, line, lines.size(),
                                 truncate ? truncate : limit, truncate != 0));
  }
  if (lines.empty())
    fail("found no sentences on standard input");

  if (print == "tokens")
    printRows(sentences);
  else if (print == "embeddings")
    printRows(embed(model, function, sentences));
  else
    printSimilarities(lines, embed(model, function, sentences));
}

// Copies any number of bytes between any two addresses. It is launched as
// `VulkanKernel.h` says, with a size after its two bindings, and needs no
// optional feature: addresses are pairs of words, and the bytes at the ragged
// ends are put into their words atomically, which leaves their neighbours to
// other commands.

#version 450
#extension GL_EXT_buffer_reference_uvec2 : require
#extension GL_EXT_buffer_reference : require

// Together, `Pipelines::kCopyBytesPerWorkgroup`.
const int kInvocations = 128, kChunksEach = 8, kChunkBytes = 16;
const int kWorkgroupBytes = kInvocations * kChunksEach * kChunkBytes;

layout(local_size_x = kInvocations) in;
layout(buffer_reference, buffer_reference_align = 4) buffer Words {
  uint at[];
};
layout(buffer_reference, buffer_reference_align = 16) buffer Chunks {
  uvec4 at[];
};
layout(buffer_reference, buffer_reference_align = 8) readonly buffer Table {
  uvec2 source, destination, size;
};
layout(push_constant) uniform Launch {
  Table table;
  uint firstWorkgroup;
};

uvec2 add(uvec2 a, uvec2 b) {
  uint carry, low = uaddCarry(a.x, b.x, carry);
  return uvec2(low, a.y + b.y + carry);
}

uvec2 subtract(uvec2 a, uvec2 b) {
  uint borrow, low = usubBorrow(a.x, b.x, borrow);
  return uvec2(low, a.y - b.y - borrow);
}

// Fills bytes `begin` to `end` of a word. Byte 0 of `to` comes from byte `skew`
// of `from`. A word of the source is read only if it holds a byte to copy.
void copyWord(Words from, Words to, int word, int skew, int begin, int end) {
  uint value = 0;
  if (begin + skew < 4)
    value = from.at[word] >> 8 * skew;
  if (end + skew > 4)
    value |= from.at[word + 1] << 32 - 8 * skew;
  uint mask = ~0u >> 32 - 8 * (end - begin) << 8 * begin;
  if (mask == ~0u) {
    to.at[word] = value;
  } else {
    atomicAnd(to.at[word], ~mask);
    atomicOr(to.at[word], value & mask);
  }
}

void main() {
  // The workgroup has a window of the destination, at a multiple of 16, and
  // fills the bytes of it from `begin` to `end`.
  uint workgroup = firstWorkgroup + gl_WorkGroupID.x;
  uint lead = table.destination.x % kChunkBytes;
  uvec2 start;
  umulExtended(workgroup, kWorkgroupBytes, start.y, start.x);
  start = subtract(start, uvec2(lead, 0));
  uvec2 from = add(table.source, start), to = add(table.destination, start);
  uvec2 left = subtract(table.size, start);
  int begin = workgroup == 0 ? int(lead) : 0;
  int end = left.y == 0 ? int(min(left.x, kWorkgroupBytes)) : kWorkgroupBytes;

  // Whole chunks go as such if the source is aligned too, and the rest in words.
  int chunksBegin = end, chunksEnd = end;
  if (from.x % kChunkBytes == 0 && end >= kChunkBytes) {
    chunksBegin = begin == 0 ? 0 : kChunkBytes;
    chunksEnd = end / kChunkBytes * kChunkBytes;
  }
  int self = int(gl_LocalInvocationID.x), skew = int(from.x % 4);
  for (int i = chunksBegin / kChunkBytes + self; i < chunksEnd / kChunkBytes;
       i += kInvocations)
    Chunks(to).at[i] = Chunks(from).at[i];

  int skippedWords = (chunksEnd - chunksBegin) / 4;
  for (int i = begin / 4 + self; 4 * (i + skippedWords) < end;
       i += kInvocations) {
    int word = 4 * i < chunksBegin ? i : i + skippedWords;
    copyWord(Words(uvec2(from.x - skew, from.y)), Words(to), word, skew,
             max(begin - 4 * word, 0), min(end - 4 * word, 4));
  }
}

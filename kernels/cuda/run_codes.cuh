// The ways in which a run (see panels.cuh) stores its 32 codes. Each is laid out so that a few
// instructions turn two neighbouring codes into a pair of BF16 values.
#pragma once

#include <cstdint>

#include "kernels/cuda/common.cuh"
#include "kernels/encodings/blocks.h"

namespace reprise::cuda {

// A run's codes as unsigned integers. The low halves of the words form one bit stream with the
// even-numbered codes, and the high halves another with the odd-numbered, so one shift and one mask
// extract a pair.
template <int kBits>
struct alignas(kBits % 4 == 0   ? 16
               : kBits % 2 == 0 ? 8
                                : 4) Codes {
  static constexpr int kMiddle = 1 << (kBits - 1);
  static constexpr uint32_t kOne = 0x3f80, k128 = 0x4300, kSign = 0x8000;       // In BF16.
  static constexpr uint32_t kCentering = InBothHalves(kSign | k128 | kMiddle);  // -(128 + kMiddle)

  // Code i must still be zero.
  __device__ void Set(int i, uint32_t code) {
    const int word = i / 2 * kBits / 16;
    const int shift = i / 2 * kBits % 16;
    words[word] |= (code << shift & 0xffff) << i % 2 * 16;
    if (shift + kBits > 16) words[word + 1] |= code >> (16 - shift) << i % 2 * 16;
  }

  // 128 + code + bias for codes 2i and 2i + 1, exactly, in BF16. No conversion instruction is
  // needed, because between 128 and 256 the seven mantissa bits of a BF16 count in ones. With 8-bit
  // codes, `bias` is ignored and kCentering is used.
  __device__ uint32_t Pair(int i, uint32_t bias) const {
    const int word = i * kBits / 16;
    const int shift = i * kBits % 16;
    const uint32_t bits = words[word] >> shift;
    if constexpr (kBits == 8) {  // The eighth bit turns the -256 that is added into -128.
      return MultiplyAddPairs(MaskAndFlip(bits, InBothHalves(0x7f), InBothHalves(k128)),
                              InBothHalves(kOne),
                              MaskAndFlip(bits, InBothHalves(0x80), kCentering));
    }
    const uint32_t all = (1 << kBits) - 1;
    const uint32_t here = all & 0xffff >> shift;
    uint32_t pair = MaskAndFlip(bits, InBothHalves(here), InBothHalves(k128));
    if (here != all)
      pair = MaskAndFlip(words[word + 1] << (16 - shift), InBothHalves(all ^ here), pair);
    return MultiplyAddPairs(pair, InBothHalves(kOne), bias);
  }

  uint32_t words[kBits];
};

// A run's MXFP4 or NVFP4 codes, with the interface of Codes. Each half of a word holds four floats
// (E2M1): their magnitudes in its low 12 bits, and then their signs.
struct alignas(16) FloatCodes {
  static constexpr int kMiddle = 0;
  static constexpr uint32_t kCentering = 0;

  // `code` is twice the float: 0, 1, 2, 3, 4, 6, 8 or 12, or the negative of one.
  __device__ void Set(int i, int code) {
    const int size = max(code, -code);
    const uint32_t magnitude = min(size, min(size / 2 + 2, 7));
    const uint32_t sign = code < 0 ? 1 : 0;
    const int place = i / 2 % 4;
    words[i / 8] |= (magnitude << 3 * place | sign << (15 - SignShift(place))) << i % 2 * 16;
  }

  // Codes 2i and 2i + 1, exactly, in BF16. A magnitude's bits become the lowest two of the exponent
  // and the highest of the mantissa, which gives 2^-127 times the code, subnormal or not.
  __device__ uint32_t Pair(int i, uint32_t /*bias*/) const {
    constexpr uint32_t kSign = 0x8000, kMagnitude = 0x01c0, kTwoTo127 = 0x7f00;  // In BF16.
    const uint32_t word = words[i / 4];
    const int place = i % 4;
    const uint32_t magnitudes = place == 3 ? word >> 3 : word << (6 - 3 * place);
    const uint32_t pair =
        (magnitudes & InBothHalves(kMagnitude)) | (word << SignShift(place) & InBothHalves(kSign));
    return MultiplyAddPairs(pair, InBothHalves(kTwoTo127), 0);
  }

  // How far a sign is from the top of its half. In places 1 and 2, one shift then moves both the
  // sign and the magnitude.
  static constexpr int SignShift(int place) { return place ^ 2; }

  uint32_t words[4];
};

// A run's FP8 codes, with the interface of Codes. Each half of a word holds two floats (E4M3). The
// first lies where Pair needs it, and the second fills the gaps.
struct alignas(16) Fp8Codes {
  static constexpr int kMiddle = 0;
  static constexpr uint32_t kCentering = 0;

  __device__ void Set(int i, uint32_t e4m3) {
    const uint32_t sign = e4m3 >> 7, magnitude = e4m3 & 0x7f;
    const uint32_t half = i / 2 % 2 == 0 ? sign << 15 | magnitude << 4
                                         : magnitude >> 4 << 12 | sign << 11 | (magnitude & 15);
    words[i / 4] |= half << i % 2 * 16;
  }

  // Codes 2i and 2i + 1, exactly, in BF16. A magnitude's bits become the lowest four of the
  // exponent and the highest three of the mantissa, which gives 2^-120 times the code, subnormal or
  // not.
  __device__ uint32_t Pair(int i, uint32_t /*bias*/) const {
    constexpr uint32_t kTwoTo120 = 0x7b80, kMinusZero = 0x8000;  // In BF16.
    const uint32_t word = words[i / 2];
    const uint32_t pair =
        i % 2 == 0 ? word & InBothHalves(0x87f0)
                   : MaskAndFlip(word << 4, InBothHalves(0x80f0), word >> 4 & InBothHalves(0x0700));
    return MultiplyAddPairs(pair, InBothHalves(kTwoTo120), InBothHalves(kMinusZero));
  }

  uint32_t words[8];
};

// A run's codes from 0 to 3, with the interface of Codes. Each word has 16 codes: bit pair p of its
// byte b is code 4p + b.
struct alignas(8) TwoBitCodes {
  static constexpr int kMiddle = 0;
  static constexpr uint32_t kCentering = 0;

  __device__ void Set(int i, uint32_t code) {
    words[i / 16] |= code << (i % 4 * 8 + i / 4 % 4 * 2);
  }

  // The entries of `table`, which holds four BF16 values, for codes 2i and 2i + 1.
  __device__ uint32_t LookUpPair(int i, const uint32_t (&table)[2]) const {
    const uint32_t four_codes = words[i / 8] >> (i / 2 % 4 * 2) & 0x03030303;
    const uint32_t selectors = four_codes * 0x22 + 0x10101010;  // Code c gets bytes 2c and 2c + 1.
    return PermuteBytes(table[0], table[1], selectors >> i % 2 * 16);
  }

  __device__ uint32_t Pair(int i, uint32_t /*bias*/) const {
    return LookUpPair(i, {0x3f800000, 0x40404000});  // 0, 1, 2 and 3.
  }

  uint32_t words[2];
};

// A run's IQ4_NL or IQ4_XS codes, with the interface of Codes. The words hold the codes' nibbles
// (see block::Iq4Code) in order.
struct alignas(16) Iq4Codes {
  static constexpr int kMiddle = 0;
  static constexpr uint32_t kCentering = 0;

  __device__ void Set(int i, int code) {
    int nibble = 0;  // A binary search: the codes rise with their nibbles.
    for (int step = 8; step > 0; step /= 2) {
      if (block::Iq4Code(nibble + step) <= code) nibble += step;
    }
    words[i / 8] |= static_cast<uint32_t>(nibble) << i % 8 * 4;
  }

  // Codes 2i and 2i + 1, exactly, in BF16. A code is looked up among both the eight negative codes
  // and the eight positive ones, and the wrong lookup gives 0. The code is then the difference of
  // the two magnitudes.
  __device__ uint32_t Pair(int i, uint32_t /*bias*/) const {
    constexpr uint32_t kMinusOne = 0xbf80;  // In BF16.
    return MultiplyAddPairs(MagnitudesPlus128<0>(i), InBothHalves(kMinusOne),
                            MagnitudesPlus128<8>(i));
  }

  // 128 + the magnitudes of codes 2i and 2i + 1, in BF16. A magnitude counts as 0 unless its nibble
  // is one of the eight from kFirst: PermuteBytes then gives a sign, and no magnitude exceeds 127.
  template <int kFirst>
  __device__ uint32_t MagnitudesPlus128(int i) const {
    constexpr uint32_t kLow = FourMagnitudes(kFirst), kHigh = FourMagnitudes(kFirst + 4);
    constexpr uint32_t kTopOf128 = 0x43;  // In BF16.
    const uint32_t selectors = words[i / 4] ^ kFirst * 0x11111111U;
    const uint32_t four = PermuteBytes(kLow, kHigh, selectors >> i / 2 % 2 * 16);
    return PermuteBytes(four, kTopOf128, i % 2 == 0 ? 0x4140 : 0x4342);
  }

  // A byte for each of the four nibbles from `first`.
  static constexpr uint32_t FourMagnitudes(int first) {
    uint32_t bytes = 0;
    for (int i = 0; i < 4; ++i) {
      const int code = block::Iq4Code(first + i);
      bytes |= (code < 0 ? -code : code) << 8 * i;
    }
    return bytes;
  }

  uint32_t words[4];
};

}  // namespace reprise::cuda

//===- MathTables.h - Coefficients of the math expansions -----------------===//
// Printed by build_tools/fit_math_tables.py; do not edit. Polynomials start at
// the lowest power, and their errors are relative, in exact arithmetic.

#pragma once

#include "compiler/Codegen/Common/Expr.h"

namespace weir::codegen::tables {

/// exp(x) = 1 + x P(x), for -ln(2)/2 < x < ln(2).
/// Error: 3.7e-08 and 1.0e-17.
inline constexpr double kExpF32[] = {0.9999999f,  0.50000226f,  0.16667198f,
                                     0.04162013f, 0.008319034f, 0.00163112f};
inline constexpr double kExpF64[] = {1.0,
                                     0.500000000000001,
                                     0.16666666666665808,
                                     0.04166666666658546,
                                     0.0083333333338058,
                                     0.0013888888905174905,
                                     0.00019841268894541176,
                                     2.4801579475112987e-05,
                                     2.7558120104988436e-06,
                                     2.7552291941967584e-07,
                                     2.482975270844498e-08,
                                     2.463666375213121e-09};
inline constexpr Table kExp = {kExpF32, kExpF64};

/// expm1(x) = x + x^2 P(x), for -ln(2)/2 < x < ln(2).
/// Error: 5.1e-09 and 7.4e-19.
inline constexpr double kExpm1F32[] = {0.49999997f,   0.16666692f,
                                       0.04166768f,   0.008327573f,
                                       0.0013851695f, 0.00023033723f};
inline constexpr double kExpm1F64[] = {0.5,
                                       0.16666666666666677,
                                       0.04166666666666614,
                                       0.008333333333325713,
                                       0.0013888888889203753,
                                       0.00019841269856592128,
                                       2.480158662498742e-05,
                                       2.7557310529191084e-06,
                                       2.7557922329564e-07,
                                       2.5049358558880346e-08,
                                       2.0701287765160064e-09,
                                       1.8821117585061175e-10};
inline constexpr Table kExpm1 = {kExpm1F32, kExpm1F64};

/// tanh(x) = x + x^3 P(x^2), for |x| < 0.173.
/// Error: 5.5e-08 and 4.1e-18.
inline constexpr double kTanhF32[] = {-0.33331272f, 0.13110636f};
inline constexpr double kTanhF64[] = {
    -0.3333333333333249,  0.13333333332784927,   -0.05396825278380302,
    0.021869370836216373, -0.008857312565960345, 0.003444882192794131};
inline constexpr Table kTanh = {kTanhF32, kTanhF64};

/// 2 atanh(x) = 2 x + x^3 P(x^2), for |x| < 0.172.
/// Error: 8.1e-10 and 1.2e-18.
inline constexpr double kLogF32[] = {0.66666776f, 0.3997759f, 0.29870573f};
inline constexpr double kLogF64[] = {0.6666666666666734, 0.39999999999417096,
                                     0.2857142874187673, 0.22222198623496625,
                                     0.1818356180198344, 0.15314113139244237,
                                     0.14795341024774883};
inline constexpr Table kLog = {kLogF32, kLogF64};

/// 2 atanh(x) = 2 x + 2/3 x^3 + x^5 P(x^2), for |x| < 0.172.
/// Error: 8.5e-12 and 7.5e-23.
inline constexpr double kPreciseLogF32[] = {0.40000153f, 0.28547096f,
                                            0.23419388f};
inline constexpr double kPreciseLogF64[] = {
    0.3999999999999998, 0.28571428571443835, 0.2222222221779186,
    0.1818181884367588, 0.15384558452547864, 0.13336263519446204,
    0.1167580126466767, 0.11981579239294389};
inline constexpr Table kPreciseLog = {kPreciseLogF32, kPreciseLogF64};

/// 2^x - 1 = x P(x), for |x| < 1/2.
/// Error: 1.3e-08 and 3.3e-17.
inline constexpr double kExp2m1F32[] = {0.6931472f,   0.24022649f,
                                        0.055503674f, 0.009618307f,
                                        0.001338739f, 0.00015383655f};
inline constexpr double kExp2m1F64[] = {
    0.6931471805599453,     0.2402265069591007,     0.05550410866482621,
    0.00961812910763077,    0.0013333558144936724,  0.00015403530386906626,
    1.5252735490909454e-05, 1.3215493634345933e-06, 1.017730184789777e-07,
    7.051881882183445e-09,  4.5768211119003585e-10, 3.0447477915187834e-11};
inline constexpr Table kExp2m1 = {kExp2m1F32, kExp2m1F64};

/// log2(erfc(x)) = x P(x), as far as it shows in erf(x), for 0 < x < 6.
/// Error: 3.7e-08 and 1.1e-16.
inline constexpr double kErfF32[] = {
    -1.627907f,      -0.9184447f,    -0.14832157f,   0.02785221f,
    -0.00026511092f, -0.0018281678f, 0.00055735424f, -5.9753937e-05f};
inline constexpr double kErfF64[] = {
    -1.6279070286111148,     -0.9184481885266373,     -0.14826952511888783,
    0.027596515542588847,    0.0003018052900353242,   -0.0024471171786749906,
    0.0008514145361227224,   -3.74875493954302e-05,   -9.264903470442839e-05,
    4.2120629676951764e-05,  -3.7789833536301186e-06, -5.415167478474464e-06,
    3.733414104128595e-06,   -1.3816664844360725e-06, 3.28931283067023e-07,
    -4.3756769096525494e-08, -1.1582605406544188e-09, 2.084088094751738e-09,
    -5.278180451649863e-10,  7.667524260123992e-11,   -6.955432235322161e-12,
    3.6846113005771293e-13,  -8.755763427182149e-15};
inline constexpr Table kErf = {kErfF32, kErfF64};

/// (1 + 2 x) exp(x^2) erfc(x) = 1 + u P(2 u - 1), for u = x / (x + 3) < 0.9.
/// Error: 7.5e-09 and 8.2e-18.
inline constexpr double kErfcF32[] = {
    0.50601614f,    -0.77725834f,    0.6821326f,     -0.42284304f,
    0.18430738f,    -0.047678825f,   9.4327756e-05f, 0.0048986725f,
    -0.0010549692f, -0.00036335387f, 0.00012343477f};
inline constexpr double kErfcF64[] = {
    0.5060161165394593,      -0.7772583287886217,     0.6821337400817126,
    -0.42284342267619335,    0.18429609584601186,     -0.04768004115787191,
    0.00013901131075031724,  0.004919772315747682,    -0.0011423914837020864,
    -0.00041727297901125363, 0.00020695261759162153,  4.3245434232720904e-05,
    -3.334331828783498e-05,  -6.854661362853441e-06,  5.383460920986947e-06,
    1.5517747141938556e-06,  -8.249952447408872e-07,  -3.898356326800907e-07,
    9.494361872633292e-08,   8.69332156780542e-08,    3.1618378948784845e-10,
    -1.2440356197748987e-08, -2.4296161472161122e-09, 2.5708172564132377e-10};
inline constexpr Table kErfc = {kErfcF32, kErfcF64};

/// sin(x) = x + x^3 P(x^2), for |x| < 0.801.
/// Error: 4.7e-09 and 4.8e-18.
inline constexpr double kSinF32[] = {-0.16666654f, 0.008332093f,
                                     -0.00019505147f};
inline constexpr double kSinF64[] = {
    -0.1666666666666662,   0.008333333333319703,   -0.00019841269827609599,
    2.755731292188169e-06, -2.505063666693357e-08, 1.5889717637757625e-10};
inline constexpr Table kSin = {kSinF32, kSinF64};

/// cos(x) = 1 + x^2 P(x^2), for |x| < 0.801.
/// Error: 1.5e-10 and 7.8e-20.
inline constexpr double kCosF32[] = {-0.5f, 0.04166664f, -0.001388713f,
                                     2.441208e-05f};
inline constexpr double kCosF64[] = {-0.5,
                                     0.041666666666666574,
                                     -0.0013888888888869719,
                                     2.480158728672897e-05,
                                     -2.755731355795541e-07,
                                     2.087561556238317e-09,
                                     -1.1354089455982883e-11};
inline constexpr Table kCos = {kCosF32, kCosF64};

/// tan(x) = x + x^3 P(x^2), for |x| < 0.801.
/// Error: 1.8e-09 and 1.8e-18.
inline constexpr double kTanF32[] = {
    0.33333355f,  0.13332462f,     0.054083694f, 0.021155719f,
    0.011170943f, -0.00034263034f, 0.004592356f};
inline constexpr double kTanF64[] = {
    0.33333333333333426,    0.13333333333318573,     0.0539682539765121,
    0.02186948830229101,    0.008863239465363588,    0.003592085035428079,
    0.0014561563194936862,  0.0005883204058154258,   0.0002456619739706693,
    7.874072230650395e-05,  7.587353237664403e-05,   -3.642751174824579e-05,
    5.7525490272636124e-05, -2.8618433128086564e-05, 1.075304872054092e-05};
inline constexpr Table kTan = {kTanF32, kTanF64};

/// atan(x) = x + x^3 P(x^2), for |x| < 1.
/// Error: 1.7e-08 and 6.6e-18.
inline constexpr double kAtanF32[] = {-0.33333153f, 0.19993769f,   -0.14211024f,
                                      0.10665893f,  -0.075519934f, 0.043209426f,
                                      -0.01636652f, 0.0029203598f};
inline constexpr double kAtanF64[] = {
    -0.33333333333333476,    0.2000000000000575,     -0.14285714285251772,
    0.11111111076511865,     -0.09090908111481355,   0.0769229169760956,
    -0.06666493964847035,    0.05881029218368504,    -0.05255628648828174,
    0.04729140766246268,     -0.042362859559616634,  0.036977060821225656,
    -0.030416930112861285,   0.022595707839187375,   -0.01445986111498184,
    0.007582502527250698,    -0.0030790496335543695, 0.0008984387391519384,
    -0.00016641762993951627, 1.4627371584945621e-05};
inline constexpr Table kAtan = {kAtanF32, kAtanF64};

inline constexpr double kErfcCenter = 3;

// Constants, each as a sum of ever smaller parts.

inline constexpr double kLn2F32[] = {0.6931472f, -1.9046542e-09f};
inline constexpr double kLn2F64[] = {0.6931471805599453,
                                     2.3190468138462996e-17};
inline constexpr Table kLn2 = {kLn2F32, kLn2F64};

inline constexpr double kTwoThirdsF32[] = {0.6666667f, -1.9868216e-08f};
inline constexpr double kTwoThirdsF64[] = {0.6666666666666666,
                                           3.700743415417188e-17};
inline constexpr Table kTwoThirds = {kTwoThirdsF32, kTwoThirdsF64};

inline constexpr double kHalfPiF32[] = {1.5707964f, -4.371139e-08f,
                                        -1.7151245e-15f};
inline constexpr double kHalfPiF64[] = {
    1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33};
inline constexpr Table kHalfPi = {kHalfPiF32, kHalfPiF64};

/// The bits of 1 / (2 pi), with the binary point after the first word.
inline constexpr uint64_t kInverseTurn[] = {
    0x0000000000000000, 0x28be60db9391054a, 0x7f09d5f47d4d3770,
    0x36d8a5664f10e410, 0x7f9458eaf7aef158, 0x6dc91b8e909374b8,
    0x01924bba82746487, 0x3f877ac72c4a69cf, 0xba208d7d4baed121,
    0x3a671c09ad17df90, 0x4e64758e60d4ce7d, 0x272117e2ef7e4a0e,
    0xc7fe25fff7816603, 0xfbcbc462d6829b47, 0xdb4d9fb3c9f2c26d,
    0xd3d18fd9a797fa8b, 0x5d49eeb1faf97c5e, 0xcf41ce7de294a4ba,
    0x9afed7ec47e35742, 0x1580cc11bf1edaea};

} // namespace weir::codegen::tables

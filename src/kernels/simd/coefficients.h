/* The constants of the vector math functions, as tests/reference/ulp/fit.py prints them. A
 * polynomial lists its constant term first. X_PARTS is a constant split into terms that sum to it
 * (Cody-Waite), and X_REST is the polynomial that follows the leading terms of X's series. */
#ifndef TL_KERNELS_SIMD_COEFFICIENTS_H
#define TL_KERNELS_SIMD_COEFFICIENTS_H

#include "kernels/simd/vector.h"

#if TL_WIDTH == 64
static const real LN2_PARTS[] = {0x1.62e42fefa38p-1, 0x1.ef35793c7673p-45};
static const real HALF_PI_PARTS[] = {0x1.921fb544p+0, 0x1.0b4611a6p-34, 0x1.3198a2ep-69,
                                     0x1.b839a252049c1p-104};
static const real TWO_THIRDS_PARTS[] = {0x1.5555555555555p-1, 0x1.5555555555555p-55};
static const real EXP_REST[] = {0x1p-1,
                                0x1.5555555555559p-3,
                                0x1.555555555555ap-5,
                                0x1.111111110f671p-7,
                                0x1.6c16c16c14404p-10,
                                0x1.a01a01b000d84p-13,
                                0x1.a01a01b0cf056p-16,
                                0x1.71ddf8069da71p-19,
                                0x1.27e4c56cf38ddp-22,
                                0x1.af5f50dca4a19p-26,
                                0x1.1f95b459ea062p-29};
static const real LOG_REST[] = {0x1.5555555555593p-1, 0x1.999999997f84ep-2, 0x1.2492494243963p-2,
                                0x1.c71c51c1e63acp-3, 0x1.74664e711febep-3, 0x1.39a014636e97bp-3,
                                0x1.2f16d2f6a5d4bp-3};
static const real FINE_LOG_REST[] = {
    0x1.9999999999b36p-2, 0x1.249249245715ep-2, 0x1.c71c722e7e4bp-3, 0x1.745ce97fc0583p-3,
    0x1.3b1efe9fe9035p-3, 0x1.0f7e2a9fa3cdp-3,  0x1.0e535cca6354p-3};
static const real SIN_REST[] = {-0x1.5555555555548p-3,  0x1.111111110f7dep-7,
                                -0x1.a01a019bfd347p-13, 0x1.71de356550f13p-19,
                                -0x1.ae5e574fdf6c6p-26, 0x1.5d8e8aa36cebap-33};
static const real COS_REST[] = {-0x1p-1,
                                0x1.555555555553bp-5,
                                -0x1.6c16c16c13dfp-10,
                                0x1.a01a019b56fe9p-16,
                                -0x1.27e4f74331135p-22,
                                0x1.1ee97a1dbf012p-29,
                                -0x1.8f7b1c7e2588cp-37};
static const real ERF_REST[] = {
    0x1.06eba8214db68p-3,  -0x1.812746b0379c2p-2,  0x1.ce2f21a041017p-4,  -0x1.b82ce3120627ep-6,
    0x1.565bccfa9a1bcp-8,  -0x1.c02db072e7a6fp-11, 0x1.f9a2bf7306a3ap-14, -0x1.f4ca948e1b659p-17,
    0x1.b9827ac6afb1ap-20, -0x1.5c16e1a372e06p-23, 0x1.d7848cbc41285p-27, -0x1.acdfed56f9331p-31};
static const real TAIL_NUMERATOR[] = {
    0x1.fffffffffffffp-2,  0x1.8cca9caac3d29p-1, 0x1.303bec3c95b7ap-1, 0x1.28655c34a8051p-2,
    0x1.9064cdb50503ap-4,  0x1.834c99deefb83p-6, 0x1.0c3ad81799909p-8, 0x1.0164dd65bedd9p-11,
    0x1.38eae119d0b3ep-15, 0x1.74915ac848ae3p-20};
static const real TAIL_DENOMINATOR[] = {0x1p+0,
                                        0x1.2c866324b2c11p+1,
                                        0x1.47e6b8a0d7972p+1,
                                        0x1.b7038caaf89c9p+0,
                                        0x1.9092af9e18ccdp-1,
                                        0x1.05393cbb9e3f9p-2,
                                        0x1.ef6e844124bfep-5,
                                        0x1.533d7e869379ep-7,
                                        0x1.4381ee69879cdp-10,
                                        0x1.882f15960cebdp-14,
                                        0x1.d2f1c973d2f37p-19};
#else
static const real LN2_PARTS[] = {0x1.62e4p-1f, 0x1.7f7d1cp-20f};
static const real HALF_PI_PARTS[] = {0x1.92p+0f, 0x1.fb4p-12f, 0x1.444p-24f, 0x1.68cp-39f,
                                     0x1.1a6264p-54f};
static const real TWO_THIRDS_PARTS[] = {0x1.555556p-1f, -0x1.555556p-26f};
static const real EXP_REST[] = {0x1p-1f, 0x1.5554aep-3f, 0x1.555486p-5f, 0x1.1228ap-7f,
                                0x1.6d99dep-10f};
static const real LOG_REST[] = {0x1.55557ap-1f, 0x1.995e78p-2f, 0x1.31ea7cp-2f};
static const real FINE_LOG_REST[] = {0x1.999ap-2f, 0x1.245252p-2f, 0x1.dfaac2p-3f};
static const real SIN_REST[] = {-0x1.555546p-3f, 0x1.110746p-7f, -0x1.9945ep-13f};
static const real COS_REST[] = {-0x1p-1f, 0x1.55553ep-5f, -0x1.6c085ap-10f, 0x1.992b3ap-16f};
static const real ERF_REST[] = {0x1.06eba8p-3f, -0x1.81273ep-2f,  0x1.ce2d2p-4f,  -0x1.b7fbb4p-6f,
                                0x1.5419f4p-8f, -0x1.a485e2p-11f, 0x1.4ae4b6p-14f};
static const real TAIL_NUMERATOR[] = {0x1p-1f, 0x1.c1db4p-2f, 0x1.78d0d2p-3f, 0x1.4ef6c2p-5f,
                                      0x1.10451p-8f};
static const real TAIL_DENOMINATOR[] = {0x1p+0f,       0x1.ad2fd2p+0f, 0x1.34a4e6p+0f,
                                        0x1.e2c8ep-2f, 0x1.a3d70cp-4f, 0x1.553c64p-7f};
#endif

#endif

#pragma once

/// Elementary functions that give the same bits on every processor, compiler and C library, which
/// those of `<cmath>` do not. They use only IEEE 754's add, multiply and divide, in a fixed order.
/// Each is within 2 units in the last place of the exact value, and treats zeros, infinities and
/// NaNs as `<cmath>` does. Any thread may call them.
namespace lockstep::portable {

double exp(double x);
double log(double x);
double pow(double x, double y);

/// These two give NaN if `x` is beyond 2^45 in magnitude.
double sin(double x);
double cos(double x);

}  // namespace lockstep::portable

"""Named constants."""

from __future__ import annotations

import math

e, pi, inf, nan = math.e, math.pi, math.inf, math.nan
two_pi, four_pi = 2 * pi, 4 * pi
inv_pi, inv_two_pi, inv_four_pi = 1 / pi, 1 / two_pi, 1 / four_pi
sqrt_two, inv_sqrt_two = math.sqrt(2), math.sqrt(0.5)
sqrt_pi, sqrt_two_pi, sqrt_four_pi = map(math.sqrt, (pi, two_pi, four_pi))
inv_sqrt_pi, inv_sqrt_two_pi, inv_sqrt_four_pi = map(math.sqrt, (inv_pi, inv_two_pi, inv_four_pi))
log_two, inv_log_two = math.log(2), math.log2(e)

newaxis = None

"""Algorithm 1 of Wu, Liu and Zhou (2019), for `--strategy paper`. examples/algorithm_1.py has it on one page.

turn            Draw rows until one violates the margin, and give it to i+ and i-.
learn, settle   Calibrate the own model on the new examples, and publish it again.
"""

from hmr_party import ordinary

DISCLOSES = ordinary.DISCLOSES

"""The ways out and in for a row, and the policy that guards them."""

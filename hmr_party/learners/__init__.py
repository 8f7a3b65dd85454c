"""Models that a party can train, calibrate and export. `catalogue` lists them."""

"""The built-in models, which a party can train, calibrate and export. `catalogue` lists them."""

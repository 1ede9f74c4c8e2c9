"""Whether a change matters, and how a finding says it."""

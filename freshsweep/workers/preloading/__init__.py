"""Libraries that trials import late: loaded once in a template, and replayed in each trial."""

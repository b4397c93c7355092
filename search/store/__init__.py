"""One SQLite file: our tables, which are the truth, and Optuna's, which mirror them."""

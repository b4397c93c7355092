"""Shows a run: DataFrames in; tables, figures and the report out."""

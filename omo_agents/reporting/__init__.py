"""Result files, pages and plots, built from plain data: a summary and a dict of data frames."""

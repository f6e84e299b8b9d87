"""Explanations and profiles as text, HTML and traces. Imported only when one is asked for."""
